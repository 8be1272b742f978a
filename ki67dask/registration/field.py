"""A transform while it is being fitted, between the two working pyramids."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.registration.density import Plane, blurred, grid_points, interpolated
from ki67dask.registration.matching import NODE_PX
from ki67dask.registration.pieces import Piece, indices_of, repaired

# A field whose gradient is below 1 cannot fold, which would map two points to one place.
STEEPEST = 0.85
_LONGEST_ROW = 32_000  # that OpenCV can interpolate


@dataclass(frozen=True, eq=False)
class ShiftField:
    """Takes p to `affine` (p + `shifts`(p)). Its nodes lie as in `grid_points`."""

    affine: NDArray[np.float64]
    origin: NDArray[np.float64]
    step: float
    shifts: Plane

    @classmethod
    def plain(cls, affine: NDArray[np.float64]) -> ShiftField:
        return cls(affine, np.zeros(2), 1e6, np.zeros((1, 1, 2), np.float32))

    @property
    def scale(self) -> float:
        return math.sqrt(abs(np.linalg.det(self.affine[:, :2])))

    @property
    def px(self) -> float:
        """The size of the pixels that its nodes are for."""
        return self.step / NODE_PX

    @property
    def finest_px(self) -> float:
        """Below this pixel size, one of the slides has no more detail."""
        return max(1, 1 / self.scale)

    @property
    def box(self) -> Box:
        return Box.of_shape(self.shifts.shape)

    @property
    def nodes(self) -> NDArray[np.float64]:
        return grid_points(self.origin, self.step, self.box)

    def at(self, values: Plane, points: NDArray[np.floating]) -> Plane:
        """`values`, one for each node, at (rows, columns, 2) points."""
        where = indices_of(points, self.origin, self.step)
        return interpolated(values, where, borderMode=cv2.BORDER_REPLICATE)

    def __call__(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.asarray(cv2.transform(points + self.at(self.shifts, points), self.affine), float)

    @property
    def inverse_affine(self) -> NDArray[np.float64]:
        return np.asarray(cv2.invertAffineTransform(self.affine), float)

    def turn_to(self, linear: NDArray[np.floating]) -> float:
        """The angle in degrees from this pose to a (2, 2) map's; infinite if one is mirrored."""
        (a, b), (c, d) = np.linalg.solve(self.affine[:, :2], linear)
        return abs(math.degrees(math.atan2(c - b, a + d))) if a * d > b * c else math.inf

    def mirrors_as(self, other: ShiftField) -> bool:
        return math.isfinite(self.turn_to(other.affine[:, :2]))

    def moved(self, piece: Piece) -> shapely.Geometry:
        """Where a piece of the fixed slide lies on the moving one."""

        def move(points: NDArray[np.float64]) -> NDArray[np.float64]:
            rows = (points[None, n : n + _LONGEST_ROW] for n in range(0, len(points), _LONGEST_ROW))
            return np.concatenate([points[:0], *(self(row)[0] for row in rows)])

        return repaired(shapely.transform(shapely.segmentize(piece.shape, self.step), move))

    def mask(self, piece: Piece, rim: int = 0) -> Plane:
        return piece.mask(self.origin, self.step, self.box, rim)

    def on(self, piece: Piece, px: float) -> ShiftField:
        """The same map, resampled on nodes for matching `piece` in pixels of `px`."""
        step, (low, high) = NODE_PX * px, piece.corners
        counts = np.ceil((high - low) / step).astype(int) + 4
        origin = (low + high - step * counts) / 2
        nodes = grid_points(origin, step, Box(0, 0, *counts.tolist()))
        return ShiftField(self.affine, origin, step, self.at(self.shifts, nodes))

    def part(self, nodes: Box) -> ShiftField:
        nodes = nodes.clipped(self.box)
        origin = self.origin + self.step * np.array([nodes.x0, nodes.y0])
        return replace(self, origin=origin, shifts=self.shifts[nodes.slices].copy())

    def through(self, targets: NDArray[np.floating]) -> ShiftField:
        """The field that takes each node to its target, smoothed where it would fold."""
        back = cv2.transform(targets, self.inverse_affine)
        return replace(self, shifts=np.asarray(back - self.nodes, np.float32)).unfolded()

    def unfolded(self) -> ShiftField:
        """Smoothed wherever it is steeper than `STEEPEST`."""
        shifts, sigma = self.shifts, 1.0
        while (steep := _steepness(shifts) > STEEPEST * self.step).any():
            near = np.minimum(4 * sigma * blurred(steep.astype(np.float32), sigma), 1)[..., None]
            shifts, sigma = shifts + near * (blurred(shifts, sigma) - shifts), sigma + 0.25
        return replace(self, shifts=shifts)


def _steepness(shifts: Plane) -> Plane:
    """A bound on the change of shift for a step of one node, anywhere in the cell of each."""
    padded = np.pad(shifts, ((0, 1), (0, 1), (0, 0)), "edge")
    across, down = (np.sum(np.diff(padded, axis=axis) ** 2, -1) for axis in (1, 0))
    most = np.maximum(across[1:], across[:-1]) + np.maximum(down[:, 1:], down[:, :-1])
    return np.asarray(np.sqrt(most), np.float32)
