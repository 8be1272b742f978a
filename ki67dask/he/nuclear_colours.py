"""Which colours of an H&E slide are nuclei, so that its cellular tissue can be found."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import HAEMATOXYLIN, Rgb, optical_density, otsu_threshold

EOSIN: Rgb = (0.07, 0.99, 0.11)  # Ruifrok and Johnston, 2001
# Otsu's method splits anything, even a slide of bare stroma. An optical density.
LEAST_HAEMATOXYLIN = 0.2
# Deep pink stroma absorbs some red light too, but far less of it than of green.
SURE_RED_TO_GREEN = 0.5


def is_nuclear(
    colours: NDArray[np.floating], counts: NDArray[np.integer], white: Rgb
) -> NDArray[np.bool_]:
    """Whether each of a slide's (n, 3) tissue colours is nuclear. `counts` are pixel counts."""
    density = optical_density(colours, white)
    blue = (density @ np.linalg.pinv(np.array([HAEMATOXYLIN, EOSIN])))[:, 0].clip(0)
    # The cap and the square root keep a few lymphocytes or folds from drawing the threshold upward.
    dark = np.quantile(blue, 0.95, weights=counts, method="inverted_cdf")
    split = otsu_threshold(np.sqrt(np.minimum(blue, dark)), counts) ** 2
    red, green = density[:, 0], density[:, 1].clip(0.01)
    # Where eosin is strong, it tints the nuclei too, but they stay bluer than the rest.
    usual = np.quantile(red / green, 0.5, weights=counts, method="inverted_cdf")
    bluish = red / green >= min(SURE_RED_TO_GREEN, usual)
    inky = density[:, 2] > 0.85 * green  # Haematoxylin lets blue light through.
    return np.asarray(bluish & ~inky & (blue > max(split, LEAST_HAEMATOXYLIN)))
