"""Positive and negative cells, summed in small squares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

NUCLEUS_UM2 = 50.0  # the stained area that counts as one cell


@dataclass(frozen=True)
class CountGrid:
    counts: NDArray[np.floating]  # (2, rows, columns): negative, positive
    square_px: tuple[float, float]  # width and height, in the source's pixels

    def _squares_at(
        self, x: NDArray[np.floating], y: NDArray[np.floating]
    ) -> list[NDArray[np.intp]]:
        """The row of each `y`, and the column of each `x`."""
        axes = zip((y, x), self.square_px[::-1], self.counts.shape[1:], strict=True)
        return [(places / side).astype(int).clip(0, size - 1) for places, side, size in axes]

    def add(
        self, x: NDArray[np.floating], y: NDArray[np.floating], positive: NDArray[np.bool_]
    ) -> None:
        places = np.ravel_multi_index((positive, *self._squares_at(x, y)), self.counts.shape)
        np.add.at(self.counts.reshape(-1), places, self.counts.dtype.type(1))

    def inside(self, area: shapely.Geometry) -> NDArray[np.floating]:
        """The (2, n) counts of the squares whose centres are in `area`."""
        x0, y0, x1, y1 = (np.array(area.bounds) // (2 * self.square_px)).astype(int).clip(0)
        counts = self.counts[:, y0 : y1 + 1, x0 : x1 + 1]
        rows, columns = np.nonzero(counts.any(axis=0))
        x, y = (x0 + columns + 0.5) * self.square_px[0], (y0 + rows + 0.5) * self.square_px[1]
        shapely.prepare(area)
        return np.asarray(counts[:, rows, columns][:, shapely.intersects_xy(area, x, y)])

    def on_grid_of(self, other: CountGrid) -> CountGrid:
        """Each square's counts go to the other's square that holds its centre."""
        y, x = (np.arange(size) + 0.5 for size in self.counts.shape[1:])
        rows, columns = other._squares_at(x * self.square_px[0], y * self.square_px[1])
        counts = np.zeros(other.counts.shape)
        np.add.at(counts, (np.arange(2)[:, None, None], rows[:, None], columns), self.counts)
        return CountGrid(counts, other.square_px)

    def coarser(self, factor: int) -> CountGrid:
        counts = self.counts
        for axis in (1, 2):
            counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], factor), axis)
        return CountGrid(counts, (factor * self.square_px[0], factor * self.square_px[1]))
