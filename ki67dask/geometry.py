"""Boxes and grids. x runs right and y down; pixel (0, 0) covers [0, 1) x [0, 1)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def bands(image: NDArray[np.generic]) -> Iterator[slice]:
    """An image's rows, so few at a time that their temporary arrays stay in the cache."""
    step = max(1, 2**15 // max(1, image.shape[1]))
    return (slice(y, y + step) for y in range(0, len(image), step))


def runs_of(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], ...]:
    """The row, first column and end column of each unbroken run along the rows of a mask."""
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return rows[::2], columns[::2], columns[1::2]


def scattered_rank(x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.float64]:
    """A hash of each place, from 0 to 1. The lowest are a sample that no order of work changes."""
    return np.asarray(np.sin(x * 12.9898 + y * 78.233) * 43758.5453 % 1, np.float64)


def extremes(points: NDArray[np.floating]) -> NDArray[np.floating]:
    """The least and the greatest (x, y) of (..., 2) points. One axis at a time is far quicker."""
    x, y = np.moveaxis(points, -1, 0)
    return np.array([(x.min(), y.min()), (x.max(), y.max())])


def reaching(mask: NDArray[np.bool_], seeds: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The connected areas of `mask` that hold a seed."""
    import cv2

    count, numbered = cv2.connectedComponents(mask.astype(np.uint8))
    labels = np.asarray(numbered, np.int32)
    seeded = np.zeros(count, bool)
    seeded[labels[seeds & mask]] = True
    return np.asarray(seeded[labels])


@dataclass(frozen=True, order=True)
class Box:
    """The half-open rectangle [x0, x1) x [y0, y1), in pixels."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> Box:
        """The box that covers a (y, x, ...) array."""
        return cls(0, 0, shape[1], shape[0])

    @classmethod
    def around(cls, boxes: Sequence[Box]) -> Box:
        x0, y0 = min(box.x0 for box in boxes), min(box.y0 for box in boxes)
        return cls(x0, y0, max(box.x1 for box in boxes), max(box.y1 for box in boxes))

    @classmethod
    def around_points(cls, x: NDArray[np.floating], y: NDArray[np.floating]) -> Box:
        if not len(x):
            return cls(0, 0, 1, 1)
        return cls(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1)

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        """The (y, x) index of this box in an array that starts at the origin."""
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def within(self, outer: Box) -> tuple[slice, slice]:
        """The (y, x) index of this box in an array that holds `outer`."""
        return (
            slice(self.y0 - outer.y0, self.y1 - outer.y0),
            slice(self.x0 - outer.x0, self.x1 - outer.x0),
        )

    def grown(self, halo: int) -> Box:
        return Box(self.x0 - halo, self.y0 - halo, self.x1 + halo, self.y1 + halo)

    def clipped(self, bounds: Box) -> Box:
        return Box(
            max(self.x0, bounds.x0),
            max(self.y0, bounds.y0),
            min(self.x1, bounds.x1),
            min(self.y1, bounds.y1),
        )

    def coarser(self, factor: int) -> Box:
        """The pixels, `factor` times as wide, that this box touches."""
        return Box(
            self.x0 // factor,
            self.y0 // factor,
            ceil_div(self.x1, factor),
            ceil_div(self.y1, factor),
        )

    def finer(self, factor: int) -> Box:
        return Box(self.x0 * factor, self.y0 * factor, self.x1 * factor, self.y1 * factor)

    def tiles(self, side: int) -> Iterator[Box]:
        """The pieces, row by row, that a grid of squares from the origin cuts this box into."""
        cells = self.coarser(side)
        for row in range(cells.y0, cells.y1):
            for column in range(cells.x0, cells.x1):
                yield Box(column, row, column + 1, row + 1).finer(side).clipped(self)
