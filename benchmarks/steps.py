"""Single steps of ours, timed without start-up, for `benchmarks.compare`.

python -m benchmarks.steps cluster PIXELS.npy
python -m benchmarks.steps lazy|score SLIDE
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import dask
import numpy as np
from distributed import Client

import ki67dask
from benchmarks.slides import tiled_slide
from ki67dask.optics import Stains
from ki67dask.stains.colours import BINS, classes_of, colour_of, coordinates, count_colours
from ki67dask.stains.palette import cluster_colours, palette_of

CORES = len(os.sched_getaffinity(0))
WHITE = (240, 240, 240)


def lazy(path: str) -> dict[str, float]:
    def steps(slide: str | Path, _: Client) -> None:
        section = ki67dask.prepare(slide)
        classes = ki67dask.classify_pixels(section, ki67dask.fit_palette(section))
        dask.compute(ki67dask.patch_ratios(classes), ki67dask.detect_nuclei(section))

    return _on_own_cluster(steps, path)


def score(path: str) -> dict[str, float]:
    def steps(slide: str | Path, client: Client) -> None:
        with TemporaryDirectory(dir=Path(path).parent) as out:
            ki67dask.score(slide, out, client=client)

    return _on_own_cluster(steps, path)


def _on_own_cluster(steps: Callable[[str | Path, Client], None], path: str) -> dict[str, float]:
    """A cluster with Dask's defaults, once a small slide has loaded the libraries."""
    with Client(n_workers=CORES, threads_per_worker=1, dashboard_address=None) as client:
        steps(tiled_slide(Path(path).parent, 9000), client)
        began = time.perf_counter()
        steps(path, client)
        return {"seconds": time.perf_counter() - began}


def cluster(path: str) -> dict[str, float]:
    """Count the colours of pixels in memory, fit the model, and class every pixel."""
    import dask_ml.wrappers  # noqa: F401

    pixels = np.load(path)
    bands = np.array_split(pixels, 1 + pixels.size // 2**23)
    began = time.perf_counter()
    with ThreadPoolExecutor(CORES) as threads:
        histogram = sum(threads.map(lambda b: count_colours(b, np.ones(b.shape[:2], bool)), bands))
        palette = palette_of(histogram, Stains(WHITE))
        list(threads.map(partial(classes_of, table=palette.classes), bands))
    seconds = time.perf_counter() - began

    # The inertia of the pixels themselves, not of their histogram's bins.
    bins, clusters = np.flatnonzero(histogram), np.zeros(BINS, np.uint8)
    clusters[bins] = cluster_colours(coordinates(colour_of(bins), "hsv"), histogram[bins], k=6)[0]
    counts, sums, squares = np.zeros(6), np.zeros((3, 6)), 0.0
    for band in bands:
        members, points = (
            classes_of(band, clusters).ravel(),
            coordinates(band.reshape(-1, 3), "hsv"),
        )
        counts += np.bincount(members, None, 6)
        sums += [np.bincount(members, axis, 6) for axis in points.T]
        squares += np.square(points).sum()
    return {"seconds": seconds, "inertia": (squares - (sums**2 / counts).sum()) / counts.sum()}


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print(json.dumps({"lazy": lazy, "score": score, "cluster": cluster}[sys.argv[1]](sys.argv[2])))
