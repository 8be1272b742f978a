"""Accuracy of `register` on real pairs, or its time, memory and error on a rendered whole slide.

python -m benchmarks.registration real|disguised|unrelated DATA
python -m benchmarks.registration rendered FOLDER
"""

import argparse
import json
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ki67dask
from benchmarks.measure import measured_run
from ki67dask.cluster.tasks import computing_on
from ki67dask.registration.request import Registration, Request
from ki67dask.workflows.register import run_request
from tests.registration.real_pairs import SETS, disguise, error, landmarks, pairs_of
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
    results = [register(one[0], other[1]) for one, other in combinations(specimens.values(), 2)]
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
    runs = {run.__name__: run for run in (real, disguised, unrelated, rendered)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("folder", type=Path, help="of the test data, or for the rendered slides")
    options = parser.parse_args()
    runs[options.run](options.folder)
