"""Carry GeoJSON objects, as QuPath exports them, from one slide of a pair to the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import mapping

from ki67dask.errors import UsageError
from ki67dask.registration.pieces import repaired
from ki67dask.registration.placement import (
    DirectedTransform,
    Shapes,
    check_placement,
    locate_shapes,
)
from ki67dask.slides.annotation_files import MAX_VERTICES, not_geojson
from ki67dask.slides.features import (
    CHILDREN,
    MALFORMED,
    Feature,
    is_ignored,
    kind_of,
    valid_shape,
    with_children,
)
from ki67dask.storage.locations import Location

_PRECISION_PX = 0.01  # as QuPath writes
_UNCUT_EDGES = 12


@dataclass(frozen=True)
class Carried:
    """A summary of what was carried. Each separate point, line or polygon is one shape."""

    shapes: int  # written
    confident: float  # the share of them, inside the registered section, in confident tissue
    off_section: int  # shapes wholly off it: left out of GeoJSON, and kept in a table
    trimmed: int = 0  # outlines that reached on to unregistered tissue, and were cut back


def carry_geojson(
    top: list[Feature], path: Location, directed: DirectedTransform, tag: dict[str, str]
) -> tuple[Feature, Carried]:
    """The objects from `path` as a FeatureCollection on the other slide, which `tag` names."""
    try:
        features = [feature for feature in with_children(top) if feature.get("geometry")]
        parts, owners = _parts([valid_shape(feature["geometry"]) for feature in features])
        cells = [feature for feature in features if feature.get("nucleusGeometry")]
        nuclei = np.array([valid_shape(cell["nucleusGeometry"]) for cell in cells], object)
        ignored = np.array([is_ignored(feature) for feature in features], bool)[owners]
        detected = np.array([kind_of(one) in ("cell", "tile") for one in features], bool)[owners]
    except MALFORMED as error:
        raise not_geojson(path) from error
    if not len(parts):
        raise UsageError(f"{path} has no shape to carry; export the annotations again.")
    every = np.concatenate([parts, nuclei])
    if shapely.length(every).sum() / directed.edge_px > MAX_VERTICES:
        raise _too_many_vertices(path)

    # Accept or refuse the file by the shapes that would define the scored region.
    areas = (shapely.area(parts) > 0) & ~ignored & ~detected
    checked = next(some for some in (areas, ~ignored, np.ones_like(areas)) if some.any())
    placement = locate_shapes(parts, directed)
    check_placement(path, parts, placement, checked, directed)

    kept = placement.touches
    moved = _moved(parts[kept], directed)
    # An outline around two sections must not include the other slide's control.
    others = directed.other_sections(directed.to)
    trimmed = shapely.intersects(others, moved) & areas[kept]
    moved[trimmed] = shapely.difference(moved[trimmed], others)
    trimmed |= (
        shapely.intersects(directed.other_sections(directed.start), parts[kept]) & areas[kept]
    )
    pieces: dict[int, list[shapely.Geometry]] = {}
    for owner, shape in zip(owners[kept].tolist(), moved, strict=True):
        pieces.setdefault(id(features[owner]), []).append(shape)
    geometries = {key: _joined(own) for key, own in pieces.items()}
    if shapely.get_num_coordinates(list(geometries.values())).sum() > MAX_VERTICES:
        raise _too_many_vertices(path)
    for cell, nucleus in zip(cells, _moved(nuclei, directed), strict=True):
        cell["nucleusGeometry"] = mapping(_joined([nucleus]))
    for feature in features:
        own = feature["properties"] = feature.get("properties") or {}
        if kind_of(feature) in ("annotation", "core"):
            own["metadata"] = (old if isinstance(old := own.get("metadata"), dict) else {}) | tag
    document = {"type": "FeatureCollection", "features": list(_rewritten(top, geometries))}
    share = placement.confident_share(checked)
    return document, Carried(int(kept.sum()), share, int((~kept).sum()), int(trimmed.sum()))


def _parts(shapes: Sequence[shapely.Geometry]) -> tuple[Shapes, NDArray[np.intp]]:
    """Single points, lines and polygons, and which of `shapes` each is from."""
    parts, owners = np.array(shapes, object), np.arange(len(shapes))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        owners = owners[index]
    real = ~shapely.is_empty(parts)
    return parts[real], owners[real]


def _moved(shapes: Shapes, directed: DirectedTransform) -> Shapes:
    """A shape over several fragments is cut, and each part goes with its own."""
    if not directed.fragments[1:]:
        return _bent(shapes, directed)
    sections = [shapely.union_all(one.section(directed.start)) for one in directed.fragments]
    tree, parts = shapely.STRtree(shapes), np.full(len(shapes), shapely.GeometryCollection())
    # A cell is too small to cut.
    small = shapely.length(shapes) < _UNCUT_EDGES * directed.edge_px
    for fragment, section in zip(directed.fragments, sections, strict=True):
        near = tree.query(section, "intersects")
        near = near[~small[near] | shapely.is_empty(parts[near])]
        own, cut = shapes[near], ~small[near]
        own[cut] = shapely.intersection(own[cut], section)
        own, later = _bent(own, fragment), ~shapely.is_empty(parts[near])
        own[later] = shapely.union(own[later], parts[near][later])
        parts[near] = own
    return parts


def _bent(shapes: Shapes, directed: DirectedTransform) -> Shapes:
    # A straight edge is a curve on the other slide.
    dense = shapely.segmentize(shapes, directed.edge_px)
    return np.asarray(repaired(shapely.transform(dense, directed.carry)))


def _joined(pieces: Sequence[shapely.Geometry]) -> shapely.Geometry:
    parts = _parts(pieces)[0]
    kinds = set(shapely.get_dimensions(parts).tolist())
    if len(kinds) != 1:
        whole = shapely.GeometryCollection(list(parts))
    else:
        many = (shapely.MultiPoint, shapely.MultiLineString, shapely.MultiPolygon)[kinds.pop()]
        whole = parts[0] if len(parts) == 1 else many(list(parts))
    if not whole.area:
        return shapely.transform(whole, lambda points: points.round(2))
    # Plain rounding could make edges cross.
    return shapely.orient_polygons(shapely.set_precision(repaired(whole), _PRECISION_PX))


def _rewritten(features: Sequence[Feature], shapes: dict[int, Any]) -> Iterator[Feature]:
    """The features with new geometries, and without the first slide's measurements.

    A geometry's other keys are dropped: with `isEllipse`, QuPath would draw an upright ellipse.
    """
    for feature in features:
        properties = dict(feature.get("properties") or {})
        properties.pop("measurements", None)
        children: list[Feature] = []
        for key in CHILDREN:
            if isinstance(properties.get(key), list):
                properties[key] = list(_rewritten(properties[key], shapes))
                children += properties[key]
        shape = shapes.get(id(feature))
        if feature.get("geometry") and (shape is None or shape.is_empty):
            yield from children
            continue
        own = {key: value for key, value in feature.items() if key != "bbox"}
        geometry = None if shape is None else mapping(shape)
        yield {"type": "Feature"} | own | {"geometry": geometry, "properties": properties}


def _too_many_vertices(path: Location) -> UsageError:
    return UsageError(
        f"To follow the deformation, the outlines in {path} would pass the limit of "
        f"{MAX_VERTICES:,} vertices; carry fewer at once, or keep them within the slide."
    )
