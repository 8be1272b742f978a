"""Single steps of ours, timed without start-up, for `benchmarks.compare`.

python -m benchmarks.steps network|cluster PIXELS.npy
"""

import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np

from ki67dask import Box
from ki67dask.cluster.resources import WORKER_ENVIRONMENT
from ki67dask.optics import Stains
from ki67dask.stains.colours import BINS, classes_of, colour_of, coordinates, count_colours
from ki67dask.stains.palette import cluster_colours, palette_of

CORES = len(os.sched_getaffinity(0))
WHITE = (240, 240, 240)


def network(path: str) -> dict[str, float]:
    """The network alone on all of a slide's tiles, in a one-thread process a core."""
    os.environ.update(WORKER_ENVIRONMENT)
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as workers:
        return {"seconds": max(workers.map(partial(_predict, path), range(CORES)))}


def _predict(path: str, share: int) -> float:
    from ki67dask.inference.device import local_device
    from ki67dask.inference.predictor import Predictor
    from ki67dask.nuclei.levels import Levels
    from ki67dask.nuclei.model_file import open_model
    from ki67dask.nuclei.tiles import CORE_PX, HALO_PX, TILE_PX

    pixels = np.load(path)
    cores = list(Box.of_shape(pixels.shape).tiles(CORE_PX))[share::CORES]
    pixels = np.pad(pixels, ((HALO_PX, TILE_PX), (HALO_PX, TILE_PX), (0, 0)), constant_values=255)
    tiles = np.stack([pixels[c.y0 : c.y0 + TILE_PX, c.x0 : c.x0 + TILE_PX] for c in cores])
    predictor = Predictor(open_model().network(), local_device(gpu=False))
    began = time.perf_counter()
    for start in range(0, len(tiles), 16):
        predictor(tiles[start : start + 16], Levels(WHITE).table())
    return time.perf_counter() - began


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
    print(json.dumps({"network": network, "cluster": cluster}[sys.argv[1]](sys.argv[2])))
