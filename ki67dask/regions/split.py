"""k-means with k = 2 on the windows' densities, and whether the two clusters are two regions.

k-means splits noise too. Regions are clusters that explain more of the densities than their
border costs, as in a Potts model.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve

from ki67dask.regions.segmentation import Mask

Map = NDArray[np.floating]  # (rows, columns); NaN for windows that are to have no say
FEWEST_WINDOWS = 12
FEWEST_IN_REGION = 3
LEAST_DENSE = 0.03
# The least ratio of the regions' densities. Any real tissue is somewhat denser in places.
RATIO_WITH_VALLEY, RATIO_IN_NOISE, RATIO_IN_VARIED_TISSUE = 1.5, 2.0, 2.8
LEAST_DISTINCT_RATIO = 1.25
# Between the clusters, in their standard deviations. The halves of one bell are 2.65 apart.
VALLEY, WIDE_VALLEY = 3.2, 4.5
BORDER_COST = 1.0  # in log likelihood, for each side between a tumour window and a normal one
_BESIDE = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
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
    whole : The windows that decide. The tissue's rim would pass for a sparse region.
    distinct : The density of nuclei found against their own surroundings. A split that these do
        not bear out comes of uneven light or counterstain.
    """
    if whole.sum() < FEWEST_WINDOWS:
        return None
    deciding = np.where(whole, density, np.nan)
    first = density > two_means(density[whole], density[whole].min(), density[whole].max())
    settled = _settle(density, whole, first)
    if _apart(deciding, first) >= WIDE_VALLEY and _are_regions(deciding, distinct, settled):
        return first
    # The clusters overlap, or one blot has a cluster to itself: let the neighbours help.
    density = density.clip(None, np.quantile(density[whole], 0.98, method="lower"))
    deciding = np.where(whole, density, np.nan)
    smooth = _around(np.nan_to_num(density) * whole) / np.maximum(_around(whole), 1)
    cuts = [two_means(smooth[whole], *np.quantile(smooth[whole], [0.02, 0.98]))]
    cuts += list(np.quantile(smooth[whole], [0.1, 0.9]))
    others = [settled, *(_settle(density, whole, smooth > cut) for cut in cuts)]
    found = [tumour for tumour in others if _are_regions(deciding, distinct, tumour)]
    return max(found, key=lambda tumour: _evidence(deciding, tumour), default=None)


def _around(values: NDArray[np.generic], weights: NDArray[np.int_] = _BESIDE + 1) -> Map:
    return np.asarray(convolve(values.astype(float), weights, mode="constant"))


def _settle(density: Map, whole: Mask, tumour: Mask) -> Mask:
    """Lloyd's algorithm, in which a window pays for each neighbour in the other cluster."""
    tissue, density = np.isfinite(density), _steadied(density)
    tumour, neighbours = tumour & tissue, _around(tissue, _BESIDE)
    # Neighbours that moved at the same time could swap places for ever.
    even = np.indices(density.shape).sum(axis=0) % 2 == 0
    for _ in range(_MOST_ROUNDS):
        dense, sparse, before = density[whole & tumour], density[whole & ~tumour], tumour
        if not (len(dense) and len(sparse)):
            break
        high, low = dense.mean(), sparse.mean()
        odds = (high - low) * (density - (high + low) / 2) / _variance(dense, sparse)
        for turn in (even, ~even):
            pull = BORDER_COST * (2 * _around(tumour, _BESIDE) - neighbours)
            tumour = np.where(turn, odds + pull > 0, tumour)
        if np.array_equal(before, tumour):
            break
    return tumour


def _steadied(density: Map) -> Map:
    """Nuclei fall into windows by chance, so the root of the density is as noisy at any level."""
    return np.asarray(np.sqrt(density + 0.03))


def _clusters(density: Map, tumour: Mask) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    present = np.isfinite(density)
    return density[present & tumour], density[present & ~tumour]


def _variance(dense: NDArray[np.floating], sparse: NDArray[np.floating]) -> float:
    return max(float(np.r_[dense - dense.mean(), sparse - sparse.mean()].var()), 1e-8)


def _apart(density: Map, tumour: Mask) -> float:
    dense, sparse = _clusters(density, tumour)
    if min(len(dense), len(sparse)) < FEWEST_IN_REGION:
        return 0
    return float((dense.mean() - sparse.mean()) / np.sqrt(_variance(dense, sparse)))


def _border(density: Map, tumour: Mask) -> float:
    present = np.isfinite(density)
    return float(_around(present & tumour, _BESIDE)[present & ~tumour].sum())


def _evidence(density: Map, tumour: Mask) -> float:
    dense, sparse = _clusters(density := _steadied(density), tumour)
    gain = (len(dense) + len(sparse)) / 2 * np.log(np.nanvar(density) / _variance(dense, sparse))
    return float(gain - BORDER_COST * _border(density, tumour))


def _varies_within(density: Map, tumour: Mask) -> bool:
    """Whether neighbours are still alike within the regions, by Moran's I."""
    dense, sparse = _clusters(density, tumour)
    rest = np.nan_to_num(density - np.where(tumour, dense.mean(), sparse.mean()))
    present = np.isfinite(density)
    sides = _around(present, _BESIDE)[present].sum() / 2
    alike = (rest * _around(rest, _BESIDE)).sum() / 2 / max(sides, 1) / _variance(dense, sparse)
    return bool(alike * np.sqrt(sides) > 3)


def _are_regions(density: Map, distinct: Map, tumour: Mask) -> bool:
    if (apart := _apart(density, tumour)) <= 0:
        return False
    dense, sparse = _clusters(density, tumour)
    sure, unsure = _clusters(np.where(np.isfinite(density), distinct, np.nan), tumour)
    windows, ratio = len(dense) + len(sparse), RATIO_WITH_VALLEY
    if apart < VALLEY:
        varied = _varies_within(density, tumour)
        ratio = RATIO_IN_VARIED_TISSUE if varied else RATIO_IN_NOISE
        # The tail of one bell is no region.
        if min(len(dense), len(sparse)) < max(5, 0.06 * windows) or (varied and apart < 2.2):
            return False
    border = _border(density, tumour)
    return bool(
        dense.mean() >= max(LEAST_DENSE, ratio * sparse.mean())
        and sure.mean() >= LEAST_DISTINCT_RATIO * unsure.mean()
        # Chance has more places to try among many windows, and more room among few.
        and _evidence(density, tumour) >= 2 + np.log(windows) + 64 / windows
        # Lone windows are no region; nor is each nucleus, in windows that are smaller than it.
        and border <= 2.7 * min(len(dense), len(sparse))
        and border <= 0.25 * windows + 2 * np.sqrt(windows)
    )
