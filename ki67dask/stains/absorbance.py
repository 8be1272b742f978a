"""Classing a colour by how much of each stain it holds, and telling H&E from DAB."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import Rgb, optical_density, otsu_threshold, unmix


class StainClass(IntEnum):
    GLASS = 0
    BACKGROUND = 1
    NEGATIVE = 2
    POSITIVE = 3


# A positive nucleus is counterstained too, so DAB need not outweigh haematoxylin.
BROWN_FROM = 0.6
# Optical densities. Otsu's method splits anything, so its threshold has these floors.
LEAST_BLUE = 0.06
LEAST_BROWN = 0.12
SURE_BLUE = 0.2
# On the test images, H&E has 38% or more of its stain in pink, and DAB slides 7% or less.
EOSIN_SHARE_OF_HE = 0.2


def classes_by_absorbance(
    colours: NDArray[np.floating], counts: NDArray[np.integer], white: Rgb
) -> NDArray[np.uint8]:
    """The `StainClass` of each of a slide's (n, 3) tissue colours, which `counts` pixels have."""
    blue, brown = unmix(optical_density(colours, white))
    is_brown = brown > BROWN_FROM * blue
    counterstained = ~is_brown & (blue > 0.02)
    threshold = LEAST_BLUE
    if counterstained.any():
        threshold = max(threshold, _nuclear_blue(blue[counterstained], counts[counterstained]))
    classes = np.full(len(colours), StainClass.BACKGROUND, np.uint8)
    classes[~is_brown & (blue > threshold)] = StainClass.NEGATIVE
    classes[is_brown & (brown > max(threshold, LEAST_BROWN))] = StainClass.POSITIVE
    return classes


def _nuclear_blue(blue: NDArray[np.floating], counts: NDArray[np.integer]) -> float:
    """The haematoxylin density that parts this slide's nuclei from their cytoplasm."""
    pale, dark = np.quantile(blue, [0.25, 0.95], weights=counts, method="inverted_cdf")
    # The cap and the root keep a few very dark lymphocytes or folds from drawing it upward.
    split = otsu_threshold(np.sqrt(np.minimum(blue, dark)), counts) ** 2
    # With no blue nuclei, Otsu would split the cytoplasm; with nothing else, the nuclei.
    return float(max(min(split, 0.75 * dark), min(2.2 * pale, SURE_BLUE)))


def looks_like_h_and_e(
    colours: NDArray[np.floating], counts: NDArray[np.integer], whites: Sequence[Rgb]
) -> bool:
    """Whether the tissue is pink against any colour that its glass may have."""
    # In a field of H&E with no glass, the brightest colour is itself eosin.
    neutral = [(max(w),) * 3 for w in whites if w[1] < 0.9 * min(w[0], w[2])]
    return any(eosin_share(colours, counts, w) > EOSIN_SHARE_OF_HE for w in [*whites, *neutral])


def eosin_share(colours: NDArray[np.floating], counts: NDArray[np.integer], white: Rgb) -> float:
    """The share of a slide's stain that is pink: eosin absorbs green, and little else."""
    density = optical_density(colours, white)
    total = density.sum(axis=1)
    # A channel near black is clipped, and says nothing of hue.
    weights = counts * np.minimum(total, 1) * ((total > 0.2) & (colours.min(axis=1) > 25))
    pink = density[:, 1] - density[:, [0, 2]].max(axis=1) > 0.11 * total
    return float(weights[pink].sum() / weights.sum()) if weights.any() else 0.0
