"""A slide's region as shapes that a reviewer can add to, reshape and delete."""

import hashlib
from collections.abc import Sequence

import shapely

from ki67dask.analysis.edits import Shape, ShapesEdit
from ki67dask.slides.region import EVERYWHERE, Region

DRAWN = "drawn in the viewer"
_NOTHING = shapely.Polygon()
_MOST_PARTS = 20  # An outline of more, as a classifier traces, stays one shape.


def shapes_of(region: Region | None) -> dict[str, Shape]:
    """By ids that depend on their outlines alone, so another run's region has other ids."""
    if not region:
        return {}
    area = region.area if region.classes else EVERYWHERE.difference(region.area)
    parts = [part for part in shapely.get_parts(area) if part.area]
    return {
        hashlib.sha256(part.wkb).hexdigest()[:12]: Shape(
            include=bool(region.classes),
            area=part,
            name=next((name[:500] for name, own in region.named if own.covers(part)), ""),
        )
        for part in (parts if len(parts) <= _MOST_PARTS else [area])
    }


def edited_shapes(given: Region | None, edits: Sequence[ShapesEdit]) -> dict[str, Shape]:
    shapes: dict[str, Shape | None] = {**shapes_of(given)}
    for edit in edits:
        shapes |= edit.shapes
    return {key: shape for key, shape in shapes.items() if shape}


def edited_region(given: Region | None, edits: Sequence[ShapesEdit]) -> Region | None:
    """All that is included, or with no such shape the whole slide, less all that is excluded."""
    if not edits:
        return given
    shapes, before = edited_shapes(given, edits), shapes_of(given)
    if not shapes or shapes == before:
        return given if shapes else None
    included = {key: shape for key, shape in shapes.items() if shape.include}
    holes = shapely.union_all([shape.area for shape in shapes.values() if not shape.include])
    area = shapely.union_all([one.area for one in included.values()]) if included else EVERYWHERE
    area = area.difference(holes)
    drawn = [shape for key, shape in included.items() if shape != before.get(key)]
    kept = given if given and included.keys() & before.keys() else Region(area, "", ())
    named = {name: own.intersection(area) for name, own in kept.named}
    for shape in (shape for shape in drawn if shape.name):
        named[shape.name] = shape.area.difference(holes).union(named.get(shape.name, _NOTHING))
    apart = tuple((name, own.difference(area).difference(holes)) for name, own in kept.apart)
    classes = (*kept.classes, DRAWN) if drawn else kept.classes
    return Region(area, given.sha256 if given else "", classes, tuple(named.items()), apart)
