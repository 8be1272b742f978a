"""Masks on a coarse grid: their connected areas, and their outlines."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box, runs_of
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.outlines import mask_outline
from ki67dask.slides.survey import cell_means

Mask = NDArray[np.bool_]
FIELD_PX = 64  # focus and the pattern of DAB are measured in squares of this side
FIELD_CELLS = FIELD_PX // CELL_PX
_MOST_RUNS = 5000


def grown(mask: Mask, cells: int = 1) -> Mask:
    square = np.ones((2 * cells + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(mask.astype(np.uint8), square), np.bool_)


def summed(values: NDArray[Any], side: int = 3) -> NDArray[np.float32]:
    """The sum over the square round each cell."""
    ones, plane = np.ones(side, np.float32), values.astype(np.float32)
    return np.asarray(cv2.sepFilter2D(plane, -1, ones, ones, borderType=cv2.BORDER_CONSTANT))


def areas(mask: Mask, *, longer_than: float, margin: int = 0) -> Iterator[tuple[Box, Mask]]:
    """For each connected area with a long enough diagonal: its box plus `margin`, and its mask."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    for label in 1 + np.flatnonzero(np.hypot(stats[1:, 2], stats[1:, 3]) > longer_than):
        x, y, width, height = stats[label, :4].tolist()
        box = Box(x, y, x + width, y + height).grown(margin).clipped(Box.of_shape(mask.shape))
        yield box, labels[box.slices] == label


def outline(mask: Mask, cell: tuple[float, float]) -> shapely.Geometry:
    """The outline of `mask`, whose cells have the (width, height) `cell`. Coarser if scattered."""
    if len(runs_of(mask)[0]) > _MOST_RUNS:
        return outline(any_of(mask, 2), (2 * cell[0], 2 * cell[1]))
    return shapely.transform(mask_outline(mask), lambda corners: corners * cell)


def any_of(mask: Mask, side: int) -> Mask:
    """Whether each square of `side` cells has any cell of `mask`."""
    return np.asarray(cell_means(mask.view(np.uint8) * np.uint8(255), side) > 0)


def to_cells(fields: Mask, shape: tuple[int, ...]) -> Mask:
    return fields.repeat(FIELD_CELLS, 0).repeat(FIELD_CELLS, 1)[: shape[0], : shape[1]]
