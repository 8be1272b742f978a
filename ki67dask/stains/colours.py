"""A slide's colours as a 64 × 64 × 64 histogram, and the spaces that they are clustered in."""

from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import bands

LEVELS = 64
BINS = LEVELS**3
ColourSpace = Literal["hsv", "rgb", "lab"]
Histogram = NDArray[np.int64]  # pixels in each of the `BINS`


def bin_of(rgb: NDArray[np.uint8]) -> NDArray[np.int32]:
    """The histogram bin of each pixel of a (y, x, 3) image."""
    levels = (rgb >> 2).astype(np.float32)  # in which these sums are exact
    return cv2.transform(levels, np.array([[LEVELS**2, LEVELS, 1]], np.float32)).astype(np.int32)


def classes_of(rgb: NDArray[np.uint8], table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`table` of each pixel's bin."""
    classes = np.empty(rgb.shape[:2], np.uint8)
    for rows in bands(rgb):
        table.take(bin_of(rgb[rows]), out=classes[rows], mode="clip")
    return classes


def count_colours(rgb: NDArray[np.uint8], mask: NDArray[np.bool_]) -> Histogram:
    """Exact for up to 2²⁴ pixels, since OpenCV hands its counts back in single precision."""
    counts = cv2.calcHist([rgb], [0, 1, 2], mask.view(np.uint8), [LEVELS] * 3, [0, 256] * 3)
    return counts.ravel().astype(np.int64)


def colour_of(bins: NDArray[np.integer]) -> NDArray[np.floating]:
    """The (n, 3) RGB colours at the middle of bins."""
    return np.column_stack(np.unravel_index(bins, (LEVELS,) * 3)) * 4 + 1.5


def coordinates(rgb: NDArray[np.floating], space: ColourSpace) -> NDArray[np.float64]:
    """(n, 3) RGB colours, from 0 to 255, as points in a space about 1 across."""
    unit = (rgb / 255).astype(np.float32)[None]
    if space == "rgb":
        return np.asarray(unit[0], np.float64)
    if space == "lab":
        return np.asarray(cv2.cvtColor(unit, cv2.COLOR_RGB2Lab)[0] / 100, np.float64)
    hue, saturation, value = cv2.cvtColor(unit, cv2.COLOR_RGB2HSV)[0].astype(np.float64).T
    # Hue wraps, and is noise near white, so cluster on the HSV cone.
    angle = np.radians(hue)
    return np.column_stack([saturation * np.cos(angle), saturation * np.sin(angle), value])
