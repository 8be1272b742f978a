"""Areas that the scanner left black, which would otherwise read as strong DAB."""

import cv2
import numpy as np
from numpy.typing import NDArray

BLACK = 8  # JPEG does not keep black at 0
RUN_PX = 65  # 32 µm of unbroken black, at 0.5 µm/px, is no nucleus
FRINGE_PX = 4  # where resampling and JPEG blend the black into its neighbours


def unscanned(rgb: NDArray[np.uint8]) -> NDArray[np.bool_] | None:
    """The black areas of one (y, x, 3) chunk, or None if it has none.

    Chunks lie on one slide-wide grid, so the answer does not depend on how the work is cut.
    """
    black = cv2.inRange(rgb, (0,) * 3, (BLACK,) * 3)
    if not cv2.countNonZero(black):
        return None
    count, numbered = cv2.connectedComponents(black)
    areas = np.asarray(numbered, np.int32)
    chosen = np.zeros(count, bool)
    for line in ((1, RUN_PX), (RUN_PX, 1)):
        runs = cv2.erode(
            black, np.ones(line, np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=0
        )
        chosen[areas[runs > 0]] = True
    # A large area may reach only a little way into this chunk, and then it does so at a corner.
    chosen[areas[[0, 0, -1, -1], [0, -1, 0, -1]]] = True
    chosen[0] = False
    if not chosen.any():
        return None
    fringe = np.ones((2 * FRINGE_PX + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(chosen[areas].astype(np.uint8), fringe), np.bool_)
