"""The marker's level in each region, their difference with its interval, and the verdict.

A level is measured against the slide's brightest colour, so with no glass in the field only the
difference has meaning.
"""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ki67dask.regions.segmentation import Mask
from ki67dask.regions.split import FEWEST_IN_REGION
from ki67dask.regions.windows import MARGINS_PX, cytoplasm_stains

Verdict = Literal["over", "under", "no_difference"]
MOST_PATCHES = 8
_FEWEST_FOR_SHADING = 16
_SMOOTH_SHARE = 0.6  # of the variance of the cytoplasm's haematoxylin within the regions
_DAB_OF_GREY = 1.0  # at most, for each unit of haematoxylin that grey is unmixed into


@dataclass(frozen=True)
class MarkerDifference:
    """Optical densities of DAB. `low` and `high` are the 95% interval of tumour minus normal."""

    tumour: float
    normal: float
    difference: float
    low: float
    high: float

    def verdict(self, threshold: float) -> Verdict | None:
        """The difference against the threshold, if the interval supports it.

        The review page's script has the same rule.
        """
        if self.difference > threshold:
            return "over" if self.low > 0 else None
        if self.difference < -threshold:
            return "under" if self.high < 0 else None
        return "no_difference" if max(-self.low, self.high) <= 2 * threshold else None


def region_stains(counts: NDArray[np.int64], regions: list[Mask]) -> NDArray[np.float64]:
    """`cytoplasm_stains`, at the widest margin that leaves some in most of each region."""
    for margin in range(len(MARGINS_PX)):
        stains = cytoplasm_stains(counts, margin)
        if all(2 * np.isfinite(stains[0][region]).sum() >= region.sum() for region in regions):
            break
    return stains


def shading(stains: NDArray[np.floating], tumour: Mask, normal: Mask) -> NDArray[np.float64]:
    """How much of each window's DAB is only dim light, counted from the best lit of those given.

    Dim light reads as both stains at once, and changes smoothly within the regions.
    """
    used = tumour | normal
    if min(tumour.sum(), normal.sum()) < FEWEST_IN_REGION or used.sum() < _FEWEST_FOR_SHADING:
        return np.zeros(used.shape)
    y, x = np.indices(used.shape) / max(used.shape)
    terms = np.stack([x, y, x * x, y * y, x * y], axis=-1)

    def within(values: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.concatenate([values[one] - values[one].mean(axis=0) for one in (tumour, normal)])

    dab, blue = map(within, stains)
    trend = terms @ np.linalg.lstsq(within(terms), blue, rcond=1e-3)[0]
    inner = within(trend)
    # In real tissue, the stains vary together from place to place without being smooth.
    if inner @ inner <= _SMOOTH_SHARE * (blue @ blue):
        return np.zeros(used.shape)
    slope = np.clip(inner @ dab / (inner @ inner), 0, _DAB_OF_GREY)
    return np.asarray(slope * (trend - trend[used].min()).clip(0, np.ptp(trend[used])))


def inner_windows(region: Mask, other: Mask, usable: Mask) -> Mask:
    """The `usable` windows of `region` that lie clear of the `other`, or the clearest of them.

    A window on the border holds both tissues, and one on its own may be in the wrong cluster.
    """

    def around(mask: Mask) -> NDArray[np.generic]:
        weights = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]])
        return cv2.filter2D(mask.view(np.uint8), -1, weights, borderType=cv2.BORDER_CONSTANT)

    foreign, candidates = around(other).astype(int), region & usable
    if not candidates.any():
        return candidates
    wanted = min(candidates.sum(), max(4, candidates.sum() // 5))
    return np.asarray(candidates & (foreign <= np.sort(foreign[candidates])[wanted - 1]))


def compare_marker(
    marker: NDArray[np.floating], tumour: Mask, normal: Mask
) -> MarkerDifference | None:
    """Compare the means of two sets of windows; None if either has too few.

    Neighbours are alike, so the unit of Welch's interval is a compact patch of many windows.
    """
    if min(tumour.sum(), normal.sum()) < FEWEST_IN_REGION:
        return None
    means, variances, freedoms = [], [], []
    for region in (tumour, normal):
        patches = [marker[*places.T].mean() for places in compact_patches(np.argwhere(region))]
        means.append(float(marker[region].mean()))
        variances.append(max(np.var(patches, ddof=1) / len(patches), 1e-12))
        freedoms.append(len(patches) - 1)
    freedom = sum(variances) ** 2 / np.sum(np.square(variances) / freedoms)
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(sum(variances)))
    difference = means[0] - means[1]
    figures = *means, difference, difference - reach, difference + reach
    return MarkerDifference(*(round(figure, 4) + 0.0 for figure in figures))


def compact_patches(places: NDArray[np.intp], most: int = MOST_PATCHES) -> list[NDArray[np.intp]]:
    """Halve (n, 2) rows and columns along their longer side, again and again."""
    if most < 2 or len(places) < 2:
        return [places]
    ordered = places[np.argsort(places[:, places.std(axis=0).argmax()], kind="stable")]
    halves = np.array_split(ordered, 2)
    return [patch for half in halves for patch in compact_patches(half, most // 2)]
