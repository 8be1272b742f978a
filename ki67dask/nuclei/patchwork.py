"""Keep a tile's glass and fat from the network: it sees only boxes that cover the tissue.

Boxes of one shape go through it together, and their outputs are stitched before peaks are sought.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.nuclei.details import STEP_PX
from ki67dask.nuclei.tiles import HALO_PX, SQUARE_PX

if TYPE_CHECKING:
    from torch import Tensor

# The network tells types better with more around them, so a cut must save more than this share.
_WORTH_CUTTING = 0.15


def with_halo(box: Box) -> Box:
    """A lone square holds only a few nuclei, or the tissue's very rim, and has half a halo."""
    return box.grown(HALO_PX // 2 if box.shape == (SQUARE_PX, SQUARE_PX) else HALO_PX)


def cover(wanted: NDArray[np.bool_], *, unit_px: int) -> list[Box]:
    """Boxes, in a tile's pixels, that hold all that is `wanted`: one, or the squares of a quadtree.

    Parameters
    ----------
    wanted : For each square of `SQUARE_PX` in the tile's core. Its side is a power of two.
    unit_px : The network takes only multiples of this.
    """
    if with_halo(Box(0, 0, SQUARE_PX, SQUARE_PX)).width % unit_px:
        pairs = wanted.reshape(len(wanted) // 2, 2, -1, 2).any(axis=(1, 3), keepdims=True)
        wanted = pairs.repeat(2, axis=1).repeat(2, axis=3).reshape(wanted.shape)
    x, y, width, height = cv2.boundingRect(wanted.view(np.uint8))
    around = Box(x, y, x + width, y + height)
    squares = _quadtree(wanted)
    cut = sum(map(_pixels, squares)) < (1 - _WORTH_CUTTING) * _pixels(around)
    boxes = [box.finer(SQUARE_PX) for box in (squares if cut else [around])]
    return [Box(*(edge + HALO_PX for edge in (b.x0, b.y0, b.x1, b.y1))) for b in boxes]


def _pixels(squares: Box) -> int:
    seen = with_halo(squares.finer(SQUARE_PX))
    return seen.width * seen.height


def _quadtree(wanted: NDArray[np.bool_]) -> list[Box]:
    """The cover with the fewest pixels, in units of `SQUARE_PX`."""
    least, levels = np.where(wanted, np.inf, 0), []
    for side in (2**level for level in range(len(wanted).bit_length())):
        if side > 1:
            least = least.reshape(len(least) // 2, 2, -1, 2).sum(axis=(1, 3))
        own = _pixels(Box(0, 0, side, side))
        whole = least >= own
        least = np.where(whole, own, least)
        levels.append((side, whole))
    squares, covered = list[Box](), np.zeros((1, 1), bool)
    for side, whole in reversed(levels):
        for y, x in np.argwhere(whole & ~covered).tolist():
            squares.append(Box(x, y, x + 1, y + 1).finer(side))
        covered = (covered | whole).repeat(2, axis=0).repeat(2, axis=1)
    return squares


def stitch(outputs: dict[Box, Tensor]) -> tuple[Box, Tensor]:
    """The box round the boxes and their halos, and its (values, y / 4, x / 4) output."""
    part, first = Box.around(list(map(with_halo, outputs))), next(iter(outputs.values()))
    if len(outputs) == 1:
        return part, first
    steps = part.coarser(STEP_PX)
    canvas = first.new_zeros((*steps.shape, len(first))).permute(2, 0, 1)
    # A halo is kept where no box lies, so that a peak on a box's edge is whole.
    for with_halos in (True, False):
        for box, output in outputs.items():
            seen = with_halo(box).coarser(STEP_PX)
            own = seen if with_halos else box.coarser(STEP_PX)
            canvas[:, *own.within(steps)] = output[:, *own.within(seen)]
    return part, canvas
