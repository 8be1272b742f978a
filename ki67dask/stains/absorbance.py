"""Classing a colour by how much of each stain it holds."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import BROWN_FROM, LEAST_BROWN, Stains


class StainClass(IntEnum):
    GLASS = 0
    BACKGROUND = 1
    NEGATIVE = 2
    POSITIVE = 3


NUCLEAR_BLUE = 0.46  # of an ordinary nucleus's
LEAST_BLUE = 0.02


def classes_by_absorbance(colours: NDArray[np.floating], stains: Stains) -> NDArray[np.uint8]:
    """The `StainClass` of each of a slide's (n, 3) tissue colours."""
    blue, brown = stains.amounts(colours)
    classes = np.full(len(colours), StainClass.BACKGROUND, np.uint8)
    nuclear = blue > max(NUCLEAR_BLUE * stains.ordinary, LEAST_BLUE)
    classes[nuclear & (blue > brown)] = StainClass.NEGATIVE
    classes[brown > np.maximum(LEAST_BROWN, BROWN_FROM * blue)] = StainClass.POSITIVE
    return classes
