"""Run ki67dask and its peers in turn on the same pixels and cores, and print the medians.

python -m benchmarks.compare FOLDER [--runs 3] [--side 20000] [--only score convert ...]

FOLDER keeps the slides and the peers' environments. With KI67DASK_TEST_DATA the slides have real
texture and F1 is measured; without, they are rendered. It needs Linux, and an idle machine.
"""

import argparse
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.bucket import slow_bucket
from benchmarks.measure import KI67DASK, Run, measure
from benchmarks.peer_accuracy import mean_f1
from benchmarks.peers import peer
from benchmarks.slides import DATA, MPP, TEXTURE, tiled_slide
from ki67dask import open_slide
from ki67dask.inference.device import local_device
from ki67dask.slides.raster import level_bounds
from ki67dask.slides.working import WorkingImage, survey_slide

Job = Callable[[Path], Run]  # given a path to write at
AVX2 = "env", "ONEDNN_MAX_CPU_ISA=AVX2"  # The network then runs as on a CPU without bfloat16.


@dataclass(frozen=True)
class Row:
    """The ratio of two jobs' times."""

    group: str
    over: str
    under: str
    target: str


ROWS = [
    Row("score", "HistomicsTK", "score", "at least 4"),
    Row("score", "HistomicsTK", "score, AVX2", "at least 3"),
    Row("five", "HistomicsTK, five", "score, five", "at least 5"),
    Row("five", "HistomicsTK, five", "score, five, AVX2", "at least 3.5"),
    Row("lazy", "lazy steps", "score, own cluster", "at most 1"),
    Row("bucket", "score, bucket", "score", "at most 1.3"),
    Row("cluster", "scikit-learn", "clustering", "at least 50"),
    Row("convert", "wsic", "convert", "at least 1.5"),
    Row("convert", "ngff-zarr", "convert", "at least 1.5"),
    Row("cores", "score, one core", "score", "at least 1.7, on two"),
    Row("size", "score, ten times", "score", "at most 10"),
    Row("glass", "score, glass", "score", "at most 0.2"),
    Row("size", "score, ten times, glass", "score, ten times", "at most 0.2"),
    Row("start", "score, 1,000 px", "imports", "at most 3"),
]


def jobs(folder: Path, side: int) -> dict[str, Job]:
    """Slides and peers are made ready when a job first needs them, outside its time."""

    def score(side: int, tissue: float = 1, cores: int | None = None) -> Job:
        return lambda out: measure(
            *KI67DASK, "score", tiled_slide(folder, side, tissue=tissue), "--out", out, cores=cores
        )

    def step(*command: object) -> Run:
        """A script that tells how long its step took, without its start-up."""
        run = measure(*command)
        return replace(run, seconds=json.loads(run.printed)["seconds"])

    def from_bucket(out: Path) -> Run:
        with slow_bucket(folder) as env:
            return measure(*env, *KI67DASK, "score", f"s3://slides/{slide.name}", "--out", out)

    slide, large = tiled_slide(folder, side), round(side * 10**0.5)
    five = folder / "five.csv"
    five.write_text("path,slide\n" + "".join(f"{slide.name},{name}\n" for name in "abcde"))
    levels = len(level_bounds(open_slide(slide).bounds))
    ours = sys.executable, "-m", "benchmarks.steps"
    return {
        "score": score(side),
        "score, one core": score(side, cores=1),
        "score, glass": score(side, 0.1),
        "score, ten times": score(large),
        "score, ten times, glass": score(large, 0.1),
        "score, 1,000 px": score(1000),
        "HistomicsTK": lambda out: measure(*peer("histomicstk", folder), out, slide, MPP),
        "HistomicsTK, five": lambda out: measure(
            *peer("histomicstk", folder), out, *[slide, MPP] * 5
        ),
        "score, AVX2": lambda out: measure(*AVX2, *KI67DASK, "score", slide, "--out", out),
        "score, five": lambda out: measure(*KI67DASK, "score", five, "--out", out),
        "score, five, AVX2": lambda out: measure(*AVX2, *KI67DASK, "score", five, "--out", out),
        "score, bucket": from_bucket,
        "lazy steps": lambda _: step(*ours, "lazy", slide),
        "score, own cluster": lambda _: step(*ours, "score", slide),
        "clustering": lambda _: step(*ours, "cluster", _working_pixels(slide)),
        "scikit-learn": lambda _: step(*peer("sklearn", folder), _working_pixels(slide)),
        "convert": lambda out: measure(*KI67DASK, "convert", slide, out),
        "wsic": lambda out: measure(*peer("wsic", folder), slide, out, levels),
        "ngff-zarr": lambda out: measure(*peer("ngff_zarr", folder), slide, out, levels),
        "imports": lambda _: measure(sys.executable, "-c", "import torch, dask, distributed"),
    }


def _working_pixels(slide: Path) -> Path:
    """The slide at 0.5 µm/px, as an array."""
    if not (path := slide.with_suffix(".npy")).exists():
        with TemporaryDirectory(dir=slide.parent) as scratch:
            pyramid = survey_slide(WorkingImage.of(open_slide(slide)), Path(scratch, "z")).pixels
            np.save(path, pyramid.read(pyramid.bounds))
    return path


def spread(values: list[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def report(rows: list[Row], runs: dict[str, list[Run]]) -> None:
    print(f"\n{'Median (range)':26}{'seconds':22}GiB at most")
    for name, own in runs.items():
        seconds, gib = [run.seconds for run in own], [run.gib for run in own]
        print(f"{name:26}{spread(seconds):22}{spread(gib)}")
    print(f"\n{'Ratio of times, run by run':44}{'':24}target")
    for row in rows:
        pairs = zip(runs[row.over], runs[row.under], strict=True)
        ratios = [over.seconds / under.seconds for over, under in pairs]
        print(f"{f'{row.over} / {row.under}':44}{spread(ratios):24}{row.target}")
    if "clustering" in runs:
        ours, theirs = (json.loads(runs[n][0].printed) for n in ("clustering", "scikit-learn"))
        print(f"Our inertia over scikit-learn's: {ours['inertia'] / theirs['inertia']:.4f}")


def main() -> None:
    groups = list(dict.fromkeys(row.group for row in ROWS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--side", type=int, default=20_000, help="in pixels of 0.25 µm")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()

    folder, rows = options.folder.absolute(), [row for row in ROWS if row.group in options.only]
    folder.mkdir(parents=True, exist_ok=True)
    cores, device = len(os.sched_getaffinity(0)), local_device(gpu=False, eight_bit=True)
    print(f"{TEXTURE} texture, {options.side:,} px square; {cores} cores, {device}", flush=True)
    known, runs = jobs(folder, options.side), defaultdict[str, list[Run]](list)
    for _ in range(options.runs):
        for name in dict.fromkeys(name for row in rows for name in (row.under, row.over)):
            with TemporaryDirectory(dir=folder) as scratch:
                os.sync()  # The last job's writing is not this one's cost.
                runs[name].append(known[name](Path(scratch, "out.zarr")))
            print(f"{name}: {runs[name][-1].seconds:.2f} s", file=sys.stderr)
    report(rows, runs)
    if DATA and "score" in options.only:
        with TemporaryDirectory(dir=folder) as scratch:
            theirs = mean_f1(DATA, Path(scratch), peer("histomicstk", folder))
            print(f"Mean F1: ours {mean_f1(DATA, Path(scratch)):.3f}, HistomicsTK {theirs:.3f}")


if __name__ == "__main__":
    main()
