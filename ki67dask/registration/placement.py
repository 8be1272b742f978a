"""Where shapes lie relative to the registered section. A transform is valid only on it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.errors import UsageError
from ki67dask.registration.pieces import Piece, repaired, traced
from ki67dask.registration.points import Side
from ki67dask.registration.splitting import remainder
from ki67dask.registration.transform import CONFIDENT, Coordinates, Frame, Transform
from ki67dask.storage.locations import Location

Shapes = NDArray[np.object_]
_SAMPLES = 128  # the most along a shape's side
_SMALLEST_PIECE = 0.05  # of the section's area; smaller pieces are ignored in checking placement


@dataclass(frozen=True, eq=False)
class DirectedTransform:
    """A transform, and the slide that it is to map on to."""

    transform: Transform
    to: Side
    sections: Mapping[Side, Sequence[Any]] = field(default_factory=dict)  # all their outlines

    @property
    def start(self) -> Side:
        return "moving" if self.to == "fixed" else "fixed"

    def frame(self, side: Side) -> Frame:
        return self.transform.fixed if side == "fixed" else self.transform.moving

    @property
    def stretches(self) -> tuple[float, float]:
        """The least and the most pixels of the first slide that go into one of the slide `to`."""
        most, least = np.linalg.svd(self.transform.affine[:, :2], compute_uv=False).tolist()
        return (least, most) if self.to == "fixed" else (1 / most, 1 / least)

    @property
    def edge_px(self) -> float:
        """On the first slide, the length of an edge short enough to stay straight when mapped."""
        step = min(fragment.step_px for fragment in self.transform.fragments)
        return step * (self.stretches[0] if self.to == "fixed" else 1)

    def carry(self, points: Coordinates) -> Coordinates:
        return self.on_fixed(points, "moving") if self.to == "fixed" else self.on("moving", points)

    def on_fixed(self, points: Coordinates, side: Side) -> Coordinates:
        """Map points of `side` to the fixed slide."""
        return points if side == "fixed" else self.transform.to_fixed(points)

    def on(self, side: Side, points: Coordinates) -> Coordinates:
        """Map points of the fixed slide to `side`."""
        return points if side == "fixed" else self.transform.to_moving(points)

    @cached_property
    def fragments(self) -> list[DirectedTransform]:
        """Each fragment's map alone, which has no jump in it."""
        alone = (replace(self.transform, fragments=(one,)) for one in self.transform.fragments)
        return [DirectedTransform(transform, self.to) for transform in alone]

    def section(self, side: Side) -> Shapes:
        """The registered fragments, to within a step of their grids."""
        areas = []
        for fragment in self.transform.fragments:
            # Doubled, so that a piece one node wide still has an area.
            mask = fragment.section.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
            area = traced(mask, fragment.origin - 0.5 * fragment.step_px, fragment.step_px / 2)
            if side == "moving":
                dense = shapely.segmentize(area, fragment.step_px)
                area = repaired(shapely.transform(dense, fragment.to_moving))
            areas.append(area)
        return np.asarray(shapely.get_parts(areas))

    def other_sections(self, side: Side) -> shapely.Geometry:
        """The tissue that is not registered, less the slivers along what is."""
        registered = [shapely.union_all(self.section(side))]
        left = [
            part.shape
            for shape in _areas(self.sections.get(side, ()))
            for part in remainder(Piece((), shape), registered, _SMALLEST_PIECE * shape.area)
        ]
        return shapely.difference(shapely.union_all(left), registered[0])


def _areas(rings: Sequence[Any]) -> Shapes:
    polygons = np.array([shapely.Polygon(ring) for ring in rings if len(ring) > 2], object)
    valid = repaired(polygons)
    return np.asarray(valid[shapely.area(valid) > 0])


@dataclass(frozen=True, eq=False)
class Placement:
    """Each array has a value for each shape."""

    size: NDArray[np.float64]  # its area; 1 for a point or line
    on_section: NDArray[np.float64]  # the share of it that is on the registered section
    confident: NDArray[np.float64]  # the share of it that is on confidently registered tissue
    touches: NDArray[np.bool_]

    def confident_share(self, chosen: NDArray[np.bool_]) -> float:
        inside = self.size[chosen] @ self.on_section[chosen]
        return float(self.size[chosen] @ self.confident[chosen] / inside) if inside else 0.0


def locate_shapes(shapes: Shapes, directed: DirectedTransform) -> Placement:
    """For single points, lines and polygons of the first slide."""
    section = shapely.union_all(directed.section(directed.start))
    shapely.prepare(section)
    area, transform = shapely.area(shapes), directed.transform
    touches = shapely.intersects(section, shapes)
    inside, share = shapes.copy(), touches.astype(float)
    straddling = touches & (area > 0) & ~shapely.covers(section, shapes)
    inside[straddling] = shapely.intersection(shapes[straddling], section)
    share[straddling] = shapely.area(inside[straddling]) / area[straddling]

    def confident_at(points: Coordinates) -> NDArray[np.bool_]:
        return transform.confidence_at(directed.on_fixed(points, directed.start)) >= CONFIDENT

    confident = confident_at(shapely.get_coordinates(shapely.point_on_surface(inside))) * share
    for index in np.flatnonzero(area * share > (4 * directed.edge_px) ** 2):
        x0, y0, x1, y1 = inside[index].bounds
        count = min(_SAMPLES, math.ceil(max(x1 - x0, y1 - y0) / directed.edge_px))
        x, y = np.meshgrid(*((np.arange(count) + 0.5) / count,) * 2)
        points = np.dstack([x0 + (x1 - x0) * x, y0 + (y1 - y0) * y]).reshape(-1, 2)
        points = points[shapely.contains_xy(inside[index], points)]
        if len(points):
            confident[index] = confident_at(points).mean() * share[index]
    return Placement(np.where(area > 0, area, 1.0), share, confident, touches)


def check_placement(
    path: Location,
    shapes: Shapes,
    placement: Placement,
    checked: NDArray[np.bool_],
    directed: DirectedTransform,
) -> None:
    """Raise `UsageError` unless the `checked` shapes lie mostly on or around the section.

    Shapes on the slide's other sections are ignored, as long as some are on the registered one.
    """
    shapes, size, share = shapes[checked], placement.size[checked], placement.on_section[checked]
    start, to = directed.start, directed.to
    if _fits(shapes, directed.frame(to)) and not _fits(shapes, directed.frame(start)):
        raise _direction_error(
            f"{path} fits the {to} slide, and runs off the {start} one", directed
        )
    placed = share >= 0.5
    placed[~placed] = _on_or_around(shapes[~placed], directed.section(start))
    elsewhere = ~placed & _on_or_around(shapes, shapely.get_parts(directed.other_sections(start)))
    if size[placed].sum() > size[~placed & ~elsewhere].sum():
        return
    if elsewhere.any() and not placed.any():
        option = "--section" if start == "fixed" else "--moving-section"
        raise UsageError(
            f"{path} lies on a section of the {start} slide that was not registered; run "
            f"`ki67dask register` with {option} N, as numbered in its report, or check --to."
        )
    raise off_section_error(path, float(size @ share / size.sum()), directed)


def _fits(shapes: Shapes, frame: Frame) -> bool:
    corners = shapely.total_bounds(shapes).reshape(2, 2) / (frame.width, frame.height)
    return bool(corners.min() > -0.1 and corners.max() < 1.1)


def _on_or_around(shapes: Shapes, pieces: Shapes) -> NDArray[np.bool_]:
    """Whether half of each shape is on one of `pieces`, or half of one of them is in it."""
    large = pieces[shapely.area(pieces) >= _SMALLEST_PIECE * shapely.area(pieces).sum()]
    shape, piece = shapely.STRtree(large).query(shapes, "intersects")
    shared = shapely.area(shapely.intersection(shapes[shape], large[piece]))
    smaller = np.minimum(shapely.area(shapes[shape]), shapely.area(large[piece]))
    return np.isin(np.arange(len(shapes)), shape[shared >= 0.5 * smaller])


def off_section_error(path: Location, share: float, directed: DirectedTransform) -> UsageError:
    where = f"the registered section of the {directed.start} slide"
    return _direction_error(f"Only {share:.0%} of what is in {path} lies on {where}", directed)


def _direction_error(fault: str, directed: DirectedTransform) -> UsageError:
    return UsageError(
        f"{fault}. If it is from the {directed.to} slide, give --to {directed.start}; otherwise "
        "check in the registration's report which section was registered."
    )
