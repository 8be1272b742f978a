"""k-means with k = 2 on the windows' densities, and whether the two clusters are two regions.

k-means splits noise too. Regions are clusters that explain more of the densities than their
border costs, as in a Potts model.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve

from ki67dask.regions.segmentation import Mask

Map = NDArray[np.floating]  # (rows, columns); NaN for windows to ignore
FEWEST_WINDOWS = 12
FEWEST_IN_REGION = 3
LEAST_DENSE = 0.03
# The least ratio of the regions' densities. Any real tissue is somewhat denser in places.
RATIO_WITH_VALLEY, RATIO_IN_NOISE, RATIO_IN_VARIED_TISSUE = 1.5, 2.0, 2.8
LEAST_DISTINCT_RATIO = 1.25
# Between the clusters, in their standard deviations. A Gaussian's halves are 2.65 apart.
VALLEY, WIDE_VALLEY = 3.2, 4.5
BORDER_COST = 1.0  # in log likelihood, for each side between a tumour window and a normal one
_ADJACENT = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
_MOST_ROUNDS = 20


def two_means(values: NDArray[np.floating], low: float, high: float) -> float:
    """The value above which lies the upper cluster, by Lloyd's algorithm from two centroids."""
    upper = values > (cut := (low + high) / 2)
    while upper.any() and not upper.all():
        cut = float(values[upper].mean() + values[~upper].mean()) / 2
        if np.array_equal(upper, upper := values > cut):
            break
    return cut


def find_tumour(density: Map, whole: Mask, distinct: Map) -> Mask | None:
    """The windows of the dense region; None if there are no two regions.

    Parameters
    ----------
    whole : The windows that the split is fitted on. The tissue's rim would look sparse.
    distinct : The density of nuclei found against their own surroundings. A split that these do
        not confirm is caused by uneven light or counterstain.
    """
    if whole.sum() < FEWEST_WINDOWS:
        return None
    fitted = np.where(whole, density, np.nan)
    first = density > two_means(density[whole], density[whole].min(), density[whole].max())
    smoothed = _smooth_clusters(density, whole, first)
    if _separation(fitted, first) >= WIDE_VALLEY and _are_regions(fitted, distinct, smoothed):
        return first
    # The clusters overlap, or one blot has a cluster to itself: smooth over neighbouring windows.
    density = density.clip(None, np.quantile(density[whole], 0.98, method="lower"))
    fitted = np.where(whole, density, np.nan)
    smooth = _neighbour_sum(np.nan_to_num(density) * whole) / np.maximum(_neighbour_sum(whole), 1)
    cuts = [two_means(smooth[whole], *np.quantile(smooth[whole], [0.02, 0.98]))]
    cuts += list(np.quantile(smooth[whole], [0.1, 0.9]))
    others = [smoothed, *(_smooth_clusters(density, whole, smooth > cut) for cut in cuts)]
    found = [tumour for tumour in others if _are_regions(fitted, distinct, tumour)]
    return max(found, key=lambda tumour: _evidence(fitted, tumour), default=None)


def _neighbour_sum(values: NDArray[np.generic], weights: NDArray[np.int_] = _ADJACENT + 1) -> Map:
    return np.asarray(convolve(values.astype(float), weights, mode="constant"))


def _smooth_clusters(density: Map, whole: Mask, tumour: Mask) -> Mask:
    """Lloyd's algorithm, with a penalty for each neighbour in the other cluster."""
    tissue, density = np.isfinite(density), _stabilised(density)
    tumour, neighbours = tumour & tissue, _neighbour_sum(tissue, _ADJACENT)
    # Neighbours that moved at the same time could swap places for ever.
    even = np.indices(density.shape).sum(axis=0) % 2 == 0
    for _ in range(_MOST_ROUNDS):
        dense, sparse, before = density[whole & tumour], density[whole & ~tumour], tumour
        if not (len(dense) and len(sparse)):
            break
        high, low = dense.mean(), sparse.mean()
        odds = (high - low) * (density - (high + low) / 2) / _variance(dense, sparse)
        for turn in (even, ~even):
            pull = BORDER_COST * (2 * _neighbour_sum(tumour, _ADJACENT) - neighbours)
            tumour = np.where(turn, odds + pull > 0, tumour)
        if np.array_equal(before, tumour):
            break
    return tumour


def _stabilised(density: Map) -> Map:
    """Counts of nuclei are Poisson, so the square root stabilises the density's variance."""
    return np.asarray(np.sqrt(density + 0.03))


def _clusters(density: Map, tumour: Mask) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    present = np.isfinite(density)
    return density[present & tumour], density[present & ~tumour]


def _variance(dense: NDArray[np.floating], sparse: NDArray[np.floating]) -> float:
    return max(float(np.r_[dense - dense.mean(), sparse - sparse.mean()].var()), 1e-8)


def _separation(density: Map, tumour: Mask) -> float:
    dense, sparse = _clusters(density, tumour)
    if min(len(dense), len(sparse)) < FEWEST_IN_REGION:
        return 0
    return float((dense.mean() - sparse.mean()) / np.sqrt(_variance(dense, sparse)))


def _border_length(density: Map, tumour: Mask) -> float:
    present = np.isfinite(density)
    return float(_neighbour_sum(present & tumour, _ADJACENT)[present & ~tumour].sum())


def _evidence(density: Map, tumour: Mask) -> float:
    dense, sparse = _clusters(density := _stabilised(density), tumour)
    gain = (len(dense) + len(sparse)) / 2 * np.log(np.nanvar(density) / _variance(dense, sparse))
    return float(gain - BORDER_COST * _border_length(density, tumour))


def _varies_within(density: Map, tumour: Mask) -> bool:
    """Whether neighbours are still alike within the regions, by Moran's I."""
    dense, sparse = _clusters(density, tumour)
    rest = np.nan_to_num(density - np.where(tumour, dense.mean(), sparse.mean()))
    present = np.isfinite(density)
    sides = _neighbour_sum(present, _ADJACENT)[present].sum() / 2
    covariance = (rest * _neighbour_sum(rest, _ADJACENT)).sum() / 2 / max(sides, 1)
    return bool(covariance / _variance(dense, sparse) * np.sqrt(sides) > 3)


def _are_regions(density: Map, distinct: Map, tumour: Mask) -> bool:
    if (separation := _separation(density, tumour)) <= 0:
        return False
    dense, sparse = _clusters(density, tumour)
    high, low = _clusters(np.where(np.isfinite(density), distinct, np.nan), tumour)
    windows, ratio = len(dense) + len(sparse), RATIO_WITH_VALLEY
    if separation < VALLEY:
        varied = _varies_within(density, tumour)
        ratio = RATIO_IN_VARIED_TISSUE if varied else RATIO_IN_NOISE
        # The tail of a single Gaussian is not a region.
        if min(len(dense), len(sparse)) < max(5, 0.06 * windows) or (varied and separation < 2.2):
            return False
    border = _border_length(density, tumour)
    return bool(
        dense.mean() >= max(LEAST_DENSE, ratio * sparse.mean())
        and high.mean() >= LEAST_DISTINCT_RATIO * low.mean()
        # Chance splits gain from more positions among many windows, and more noise among few.
        and _evidence(density, tumour) >= 2 + np.log(windows) + 64 / windows
        # Scattered windows are not a region; nor are nuclei that are larger than a window.
        and border <= 2.7 * min(len(dense), len(sparse))
        and border <= 0.25 * windows + 2 * np.sqrt(windows)
    )
