"""Time and the client's memory, for cohorts of small rendered images.

python benchmarks/cohort.py --sizes 100 1000

The client's process also holds the local scheduler and its dashboard.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from ki67dask.synthetic.slide import render_slide

DISTINCT = 10


def run(folder: Path, size: int) -> None:
    slides = folder / str(size)
    slides.mkdir()
    for number in range(size):
        os.link(folder / f"{number % DISTINCT}.tif", slides / f"{number}.tif")
    command = [sys.executable, "-m", "ki67dask", "score", slides, "--out", folder / f"out-{size}"]
    began = time.monotonic()
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        resident = [client.memory_info().rss for line in client.stdout if b"Ki67 index" in line]
    if len(resident) != size:
        sys.exit(f"Only {len(resident)} of {size} images were scored.")
    quarters = ", ".join(f"{resident[size * n // 4 - 1] / 2**20:.0f}" for n in (1, 2, 3, 4))
    print(f"{size} images: {time.monotonic() - began:.0f} s; MiB after each quarter: {quarters}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--side", type=int, default=512, help="in pixels of 0.5 µm")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        for seed in range(DISTINCT):
            render_slide(Path(folder, f"{seed}.tif"), (options.side,) * 2, margin=0, seed=seed)
        for size in options.sizes:
            run(Path(folder), size)


if __name__ == "__main__":
    main()
