"""The coarse grid that a slide's survey and its masks lie on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box

CELL_PX = 16  # in pixels at the analysis resolution
_MARGIN_PX = 1024  # larger than the radius of any filter of a mask


@dataclass(frozen=True, eq=False)
class CellGrid:
    """The cells of `box`. On a huge slide, rows and columns of nothing but glass are left out.

    Memory then grows with the tissue, and a mask is still one array that any filter accepts.
    """

    box: Box
    rows: NDArray[np.intp]  # of the slide's cells, in order
    columns: NDArray[np.intp]

    @classmethod
    def of(cls, box: Box) -> CellGrid:
        cells = box.coarser(CELL_PX)
        return cls(box, np.arange(cells.y0, cells.y1), np.arange(cells.x0, cells.x1))

    @classmethod
    def around(cls, chunks: Sequence[Box], bounds: Box) -> CellGrid:
        rows, columns = (np.zeros(size, bool) for size in bounds.coarser(CELL_PX).shape)
        for chunk in chunks or [Box(0, 0, 0, 0)]:
            y, x = chunk.grown(_MARGIN_PX).clipped(bounds).coarser(CELL_PX).slices
            rows[y] = columns[x] = True
        return cls(bounds, np.flatnonzero(rows), np.flatnonzero(columns))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def within(self, box: Box) -> Box:
        """The position, in an array on this grid, of the cells that `box` touches."""
        cells = box.coarser(CELL_PX)
        y0, y1 = self.rows.searchsorted((cells.y0, cells.y1)).tolist()
        x0, x1 = self.columns.searchsorted((cells.x0, cells.x1)).tolist()
        return Box(x0, y0, x1, y1)

    def part(self, values: NDArray[Any], box: Box) -> NDArray[Any]:
        """The values of all cells that `box` touches, and 0 for those that are left out."""
        cells, (y, x) = box.coarser(CELL_PX), self.within(box).slices
        if values[y, x].shape == cells.shape:
            return values[y, x]
        whole = np.zeros(cells.shape, values.dtype)
        whole[np.ix_(self.rows[y] - cells.y0, self.columns[x] - cells.x0)] = values[y, x]
        return whole

    def nearest(self, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[NDArray[np.intp], ...]:
        """The index of cells, from their rows and columns on the slide."""
        return tuple(
            kept.searchsorted(wanted).clip(0, len(kept) - 1)
            for kept, wanted in ((self.rows, rows), (self.columns, columns))
        )

    def unbroken(self) -> Iterator[tuple[Box, tuple[slice, slice]]]:
        """Each contiguous box of the slide's cells in this grid, and its index in an array."""
        rows, columns = (
            np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
            for kept in (self.rows, self.columns)
        )
        for y, x in product(rows, columns):
            cells = Box(int(x[0]), int(y[0]), int(x[-1]) + 1, int(y[-1]) + 1)
            yield cells, self.within(cells.finer(CELL_PX)).slices

    def placed(self, shape: shapely.Geometry, cell: tuple[float, float]) -> shapely.Geometry:
        """Map a shape from array indices to the slide, where a `cell` is (width, height)."""

        def on_slide(points: NDArray[np.float64]) -> NDArray[np.float64]:
            for axis, kept in enumerate((self.columns, self.rows)):
                index = points[:, axis].astype(int).clip(0, len(kept) - 1)
                points[:, axis] += kept[index] - index
            return points * cell

        return shapely.transform(shape, on_slide)
