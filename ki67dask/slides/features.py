"""What one GeoJSON feature is, as QuPath has written them since version 0.2."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

Feature = dict[str, Any]
MALFORMED = (
    *(ValueError, LookupError, AttributeError, TypeError, RecursionError),
    shapely.errors.ShapelyError,
)
CLASS_PREFIX = "ki67dask"  # starts the class of each annotation that ki67dask writes
CHILDREN = ("childObjects", "children")
# The names that QuPath's `PathObjectTypeAdapter` reads. It takes any other for an annotation.
_KINDS = {
    **dict.fromkeys(["cell", "PathCellObject", "detection", "PathDetectionObject"], "cell"),
    **dict.fromkeys(["tile", "PathTileObject"], "tile"),
    **dict.fromkeys(["tmaCore", "tma_core", "TMACoreObject"], "core"),
    **dict.fromkeys(["root", "PathRootObject"], "root"),
}


def new_feature(drawn: shapely.Geometry, class_name: str, name: str = "") -> Feature:
    properties = {"objectType": "annotation", "name": name} if name else {}
    classification = {"classification": {"name": class_name}} if class_name else {}
    geometry = shapely.geometry.mapping(drawn)
    return {"type": "Feature", "geometry": geometry, "properties": properties | classification}


def properties_of(feature: Feature) -> dict[str, Any]:
    return feature.get("properties") or {}


def kind_of(feature: Feature) -> str:
    """One of annotation, cell (or other detection), tile, core and root."""
    own = properties_of(feature)
    stated = own.get("objectType") or own.get("object_type") or own.get("type") or feature.get("id")
    return _KINDS.get(str(stated), "annotation")


def class_of(feature: Feature) -> str:
    classification = properties_of(feature).get("classification") or {}
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names") or ""
    return ": ".join(classification) if isinstance(classification, list) else str(classification)


def name_of(feature: Feature) -> str:
    return str(properties_of(feature).get("name") or "").strip()


def is_ignored_class(name: str) -> bool:
    """QuPath ignores a class that ends in `*`. `Region*` is its class for an area to work in."""
    parts = [part.strip() for part in name.lower().split(":") if part.strip() != "region*"]
    return any(re.match(r"ignore|exclu(de|sion)|.*\*$", part) for part in parts)


def is_ignored(feature: Feature) -> bool:
    return is_ignored_class(class_of(feature)) or properties_of(feature).get("isMissing") is True


def is_result(feature: Feature) -> bool:
    return class_of(feature).startswith(f"{CLASS_PREFIX} ")


def with_children(features: Sequence[Feature]) -> Iterator[Feature]:
    for feature in features:
        yield feature
        for key in CHILDREN:
            if isinstance(children := properties_of(feature).get(key), list):
                yield from with_children(children)


def each_shape(features: Sequence[Feature]) -> Iterator[Feature]:
    """Those with a geometry, at any depth, once: a child may be listed beside its parent too."""
    seen = set()
    for feature in with_children(features):
        if not feature.get("geometry"):
            continue
        if len(uuid := str(feature.get("id"))) == 36:
            if (key := (uuid, hash(str(feature["geometry"])))) in seen:
                continue
            seen.add(key)
        yield feature


def valid_shape(geometry: dict[str, Any]) -> shapely.Geometry:
    if geometry["type"] in ("Polygon", "MultiPolygon"):
        geometry = _without_slips(geometry)
    drawn = shape(geometry)
    if not np.isfinite(shapely.get_coordinates(drawn)).all():
        raise ValueError("a coordinate is NaN or infinite")
    # Hand-drawn outlines touch and cross themselves.
    return shapely.make_valid(drawn, method="structure", keep_collapsed=False)


def _without_slips(geometry: dict[str, Any]) -> dict[str, Any]:
    """A stray click leaves a ring of one or two points, which encloses nothing."""

    def real(ring: Sequence[Any]) -> bool:
        return len(ring) > 2 or np.ndim(ring) != 2  # A ring of any other shape is an error later.

    single = geometry["type"] == "Polygon"
    polygons = [geometry["coordinates"]] if single else geometry["coordinates"]
    kept = [list(filter(real, rings)) for rings in polygons if rings and real(rings[0])]
    return {**geometry, "coordinates": kept[0] if single and kept else kept}
