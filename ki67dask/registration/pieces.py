"""An area of tissue on a slide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from ki67dask.geometry import Box, extremes

Plane = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Piece:
    """A fragment, a part of one, or several, in pixels of the pyramid's level 0."""

    numbers: tuple[int, ...]  # of the fragments that it is made from
    shape: shapely.Geometry

    @cached_property
    def outlines(self) -> list[NDArray[np.float32]]:
        rings = shapely.get_rings(np.array(polygons_of([self.shape]), object))
        return [shapely.get_coordinates(ring).astype(np.float32) for ring in rings]

    @property
    def area(self) -> float:
        return float(self.shape.area)

    @property
    def size(self) -> float:
        return math.sqrt(self.area)

    @cached_property
    def width(self) -> float:
        """Of the largest circle that fits in it."""
        return float(2 * shapely.maximum_inscribed_circle(self.shape, self.size / 50).length)

    @property
    def centre(self) -> NDArray[np.float64]:
        return np.asarray(shapely.get_coordinates(self.shape.centroid)[0])

    @property
    def corners(self) -> NDArray[np.float64]:
        """The least and the greatest (x, y)."""
        return np.reshape(self.shape.bounds, (2, 2))

    @property
    def diagonal(self) -> float:
        return math.dist(*self.corners)

    def view(self, px: float) -> tuple[NDArray[np.float64], Box]:
        """The origin and box, as for `grid_points`, of a view of it with a little room round it."""
        low, high = self.corners
        size = np.ceil((high - low) / px + 12).astype(int)
        return (low + high - px * size) / 2, Box(0, 0, *size.tolist())

    def mask(self, origin: NDArray[np.floating], px: float, box: Box, rim: int = 0) -> Plane:
        """1 in the piece and `rim` pixels round it, for a view as in `grid_points`."""
        wide = box.grown(rim)
        mask = np.zeros(wide.shape, np.uint8)
        rings = ((ring - origin) / px - 0.5 - (wide.x0, wide.y0) for ring in self.outlines)
        cv2.fillPoly(mask, [np.rint(16 * ring).astype(np.int32) for ring in rings], 1, shift=4)
        return np.asarray(cv2.dilate(mask, disc(rim))[box.within(wide)], np.float32)

    def holds(self, points: NDArray[np.floating], px: float, rim: int = 0) -> Plane:
        """1 for each of (rows, columns, 2) points, about `px` apart, that is in the piece."""
        low, high = extremes(points)
        origin, box = low - px, Box(0, 0, *((high - low) / px + 3).astype(int).tolist())
        share = interpolated(self.mask(origin, px, box, rim), indices_of(points, origin, px))
        return (share >= 0.5).astype(np.float32)


def joined(pieces: Sequence[Piece]) -> Piece:
    numbers = dict.fromkeys(number for piece in pieces for number in piece.numbers)
    return Piece(tuple(numbers), shapely.union_all([piece.shape for piece in pieces]))


def traced(mask: NDArray[np.generic], origin: NDArray[np.floating], px: float) -> shapely.Geometry:
    """The area where a view, as in `grid_points`, is not 0."""
    found = cv2.findContours(mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    areas: list[list[shapely.Geometry]] = [[], []]
    for contour, links in zip(found[0], found[1][0] if found[0] else (), strict=True):
        if len(ring := cv2.approxPolyDP(contour, 0.7, True)[:, 0]) > 2:
            areas[int(links[3] >= 0)].append(repaired(shapely.Polygon(origin + px * (ring + 0.5))))
    return shapely.difference(*map(shapely.union_all, areas))


def polygons_of(shapes: Sequence[shapely.Geometry]) -> list[shapely.Polygon]:
    """Without the lines and points that an intersection may leave."""
    return [part for part in shapely.get_parts(shapely.get_parts(shapes)) if part.area]


def overlaps(one: shapely.Geometry, other: shapely.Geometry) -> bool:
    """By enough to be taken for the same tissue."""
    return bool((one & other).area > 0.3 * min(one.area, other.area))


def repaired(shapes: Any) -> Any:
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


def interpolated(image: NDArray[Any], where: NDArray[np.floating], **border: Any) -> NDArray[Any]:
    """Linearly, at (rows, columns, 2) array indices."""
    x, y = cv2.split(np.asarray(where, np.float32))
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, **border))


def indices_of(points: NDArray[np.floating], origin: ArrayLike, px: float) -> Plane:
    """Where (rows, columns, 2) points lie in a view, as in `grid_points`."""
    # NumPy takes ten times as long, since the last axis is so short.
    change = np.column_stack([np.eye(2) / px, np.divide(origin, -px) - 0.5])
    return np.asarray(cv2.transform(points, change), np.float32)


def disc(radius: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2), np.uint8)
