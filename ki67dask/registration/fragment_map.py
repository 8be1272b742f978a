"""The map of one fragment between two slides' full-resolution pixels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import binary_erosion, map_coordinates

from ki67dask.geometry import Box

Coordinates = NDArray[np.float64]  # (..., 2): x and y
Side = Literal["fixed", "moving"]


@dataclass(frozen=True, eq=False)
class FragmentMap:
    """A point p of the fixed slide lies at `affine` (p + `shifts`(p)) on the moving one.

    The maps share a grid on the fixed slide, with node (row, column) at `origin` + `step_px` ×
    (column, row). They are linear between nodes, and `shifts` keeps its edge values beyond them.
    """

    affine: NDArray[np.float64]  # (2, 3)
    origin: NDArray[np.float64]  # (2,)
    step_px: float
    shifts: NDArray[np.float32]  # (rows, columns, 2), in the fixed slide's pixels
    confidence: NDArray[np.float32]  # (rows, columns), from 0 to 1; 0 off its tissue
    section: NDArray[np.bool_]  # (rows, columns): the fragment with its gaps and rim

    def to_moving(self, points: ArrayLike) -> Coordinates:
        fixed = np.asarray(points, float)
        return np.asarray(
            (fixed + self.shifts_at(fixed)) @ self.affine[:, :2].T + self.affine[:, 2]
        )

    def to_fixed(self, points: ArrayLike) -> Coordinates:
        moving = np.asarray(points, float)
        wanted = ((moving - self.affine[:, 2]) @ np.linalg.inv(self.affine[:, :2]).T).reshape(-1, 2)
        fixed, unsettled = wanted.copy(), np.arange(len(wanted))
        rate, last = np.full((len(wanted), 1), 0.7), np.zeros_like(wanted)
        # The deformation does not fold, so damped steps reach its one inverse.
        for _ in range(500):
            miss = wanted[unsettled] - fixed[unsettled] - self.shifts_at(fixed[unsettled])
            # Where it stretches strongly, a step overshoots, and would oscillate for ever.
            rate[(miss * last).sum(axis=1) < -0.5 * (last**2).sum(axis=1)] /= 2
            fixed[unsettled] += rate * miss
            left = np.abs(miss).max(axis=1) > 1e-4
            unsettled, rate, last = unsettled[left], rate[left], miss[left]
            if not len(unsettled):
                break
        return np.asarray(fixed.reshape(moving.shape))

    def confidence_at(self, points: ArrayLike) -> NDArray[np.float64]:
        """The local confidence, from 0 to 1, at points of the fixed slide."""
        return self._sample(self.confidence, points, "grid-constant")

    def covers(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Whether points of the fixed slide are in the fragment."""
        return self._sample(self.section.view(np.uint8), points, "grid-constant") >= 0.5

    def part(self, box: Box) -> FragmentMap:
        """The same inside `box` of the fixed slide, and small enough to go in a task."""
        last = np.array(self.section.shape[::-1]) - 1
        corners = (np.array([(box.x0, box.y0), (box.x1, box.y1)]) - self.origin) / self.step_px
        x0, y0 = np.clip(np.floor(corners[0]), 0, last).astype(int)
        x1, y1 = np.clip(np.ceil(corners[1]), 0, last).astype(int)
        at = np.s_[y0 : y1 + 1, x0 : x1 + 1]
        return replace(
            self,
            origin=self.origin + self.step_px * np.array([x0, y0]),
            shifts=self.shifts[at].copy(),
            confidence=self.confidence[at].copy(),
            section=self.section[at].copy(),
        )

    @cached_property
    def edges(self) -> dict[Side, Coordinates]:
        """(n, 2) nodes along the edge of `section`, on each slide."""
        edge = self.section & ~binary_erosion(self.section)
        nodes = self.origin + self.step_px * np.argwhere(edge)[:, ::-1]
        return {"fixed": nodes, "moving": self.to_moving(nodes)}

    def bounds(self, side: Side) -> Box:
        """Round all that it covers."""
        if not len(edge := self.edges[side]):
            return Box(0, 0, 0, 0)
        zoom = 1.0 if side == "fixed" else float(np.linalg.norm(self.affine[:, :2], 2))
        box = Box(*map(math.floor, (*edge.min(axis=0), *edge.max(axis=0))))
        return box.grown(math.ceil(2 * self.step_px * zoom) + 1)

    def shifts_at(self, points: Coordinates) -> Coordinates:
        return np.stack([self._sample(self.shifts[..., n], points, "nearest") for n in (0, 1)], -1)

    def _sample(self, grid: NDArray[Any], points: ArrayLike, mode: str) -> NDArray[np.float64]:
        nodes = (np.asarray(points, float) - self.origin) / self.step_px
        values = map_coordinates(grid, nodes.reshape(-1, 2).T[::-1], np.float64, 1, mode)
        return np.asarray(values.reshape(nodes.shape[:-1]))
