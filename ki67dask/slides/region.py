"""A region of interest, from GeoJSON as QuPath exports it, in full-resolution pixels."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import shape

from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.storage.locations import Location

# An outline traced by a pixel classifier has some 100,000 vertices.
MAX_VERTICES = 2_000_000
MAX_BYTES = 200 * 10**6
MALFORMED = (ValueError, LookupError, AttributeError, TypeError, shapely.errors.ShapelyError)
CLASS_PREFIX = "ki67dask"  # starts the class of each annotation that ki67dask writes
_EVERYWHERE = shapely.box(-1e8, -1e8, 1e8, 1e8)


@dataclass(frozen=True)
class Region:
    area: shapely.Geometry
    sha256: str
    classes: tuple[str, ...]  # of the annotations that it includes
    # Those annotations' areas by name, or else by class, minus the ignored areas.
    named: tuple[tuple[str, shapely.Geometry], ...] = ()

    def in_pixels_of(self, scale: tuple[float, float]) -> Region:
        """For an image whose pixels are (x, y) `scale` times as large; without `named`."""
        area = shapely.transform(self.area, lambda points: points / scale)
        return replace(self, area=area, named=())

    def holds(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.bool_]:
        shapely.prepare(self.area)
        return np.asarray(shapely.intersects_xy(self.area, x, y))

    def touches(self, box: Box) -> bool:
        shapely.prepare(self.area)
        return bool(self.area.intersects(shapely.box(box.x0, box.y0, box.x1, box.y1)))

    def pixels(self, box: Box) -> NDArray[np.bool_]:
        """Whether the centre of each pixel of `box` is in the region."""
        if not self.touches(box):
            return np.zeros(box.shape, bool)
        if self.area.covers(shapely.box(box.x0, box.y0, box.x1, box.y1)):
            return np.ones(box.shape, bool)
        if max(box.shape) <= 32:
            y, x = np.mgrid[box.slices] + 0.5
            return self.holds(x, y)
        inside = np.empty(box.shape, bool)
        for part in box.tiles(max(box.shape) // 4):
            inside[part.within(box)] = self.pixels(part)
        return inside


def read_features(path: Location) -> tuple[list[dict[str, Any]], str]:
    """The features of a GeoJSON file in any of QuPath's layouts, and the file's hash."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}); check the path.") from error
    # Each vertex opens a bracket, so they can be counted before anything is built.
    if content.count(b"[") > MAX_VERTICES:
        raise _too_large(path)
    try:
        document = json.loads(content)
        items = document if isinstance(document, list) else document.get("features", [document])
        features = [item if "geometry" in item else {"geometry": item} for item in items]
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise not_geojson(path) from error
    return features, hashlib.sha256(content).hexdigest()


def class_of(feature: dict[str, Any]) -> str:
    classification = (feature.get("properties") or {}).get("classification") or {}
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names") or ""
    return ": ".join(classification) if isinstance(classification, list) else str(classification)


def is_ignored(feature: dict[str, Any]) -> bool:
    return any(part.strip().startswith("ignore") for part in class_of(feature).lower().split(":"))


def is_detection(feature: dict[str, Any]) -> bool:
    return (feature.get("properties") or {}).get("objectType") in ("detection", "cell", "tile")


def valid_shape(geometry: dict[str, Any]) -> shapely.Geometry:
    drawn = shape(geometry)
    if not np.isfinite(shapely.get_coordinates(drawn)).all():
        raise ValueError("a coordinate is NaN or infinite")
    # Hand-drawn outlines touch and cross themselves.
    return shapely.make_valid(drawn, method="structure", keep_collapsed=False)


def read_region(path: Location) -> Region:
    """The annotations' areas minus those classed `Ignore*`. With only those, everything else."""
    return region_of(*read_features(path), path)


def region_of(features: list[dict[str, Any]], sha256: str, path: Location) -> Region:
    """As `read_region`, for features that are parsed already. `path` names them in errors."""
    kept, ignored, classes = [], [], set()
    named: dict[str, list[shapely.Geometry]] = {}
    try:
        for feature in features:
            if is_detection(feature) or not feature["geometry"]:
                continue
            if class_of(feature).startswith(f"{CLASS_PREFIX} "):
                raise UsageError(
                    f"{path} holds results of ki67dask (classed '{class_of(feature)}'), which are "
                    "not a region to count in. In QuPath, give those that you want counted "
                    "another class, such as Tumor, delete the rest, and export it again."
                )
            areas = [
                part for part in shapely.get_parts(valid_shape(feature["geometry"])) if part.area
            ]
            if is_ignored(feature):
                ignored += areas
            elif areas:
                kept += areas
                classes.add(class_of(feature) or "unclassified")
                name = str((feature.get("properties") or {}).get("name") or "").strip()
                if name := name or class_of(feature):
                    named.setdefault(name, []).extend(areas)
    except MALFORMED as error:
        raise not_geojson(path) from error
    if not kept and not ignored:
        raise UsageError(
            f"{path} has no annotation that encloses an area; draw the region in QuPath with "
            "the polygon, brush or rectangle tool, and export it again."
        )
    area = shapely.union_all(kept) if kept else _EVERYWHERE
    parts = {name: shapely.union_all(areas) for name, areas in named.items()}
    if ignored:
        holes = shapely.union_all(ignored)
        area = area.difference(holes)
        parts = {name: part.difference(holes) for name, part in parts.items()}
    return Region(area, sha256, tuple(sorted(classes)), tuple(parts.items()))


def not_geojson(path: Location) -> UsageError:
    return UsageError(
        f"{path} is not valid GeoJSON; in QuPath, use File > Export objects as GeoJSON, "
        "without compression."
    )


def _too_large(path: Location) -> UsageError:
    return UsageError(
        f"{path} is past the limit of {MAX_VERTICES:,} vertices and {MAX_BYTES // 10**6} MB; "
        "export the annotations alone, without detections, or simplify them."
    )
