"""The map between two slides' full-resolution pixels, and its file."""

from __future__ import annotations

import json
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import map_coordinates

from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import replace_bytes
from ki67dask.storage.locations import Location

FORMAT_VERSION = 1
CONFIDENT = 0.5  # from this local confidence, a place is taken as registered
Coordinates = NDArray[np.float64]  # (..., 2): x and y
_FRAME_KEYS = ("width", "height", "mpp", "likeness")  # a `Frame`, as the file names its fields
_ARRAYS = ("affine", "origin", "shifts", "confidence", "section")


@dataclass(frozen=True)
class Frame:
    """Which slide one side of a transform belongs to."""

    width: int
    height: int
    mpp: float | None
    content_hash: str

    @classmethod
    def of(cls, slide: Slide) -> Frame:
        return cls(*slide.header.levels[0], slide.describe()["mpp"], slide.content_hash)


@dataclass(frozen=True, eq=False)
class Transform:
    """A point p of the fixed slide lies at `affine` (p + `shifts`(p)) on the moving one.

    The maps share a grid on the fixed slide, with node (row, column) at `origin` + `step_px` ×
    (column, row). They are linear between nodes, and `shifts` keeps its edge values beyond them.
    """

    fixed: Frame
    moving: Frame
    affine: NDArray[np.float64]  # (2, 3)
    origin: NDArray[np.float64]  # (2,)
    step_px: float
    shifts: NDArray[np.float32]  # (rows, columns, 2), in the fixed slide's pixels
    confidence: NDArray[np.float32]  # (rows, columns), from 0 to 1; 0 off the section's tissue
    section: NDArray[np.bool_]  # (rows, columns): the registered section with its gaps and rim

    def to_moving(self, points: ArrayLike) -> Coordinates:
        fixed = np.asarray(points, float)
        return np.asarray(
            (fixed + self._shifts_at(fixed)) @ self.affine[:, :2].T + self.affine[:, 2]
        )

    def to_fixed(self, points: ArrayLike) -> Coordinates:
        moving = np.asarray(points, float)
        wanted = ((moving - self.affine[:, 2]) @ np.linalg.inv(self.affine[:, :2]).T).reshape(-1, 2)
        fixed, unsettled = wanted.copy(), np.arange(len(wanted))
        rate, last = np.full((len(wanted), 1), 0.7), np.zeros_like(wanted)
        # The deformation does not fold, so damped steps reach its one inverse.
        for _ in range(500):
            miss = wanted[unsettled] - fixed[unsettled] - self._shifts_at(fixed[unsettled])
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
        """Whether points of the fixed slide are in the registered section."""
        return self._sample(self.section.view(np.uint8), points, "grid-constant") >= 0.5

    def part(self, box: Box) -> Transform:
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

    def _shifts_at(self, points: Coordinates) -> Coordinates:
        return np.stack([self._sample(self.shifts[..., n], points, "nearest") for n in (0, 1)], -1)

    def _sample(self, grid: NDArray[Any], points: ArrayLike, mode: str) -> NDArray[np.float64]:
        nodes = (np.asarray(points, float) - self.origin) / self.step_px
        values = map_coordinates(grid, nodes.reshape(-1, 2).T[::-1], np.float64, 1, mode)
        return np.asarray(values.reshape(nodes.shape[:-1]))


def write_transform(transform: Transform, path: Location) -> None:
    facts = {
        side: dict(zip(_FRAME_KEYS, astuple(getattr(transform, side)), strict=True))
        for side in ("fixed", "moving")
    }
    header = {
        "format_version": str(FORMAT_VERSION),
        "transform": json.dumps(facts | {"step_px": transform.step_px}),
    }
    arrays = {name: np.ascontiguousarray(getattr(transform, name)) for name in _ARRAYS}
    replace_bytes(path, safetensors.numpy.save(arrays, header))


def read_transform(path: Location) -> Transform:
    content = path.read_bytes()
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if int(header["format_version"]) > FORMAT_VERSION:
            raise UsageError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
        facts, arrays = json.loads(header["transform"]), safetensors.numpy.load(content)
        frames = {
            side: Frame(*(facts[side][key] for key in _FRAME_KEYS)) for side in ("fixed", "moving")
        }
        return Transform(**(facts | frames | arrays))
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise UsageError(
            f"{path} is not a transform, or is damaged; run `ki67dask register` again."
        ) from error
