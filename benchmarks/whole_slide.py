"""Time and peak memory, all processes together, of scoring a rendered slide.

python benchmarks/whole_slide.py FOLDER --side 20000
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

from ki67dask.synthetic.slide import render_slide


def resident_bytes(root: psutil.Process) -> int:
    """Shared libraries count once for each process, so this errs high."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total


def measured_run(*words: str) -> None:
    """Run a command of ki67dask, and print its time and peak memory."""
    began, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "ki67dask", *words]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"It failed; to see why, run: ki67dask {' '.join(words)}")
    print(f"{time.monotonic() - began:.1f} s, {peak / 2**30:.2f} GiB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the slide for later runs")
    parser.add_argument("--side", type=int, default=20_000, help="in pixels of 0.25 µm")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    slide = options.folder / f"rendered-{options.side}.tif"
    truth_file = slide.with_suffix(".csv")
    if not truth_file.exists():
        render_slide(slide, (options.side,) * 2, zoom=2, margin=0).to_csv(truth_file, index=False)
    positive = pd.read_csv(truth_file).label == "positive"
    print(f"truth: {100 * positive.mean():.1f}% of {len(positive):,} nuclei", flush=True)

    with TemporaryDirectory(dir=options.folder) as out:
        measured_run("score", str(slide), "--out", out)


if __name__ == "__main__":
    main()
