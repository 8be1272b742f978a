"""Unscanned black, black pen and an eyepiece's surround, which would read as strong DAB."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import reaching

BLACK = 8  # JPEG does not keep black at 0
RUN_PX = 65  # 32 µm of unbroken black, at 0.5 µm/px, is too long for a nucleus
# Strong DAB can be as dark as pen, but is not so evenly grey over a wide square or a long line.
DARK, DARK_CHROMA = 70, 14
DARK_SQUARE_PX, DARK_RUN_PX = 49, 129
BROWN_RIM = 0.6  # Tissue beside a true edge is less brown than this, even if all of it is positive.
FRINGE_PX = 4  # where resampling and JPEG blend the black into its neighbours
_CORNERS = ([0, 0, -1, -1], [0, -1, 0, -1])


def unscanned(rgb: NDArray[np.uint8]) -> NDArray[np.bool_] | None:
    """The black areas of one (y, x, 3) chunk, or None if it has none.

    Chunks lie on one slide-wide grid, so the answer does not depend on how the work is cut.
    """
    if not _may_hold_area(np.asarray(cv2.inRange(rgb, (0,) * 3, (DARK,) * 3), np.uint8)):
        return None
    red, green, blue = cv2.split(rgb)
    least, most = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    black = np.asarray(most <= BLACK, np.uint8)
    dark = np.asarray((most <= DARK) & (most - least <= DARK_CHROMA), np.uint8)
    runs = _eroded(black, 1, RUN_PX, beyond=0) | _eroded(black, RUN_PX, 1, beyond=0)
    # A large area may reach only a little way into this chunk, and then it does so at a corner.
    runs[_CORNERS] |= black[_CORNERS] > 0
    squares = _eroded(dark, DARK_SQUARE_PX, DARK_SQUARE_PX, beyond=1)
    squares |= _eroded(dark, 1, DARK_RUN_PX, beyond=0) | _eroded(dark, DARK_RUN_PX, 1, beyond=0)
    if not (runs.any() or squares.any()):
        return None
    found = reaching(black.view(bool), runs) | reaching(dark.view(bool), squares)
    found &= ~_rimmed_with_brown(found, red, blue, most)
    if not found.any():
        return None
    fringe = np.ones((2 * FRINGE_PX + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(found.view(np.uint8), fringe), np.bool_)


def _may_hold_area(dim: NDArray[np.uint8]) -> bool:
    """A quick test on a sample of the pixels, which any run or square of `unscanned` passes."""
    if not cv2.countNonZero(dim):
        return False
    run, square = RUN_PX // 8, DARK_SQUARE_PX // 4 - 1
    return bool(
        dim[_CORNERS].any()
        or _eroded(dim[:, ::8], 1, run, beyond=0).any()
        or _eroded(dim[::8], run, 1, beyond=0).any()
        or _eroded(dim[::4, ::4], square, square, beyond=1).any()
    )


def _rimmed_with_brown(
    areas: NDArray[np.bool_], red: NDArray[Any], blue: NDArray[Any], most: NDArray[Any]
) -> NDArray[np.bool_]:
    """Positive nuclei can run together in black, but DAB thins to brown at their edge."""
    count, labels = cv2.connectedComponents(areas.view(np.uint8))
    near = cv2.dilate(labels.astype(np.float32), np.ones((5, 5), np.uint8)).astype(int)
    rim = (near > 0) & (most > 2 * BLACK) & ~areas
    brown = red[rim] > 1.3 * blue[rim] + 2
    rim_px = np.bincount(near[rim], None, count)
    share = np.bincount(near[rim], brown, count) / np.maximum(rim_px, 1)
    return np.asarray((share > BROWN_RIM)[labels.astype(int)], bool)


def _eroded(mask: NDArray[np.uint8], height: int, width: int, *, beyond: int) -> NDArray[np.bool_]:
    shape = np.ones((height, width), np.uint8)
    return np.asarray(
        cv2.erode(mask, shape, borderType=cv2.BORDER_CONSTANT, borderValue=beyond), np.bool_
    )
