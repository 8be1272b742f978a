"""Accuracy of `register` on real pairs, or its time, memory and error on a rendered whole slide.

python -m benchmarks.registration real|disguised|torn|whole|unrelated DATA
python -m benchmarks.registration rendered FOLDER
"""

import argparse
import json
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import ki67dask
from benchmarks.measure import measured_run
from ki67dask.cluster.tasks import computing_on
from ki67dask.registration.request import Registration, Request
from ki67dask.registration.transform import CONFIDENT, Transform
from ki67dask.workflows.register import run_request
from tests.registration.real_pairs import (
    SETS,
    disguise,
    error,
    landmarks,
    pairs_of,
    scatter,
    whole_pairs,
)
from tests.rendering.pair import render_pair


def register(fixed: Path, moving: Path) -> Registration:
    with TemporaryDirectory() as out, computing_on(None):
        return run_request(Request(*map(ki67dask.open_slide, (fixed, moving))), Path(out))


def summarise(name: str, results: list[tuple[Registration, np.ndarray, np.ndarray]]) -> None:
    errors = [error(found.transform, *marks) for found, *marks in results if found.transform]
    print(
        f"{name}: {len(errors)} of {len(results)} ok; error {np.median(errors):.4f}, at most "
        f"{max(errors):.4f}; lead from {min(found.record['lead'] for found, *_ in results)}, "
        f"quality from {min(found.quality for found, *_ in results)}",
        flush=True,
    )


def real(data: Path) -> None:
    for name in SETS:
        pairs = pairs_of(data, name)
        summarise(name, [(register(*pair), *map(landmarks, pair)) for pair in pairs])


def disguised(data: Path) -> None:
    """Each moving image turned, perhaps mirrored, rescaled, and perhaps beside the other lesion."""
    rng = np.random.default_rng(0)
    for name, other in (SETS[:2], SETS[1::-1]):
        results = []
        for fixed, moving in pairs_of(data, name):
            with TemporaryDirectory() as folder:
                path = Path(folder, "moving.png")
                moved = disguise(
                    moving,
                    path,
                    angle=rng.uniform(0, 360),
                    mirror=rng.random() < 0.5,
                    zoom=2 ** rng.uniform(-1, 0.6),
                    beside=moving.parents[1] / other / moving.name if rng.random() < 0.5 else None,
                )
                results.append((register(fixed, path), landmarks(fixed), moved(landmarks(moving))))
        summarise(name, results)


def torn(data: Path) -> None:
    """Each moving image cut into three to six fragments, which are turned and moved at random."""
    for name in SETS[:2]:
        errors = []
        for number, (fixed, moving) in enumerate(pairs_of(data, name)):
            here, there = landmarks(fixed), landmarks(moving)
            with TemporaryDirectory() as folder:
                path = Path(folder, "moving.png")
                moved = scatter(moving, path, 3 + number % 4, np.random.default_rng(number))
                cut = register(fixed, path).transform
            uncut = error(register(fixed, moving).transform, here, there)
            errors.append((uncut, error(cut, here, moved(there)) if cut else np.inf))
        before, after = np.array(errors).T
        print(
            f"{name}: error {np.median(after):.4f}, and {np.median(before):.4f} uncut; each pair's "
            f"ratio {(after / before).round(2).tolist()}",
            flush=True,
        )


def whole(data: Path) -> None:
    """The real whole slides from the command line, each way round."""
    for pair in whole_pairs(data):
        for fixed, moving in (pair, pair[::-1]):
            with TemporaryDirectory() as out:
                measured_run("register", str(fixed), str(moving), "--out", out)
                share = share_on_both(ki67dask.open_transform(out), fixed, moving)
            print(
                f"{fixed.stem}: {share:.1%} of the tissue on both slides is confident", flush=True
            )


def share_on_both(transform: Transform, fixed: Path, moving: Path) -> float:
    """All of the fixed slide's tissue counts, except what a fragment's map puts on glass."""
    (own, own_px), (other, other_px) = map(_tissue, (fixed, moving))
    points = own_px * (np.argwhere(own)[::7, ::-1] + 0.5)
    x, y = (transform.to_moving(points) / other_px).astype(int).T
    on_tissue = other[y.clip(0, len(other) - 1), x.clip(0, other.shape[1] - 1)]
    on_both = on_tissue | ~transform.covers(points)
    return float(np.mean(transform.confidence_at(points[on_both]) >= CONFIDENT))


def _tissue(path: Path) -> tuple[np.ndarray, float]:
    """By a plain threshold, which owes nothing to the method; and the size of its pixels."""
    slide = ki67dask.open_slide(path)
    darkest = slide.to_xarray(mpp=8).to_numpy().min(axis=0)
    return cv2.blur(darkest, (3, 3)) < np.median(darkest) - 15, slide.bounds.width / darkest.shape[
        1
    ]


def unrelated(data: Path) -> None:
    """Every pairing of two specimens, with one image of each."""
    specimens = {
        fixed.stem.split("_", 1)[1].removesuffix("_fixed") if name == "anhir" else name: (
            fixed,
            moving,
        )
        for name in SETS
        for fixed, moving in pairs_of(data, name)[::-1]
    }
    pairs = combinations([*specimens.values(), *whole_pairs(data)], 2)
    results = [register(one[0], other[1]) for one, other in pairs]
    print(
        f"{sum(found.status == 'failed' for found in results)} of {len(results)} failed; highest "
        f"leads {sorted(found.record['lead'] for found in results)[-3:]}, highest quality "
        f"{max(found.quality for found in results)}"
    )


def rendered(folder: Path, side: int = 20_000) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    slides = folder / "he.tif", folder / "ki67.tif"
    truth = render_pair(*slides, (side, side), seed=0, mirror=True)
    with TemporaryDirectory(dir=folder) as out:
        measured_run("register", *map(str, slides), "--out", out)
        transform = ki67dask.open_transform(out)
        quality = json.loads(Path(out, "registration.json").read_text())["quality"]
    points = np.random.default_rng(0).uniform(0, side, (10_000, 2))
    points = points[truth.on_tissue(points)]
    misses = truth.mpp * np.linalg.norm(transform.to_moving(points) - truth(points), axis=1)
    median, most = np.quantile(misses, (0.5, 0.9))
    print(f"quality {quality}; median {median:.1f} µm, 90% within {most:.1f}")


if __name__ == "__main__":
    runs = {run.__name__: run for run in (real, disguised, torn, whole, unrelated, rendered)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("folder", type=Path, help="of the test data, or for the rendered slides")
    options = parser.parse_args()
    runs[options.run](options.folder)
