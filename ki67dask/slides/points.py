"""Which of a slide's millions of points lie in a box or an outline."""

import numpy as np
import shapely
from numpy.typing import NDArray

Coordinates = NDArray[np.floating]
_FEW_POINTS, _SQUARES_A_SIDE = 50_000, 96


def points_in(area: shapely.Geometry, x: Coordinates, y: Coordinates) -> NDArray[np.bool_]:
    """Its edge is part of the area."""
    shapely.prepare(area)
    if x.size < _FEW_POINTS or area.is_empty:
        return np.asarray(shapely.intersects_xy(area, x, y))
    # Only the points in the squares that the edge cuts need a test of their own.
    x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    left, top = x.min(), y.min()
    side = (max(x.max() - left, y.max() - top) + 1) / _SQUARES_A_SIDE
    columns, rows = ((x - left) / side).astype(np.int32), ((y - top) / side).astype(np.int32)
    squares = rows * _SQUARES_A_SIDE + columns
    y0, x0 = np.divmod(np.arange(_SQUARES_A_SIDE**2), _SQUARES_A_SIDE) * np.array(side)
    boxes = shapely.box(left + x0 - 1, top + y0 - 1, left + x0 + side + 1, top + y0 + side + 1)
    whole = shapely.contains_properly(area, boxes)
    inside: NDArray[np.bool_] = whole[squares]
    cut = (shapely.intersects(area, boxes) & ~whole)[squares]
    inside[cut] = shapely.intersects_xy(area, x[cut], y[cut])
    return inside


class PointIndex:
    """Points sorted by y, so that those near a box are a slice."""

    def __init__(self, x: Coordinates, y: Coordinates) -> None:
        self._rows = np.argsort(y)
        self._x, self._y = x[self._rows], y[self._rows]

    def within(self, x0: float, y0: float, x1: float, y1: float) -> NDArray[np.intp]:
        """The rows of the points in a box or on its edge."""
        band = slice(self._y.searchsorted(y0), self._y.searchsorted(y1, "right"))
        return self._rows[band][(self._x[band] >= x0) & (self._x[band] <= x1)]
