"""One k-means model of a whole slide's colours, and the class that it gives each colour."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ki67dask.optics import Stains
from ki67dask.stains.absorbance import StainClass, classes_by_absorbance
from ki67dask.stains.colours import BINS, ColourSpace, Histogram, colour_of, coordinates

BATCHES = 4
BATCH_PIXELS = 8192
STARTING_PIXELS = 2048
STARTS = 6
# A cluster is pure if its strays are under this share both of it and of the classes that they
# would leave and join. The second test keeps rare brown out of a large blue cluster's class.
STRAYS = 0.02
CLASSES = (StainClass.BACKGROUND, StainClass.NEGATIVE, StainClass.POSITIVE)
_fitting = Lock()  # A fit changes settings of the whole process.
_thread_pools = cache(ThreadpoolController)  # first called once scikit-learn has loaded its own


@dataclass(frozen=True)
class Cluster:
    number: int  # from 1, darkest first
    rgb: tuple[int, ...]  # the mean of its pixels
    pixels: dict[str, int]  # how many of them went to each class
    decided_by: str  # "cluster" if it went whole, "absorbance" if it was split, or "user"


@dataclass(frozen=True, eq=False)
class Palette:
    clusters: tuple[Cluster, ...]
    classes: NDArray[np.uint8]  # the `StainClass` of each histogram bin
    model: Any = None  # the fitted estimator; None if there are no more colours than clusters


def palette_of(
    histogram: Histogram,
    stains: Stains,
    *,
    k: int = 6,
    space: ColourSpace = "hsv",
    assigned: Mapping[int, StainClass] | None = None,
) -> Palette:
    """Cluster a slide's tissue colours, and class them.

    All of a pure cluster takes its class, and a mixed one is split by stain absorbance.
    `assigned` gives clusters, by number, a class in spite of both.
    """
    bins = np.flatnonzero(histogram)
    colours, counts = colour_of(bins), histogram[bins]
    members, _, model = cluster_colours(coordinates(colours, space), counts, k=k)
    classes = classes_by_absorbance(colours, stains)
    totals = np.bincount(classes, counts, len(StainClass))
    groups = [members == index for index in np.unique(members)]
    means = [np.average(colours[group], axis=0, weights=counts[group]) for group in groups]
    clusters = []
    for number, index in enumerate(np.argsort(np.sum(means, axis=1)), 1):
        group = groups[index]
        pixels = np.bincount(classes[group], counts[group], len(StainClass))
        main = int(pixels.argmax())
        strays = pixels * (np.arange(len(pixels)) != main)
        decided_by = "absorbance"
        if assigned and number in assigned:
            classes[group], decided_by = assigned[number], "user"
        elif strays.sum() <= STRAYS * pixels[main] and (strays <= STRAYS * totals).all():
            classes[group], decided_by = main, "cluster"
        final = {c.name.lower(): int(counts[group][classes[group] == c].sum()) for c in CLASSES}
        clusters.append(Cluster(number, tuple(round(v) for v in means[index]), final, decided_by))
    table = np.full(BINS, StainClass.BACKGROUND, np.uint8)
    table[bins] = classes
    return Palette(tuple(clusters), table, model)


def cluster_colours(
    points: NDArray[np.float64], counts: NDArray[np.int64], *, k: int
) -> tuple[NDArray[np.integer], float, Any]:
    """Mini-batch k-means of (n, 3) points that `counts` pixels have each.

    Returns each point's cluster, a pixel's mean squared distance from its centroid, and the model.
    The batches are seeded draws from the whole slide, so no chunk's place or order matters. The
    first draws choose among several starts.
    """
    import dask.array
    from dask_ml.wrappers import Incremental
    from sklearn.cluster import KMeans, MiniBatchKMeans

    if len(points) <= k:
        return np.arange(len(points)), 0.0, None
    weights = counts / counts.sum()
    draws = np.random.default_rng(0).choice(len(points), BATCHES * BATCH_PIXELS, p=weights)
    # Threads would add in another order, and the fit is too small to spread over workers.
    with _fitting, _thread_pools().limit(limits=1), dask.config.set(scheduler="synchronous"):
        drawn, own = np.unique(draws[:STARTING_PIXELS], return_counts=True)
        few, own = (points[drawn], own) if len(drawn) > k else (points, counts)
        start = KMeans(k, n_init=STARTS, tol=1e-3, random_state=0).fit(few, sample_weight=own)
        means = MiniBatchKMeans(
            k, init=start.cluster_centers_, n_init=1, reassignment_ratio=0, random_state=0
        )
        model = Incremental(means, shuffle_blocks=False, random_state=0)
        model.fit(dask.array.from_array(points[draws], (BATCH_PIXELS, 3), name=False))
        distances = model.estimator_.transform(points)
    return distances.argmin(axis=1), float(weights @ distances.min(axis=1) ** 2), model


def elbow(histogram: Histogram, *, largest_k: int = 10) -> dict[str, list[float]]:
    """For each colour space, the share of the colours' variance left by k = 1, 2, ... clusters."""
    bins = np.flatnonzero(histogram)
    spaces: tuple[ColourSpace, ...] = ("rgb", "hsv", "lab")
    curves: dict[str, list[float]] = {}
    for space in spaces:
        points = coordinates(colour_of(bins), space)
        left = [cluster_colours(points, histogram[bins], k=k)[1] for k in range(1, largest_k + 1)]
        curves[space] = [value / left[0] if left[0] else 0.0 for value in left]
    return curves
