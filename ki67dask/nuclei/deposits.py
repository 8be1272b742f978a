"""Deposits that a typed network finds besides nuclei: DAB outside nuclei, and pigment."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.nuclei.details import STEP_PX
from ki67dask.nuclei.tiles import HALO_PX
from ki67dask.optics import Rgb

# A small square, and the areas of stray DAB and of pigment in it.
DEPOSIT = np.dtype([(name, np.float64) for name in "xy"] + [("areas_um2", np.float32, (2,))])
_STEPS = 2  # its side, in `STEP_PX`


def find_deposits(
    tile: NDArray[np.uint8], areas: NDArray[np.bool_], white: Rgb, *, mpp: float
) -> NDArray[np.void]:
    """The `DEPOSIT`s in a tile's core, across which `x` and `y` run from 0 to 1."""
    inner = (slice(HALO_PX, -HALO_PX),) * 2
    there = areas[:, *(slice(HALO_PX // STEP_PX, -HALO_PX // STEP_PX),) * 2].copy()
    # Pigment is dark, and the rims of red cells and bubbles are not.
    darkest = cv2.erode(tile[*inner, 2], np.ones((2 * STEP_PX,) * 2, np.uint8))
    middles = slice(STEP_PX // 2, None, STEP_PX)
    there[1] &= darkest[middles, middles] < 0.45 * white[2]
    side = there.shape[1] // _STEPS
    corners = [there[:, y::_STEPS, x::_STEPS] for y, x in np.ndindex(_STEPS, _STEPS)]
    squares = np.asarray(np.sum(corners, axis=0, dtype=np.uint8))
    rows, columns = np.nonzero(squares.any(axis=0))
    deposits = np.zeros(len(rows), DEPOSIT)
    deposits["x"], deposits["y"] = (columns + 0.5) / side, (rows + 0.5) / side
    deposits["areas_um2"] = squares[:, rows, columns].T * (STEP_PX * mpp) ** 2
    return deposits
