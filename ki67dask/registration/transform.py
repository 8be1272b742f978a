"""The map between two slides' full-resolution pixels, and its file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.inference.model_header import read_metadata
from ki67dask.registration.fragment_map import Coordinates as Coordinates
from ki67dask.registration.fragment_map import FragmentMap, Side
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import replace_bytes
from ki67dask.storage.locations import Location

FORMAT_VERSION = 2
CONFIDENT = 0.5  # from this local confidence, a place is taken as registered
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
    """Each registered fragment has a map of its own. Other places take the nearest one's."""

    fixed: Frame
    moving: Frame
    fragments: tuple[FragmentMap, ...]  # the largest first

    @property
    def affine(self) -> NDArray[np.float64]:
        """Of the largest fragment. The others have about its scale."""
        return self.fragments[0].affine

    def to_moving(self, points: ArrayLike) -> Coordinates:
        return self._each(FragmentMap.to_moving, points, "fixed")

    def to_fixed(self, points: ArrayLike) -> Coordinates:
        """A place that is not registered never lands on one that is."""
        moving = np.asarray(points, float)
        fixed = self._each(FragmentMap.to_fixed, moving, "moving")
        if self.fragments[1:]:
            astray = np.asarray(self.covers(fixed) & (self.fragment_at(moving, "moving") < 0))
            fixed[astray] = self._off_fragments(fixed[astray])
        return fixed

    def shifts_at(self, points: ArrayLike) -> Coordinates:
        """How far the deformation moves points of the fixed slide, in its pixels."""
        return self._each(FragmentMap.shifts_at, points, "fixed")

    def confidence_at(self, points: ArrayLike) -> NDArray[np.float64]:
        """The local confidence, from 0 to 1, at points of the fixed slide."""
        return self._locate(points, "fixed")[1]

    def covers(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Whether points of the fixed slide are in a registered fragment."""
        return self.fragment_at(points) >= 0

    def fragment_at(self, points: ArrayLike, side: Side = "fixed") -> NDArray[np.intp]:
        """For points of `side`, an index of `fragments`; -1 where nothing is registered."""
        return self._locate(points, side)[0]

    def in_one_piece(self, shapes: ArrayLike) -> NDArray[np.bool_]:
        """For (..., points, 2) of the fixed slide, whether one fragment's map takes them all."""
        return np.asarray(np.ptp(self._owners(np.asarray(shapes, float), "fixed"), axis=-1) == 0)

    def part(self, box: Box) -> Transform:
        """The same on the fragments in `box` of the fixed slide, and small enough for a task."""
        near = [one for one in self.fragments if not one.bounds("fixed").clipped(box).empty]
        return replace(self, fragments=tuple(one.part(box) for one in near or self.fragments[:1]))

    def _locate(
        self, points: ArrayLike, side: Side
    ) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The fragment and its confidence. Where two rims overlap, the more confident has it."""
        points = np.asarray(points, float)
        (x, y), flat = points.reshape(-1, 2).T, points.reshape(-1, 2)
        owners, best = np.full(len(flat), -1), np.full(len(flat), -1.0)
        for index, fragment in enumerate(self.fragments):
            box = fragment.bounds(side)
            near = np.flatnonzero((x >= box.x0) & (x <= box.x1) & (y >= box.y0) & (y <= box.y1))
            fixed = flat[near] if side == "fixed" else fragment.to_fixed(flat[near])
            confidence = fragment.confidence_at(fixed)
            better = fragment.covers(fixed) & (confidence > best[near])
            owners[near[better]], best[near[better]] = index, confidence[better]
        return owners.reshape(points.shape[:-1]), best.clip(0).reshape(points.shape[:-1])

    def _owners(self, points: Coordinates, side: Side) -> NDArray[np.intp]:
        if not self.fragments[1:]:
            return np.zeros(points.shape[:-1], np.intp)
        owners, edges = self.fragment_at(points, side), [one.edges[side] for one in self.fragments]
        if (off := np.asarray(owners < 0)).any() and any(edge.size for edge in edges):
            indices = np.repeat(np.arange(len(edges)), list(map(len, edges)))
            tree = KDTree(np.concatenate(edges))
            owners[off] = indices[tree.query(np.nan_to_num(points[off]), eps=0.05)[1]]
        return owners.clip(0)

    def _each(
        self,
        method: Callable[[FragmentMap, Coordinates], Coordinates],
        given: ArrayLike,
        side: Side,
    ) -> Coordinates:
        points = np.asarray(given, float)
        owners, result = self._owners(points, side), np.empty_like(points)
        for index in np.unique(owners).tolist():
            result[owners == index] = method(self.fragments[index], points[owners == index])
        return result

    def _off_fragments(self, points: Coordinates) -> Coordinates:
        """For each of (n, 2) points of the fixed slide, a place nearby that nothing covers."""
        step = 2 * max(fragment.step_px for fragment in self.fragments)
        edges = np.concatenate([fragment.edges["fixed"] for fragment in self.fragments])
        around = edges[:, None] + step * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
        free = around[~self.covers(around)]
        return np.asarray(free[KDTree(free).query(points)[1]]) if len(free) else points


def write_transform(transform: Transform, path: Location) -> None:
    facts = {
        side: dict(zip(_FRAME_KEYS, astuple(getattr(transform, side)), strict=True))
        for side in ("fixed", "moving")
    }
    steps = [fragment.step_px for fragment in transform.fragments]
    header = {
        "format_version": str(FORMAT_VERSION),
        "transform": json.dumps(facts | {"step_px": steps}),
    }
    arrays = {
        _key(name, index): np.ascontiguousarray(getattr(fragment, name))
        for index, fragment in enumerate(transform.fragments)
        for name in _ARRAYS
    }
    replace_bytes(path, safetensors.numpy.save(arrays, header))


def _key(name: str, index: int) -> str:
    return f"{name}.{index}" if index else name


def read_transform(path: Location) -> Transform:
    with _explained(path):
        facts, arrays = _facts(path), safetensors.numpy.load(path.read_bytes())
        fragments = tuple(
            FragmentMap(step_px=step, **{name: arrays[_key(name, index)] for name in _ARRAYS})
            for index, step in enumerate(np.atleast_1d(facts["step_px"]).tolist())
        )
        return Transform(*_frames(facts), fragments)


def read_frames(path: Location) -> tuple[Frame, Frame]:
    """The fixed and the moving slide of a transform, from its header alone."""
    with _explained(path):
        return _frames(_facts(path))


def _facts(path: Location) -> Any:
    header = read_metadata(path)
    if int(header["format_version"]) > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
    return json.loads(header["transform"])


def _frames(facts: Any) -> tuple[Frame, Frame]:
    fixed, moving = ([facts[side][key] for key in _FRAME_KEYS] for side in ("fixed", "moving"))
    return Frame(*fixed), Frame(*moving)


@contextmanager
def _explained(path: Location) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise UsageError(
            f"{path} is not a transform, or is damaged; run `ki67dask register` again."
        ) from error
