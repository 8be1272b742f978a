"""k-means with k = 2 on the windows' densities, and whether the two clusters are two regions."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve

FEWEST_WINDOWS = 12
FEWEST_IN_REGION = 3
LEAST_DENSE = 0.03
LEAST_RATIO, LEAST_RATIO_WITH_VALLEY = 2.6, 1.5  # of the regions' densities
LEAST_DISTINCT_RATIO = 1.25
# Between the clusters, in their standard deviations. The halves of one bell are 2.65 apart.
VALLEY, WIDE_VALLEY = 3.2, 5.0


def two_means(values: NDArray[np.floating], low: float, high: float) -> float:
    """The value above which lies the upper cluster, by Lloyd's algorithm from two centroids."""
    upper = values > (cut := (low + high) / 2)
    while upper.any() and not upper.all():
        cut = float(values[upper].mean() + values[~upper].mean()) / 2
        if np.array_equal(upper, upper := values > cut):
            break
    return cut


def tumour_threshold(density: NDArray[np.floating], distinct: NDArray[np.floating]) -> float | None:
    """The density above which a window is tumour; None if there are no two regions.

    Parameters
    ----------
    density : (rows, columns); NaN for windows that are to have no say.
    distinct : The same, of nuclei found against their own surroundings. A split that these do not
        bear out comes of uneven light or counterstain.
    """
    values = density[np.isfinite(density)]
    if len(values) < FEWEST_WINDOWS:
        return None
    # From the very extremes, one fold or blot can keep a cluster to itself.
    for trimmed in (0, 0.02):
        cut = two_means(values, *np.quantile(values, [trimmed, 1 - trimmed]))
        dense, sparse = density > cut, density <= cut
        if min(dense.sum(), sparse.sum()) < FEWEST_IN_REGION:
            continue
        high, low = density[dense].mean(), density[sparse].mean()
        spread = np.r_[density[dense] - high, density[sparse] - low].std()
        ratio = LEAST_RATIO_WITH_VALLEY if high - low >= VALLEY * spread else LEAST_RATIO
        if (
            high >= max(LEAST_DENSE, ratio * low)
            and _lie_together(density, cut, 1.5 if high - low >= WIDE_VALLEY * spread else 2.5)
            and distinct[dense].mean() >= LEAST_DISTINCT_RATIO * distinct[sparse].mean()
        ):
            return cut
    return None


def _lie_together(density: NDArray[np.floating], cut: float, least_z: float) -> bool:
    """k-means splits noise too. But then a window's neighbours say nothing of its own density."""
    present = np.isfinite(density)
    total, count = (
        convolve(values, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="constant")
        for values in (np.nan_to_num(density), present.astype(float))
    )
    if (joined := present & (count > 0)).sum() < FEWEST_WINDOWS:
        return False
    own, beside = density[joined], total[joined] / count[joined]
    by_neighbours = own[np.argsort(beside, kind="stable")]
    sparse, dense = (max(FEWEST_IN_REGION, side.sum() // 2) for side in (own <= cut, own > cut))
    together = (own - own.mean()) @ (count[joined] * (beside - own.mean()))
    z = together / max(own.var(), 1e-12) / np.sqrt(2 * count[joined].sum())  # of Moran's I
    return bool(
        z >= least_z
        and by_neighbours[-dense:].mean() >= LEAST_RATIO_WITH_VALLEY * by_neighbours[:sparse].mean()
    )
