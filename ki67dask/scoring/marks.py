"""Marked nuclei: a table of `slide,x,y,label`, or points exported from QuPath."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import shape

from ki67dask.cell_types import ANY_TYPE, IMMUNE, NOT_TUMOUR, STROMAL, TUMOUR, Cells
from ki67dask.errors import UsageError
from ki67dask.scoring.matching import Comparison, Points
from ki67dask.slides.discovery import slide_name
from ki67dask.slides.region import class_of, not_geojson, read_features
from ki67dask.storage import tables
from ki67dask.storage.listing import files_in
from ki67dask.storage.locations import Location

_STAINS = {
    **dict.fromkeys(["positive", "pos", "+", "1+", "2+", "3+"], 1.0),
    **dict.fromkeys(["negative", "neg", "-"], 0.0),
}
# Type 0 is for marks that are not nuclei, which are left out.
_TYPES = {
    **dict.fromkeys(["tumour", "tumor"], TUMOUR),
    **dict.fromkeys(["immune", "immune cells", "immune cell", "lymphocyte"], IMMUNE),
    **dict.fromkeys(["stromal", "stroma"], STROMAL),
    "other": NOT_TUMOUR,
    "unknown": ANY_TYPE,
    **dict.fromkeys(["ignore", "ignore*", "necrosis"], 0),
}
_GEOJSON = (".geojson", ".json")
_Mark = tuple[float, float, float, int]


@dataclass(frozen=True)
class Marks:
    points: Points
    types: NDArray[np.uint8]  # the types that each may be, as sets from `cell_types`

    def where(self, chosen: NDArray[np.bool_]) -> "Marks":
        return Marks(self.points.where(chosen), self.types[chosen])

    def compared(
        self, detected: Points, cells: Cells, mpp: float | tuple[float, float]
    ) -> Comparison:
        """Compare with the detections of these `cells`. Both are in pixels of `mpp`."""
        points = self.points.scaled(mpp)
        if cells == "all":
            return Comparison(detected.scaled(mpp), points)
        optional = points.xy[self.types == ANY_TYPE]
        return Comparison(detected.scaled(mpp), points.where(self.types == TUMOUR), optional)


def read_marks(path: Location, slides: Sequence[str]) -> dict[str, Marks]:
    """The marks of each of `slides`, in its full-resolution pixels. Other slides are ignored.

    `path` is a table, one slide's GeoJSON, or a folder of GeoJSON files named after the slides.
    """
    if path.is_dir():
        files = [file for file in files_in(path) if file.suffix.lower() in _GEOJSON]
        names = {slide_name(Path(file.stem)): file for file in files} | {f.stem: f for f in files}
        found = {name: _geojson_marks(names[name]) for name in slides if name in names}
    elif path.suffix.lower() in _GEOJSON:
        if len(slides) > 1:
            raise UsageError(
                f"{path} holds one slide's marks, but there are {len(slides)} slides; give a "
                "folder with a <slide>.geojson for each."
            )
        found = {slides[0]: _geojson_marks(path)}
    else:
        found = _table_marks(path, set(slides))
    if unmarked := [name for name in slides if not found.get(name)]:
        raise UsageError(
            f"{path} has no mark for {', '.join(unmarked[:5])}; use the manifest's slide names, "
            "and give a field with no tumour nuclei one mark labelled other."
        )
    return {name: _to_marks(found[name]) for name in slides}


def _to_marks(marks: list[_Mark]) -> Marks:
    kept = np.array([mark for mark in marks if mark[3]], float).reshape(-1, 4)
    return Marks(Points(kept[:, :2], kept[:, 2]), kept[:, 3].astype(np.uint8))


def _label(text: str) -> tuple[float, int]:
    """Its stain, and its types. QuPath writes classes within classes as `Tumor: Positive`."""
    parts = {re.sub(r"^ki-?67[ _]*", "", part.strip()) for part in text.lower().split(":")}
    stains = {_STAINS[part] for part in parts if part in _STAINS}
    types = {_TYPES[part] for part in parts if part in _TYPES}
    if 0 in types:
        return math.nan, 0
    if len(types) > 1:  # such as `Tumor: Immune cells`
        types = {min(types - {TUMOUR, ANY_TYPE}, default=TUMOUR)}
    unknown = parts - _STAINS.keys() - _TYPES.keys()
    if len(stains) > 1 or (unknown and types <= {TUMOUR, ANY_TYPE}):
        raise ValueError(
            f"label {text!r} is not positive, negative, tumour, immune, stromal, other or unknown"
        )
    return max(stains, default=math.nan), max(types, default=TUMOUR)


def _table_marks(path: Location, slides: set[str]) -> dict[str, list[_Mark]]:
    marks: dict[str, list[_Mark]] = {}
    problems = []
    by_folded_name = {unicodedata.normalize("NFC", name).casefold(): name for name in slides}
    rows = tables.read_table(path, ["slide", "x", "y", "label"], ["cell_type"], pixels=("x", "y"))
    decimal = tables.decimal_marks(row.text(axis) for row in rows for axis in "xy")
    for row in rows:
        name = row.name("slide")
        if name not in slides and len(by_folded_name) == len(slides):
            name = by_folded_name.get(slide_name(Path(name)).casefold(), name)
        try:
            if not name:
                raise ValueError("the slide is empty")
            x, y = (row.decimal(axis, unit="px", marks=decimal) for axis in "xy")
            words = [word for word in (row.text("label"), row.text("cell_type")) if word]
            for word in words:  # Checked alone, or a misspelt stain would be read as a subclass.
                _label(word)
            marks.setdefault(name, []).append((x, y, *_label(":".join(words))))
        except ValueError as error:
            problems.append((row.number, str(error)))
    tables.refuse_rows(path, problems)
    return marks


def _geojson_marks(path: Location) -> list[_Mark]:
    """Points, and the centres of detections. Outlines of regions are ignored."""
    marks: list[_Mark] = []
    for feature in read_features(path)[0]:
        try:
            geometry = shape(feature.get("nucleusGeometry") or feature["geometry"])
            kind, name = (feature.get("properties") or {}).get("objectType"), class_of(feature)
        except (ValueError, KeyError, AttributeError, TypeError, shapely.errors.ShapelyError):
            raise not_geojson(path) from None
        if kind in ("detection", "cell") and geometry.area:
            geometry = geometry.centroid
        if geometry.geom_type in ("Point", "MultiPoint"):
            try:
                label = _label(name)
            except ValueError as error:
                raise UsageError(f"{path}: {error}; class each set of points in QuPath.") from None
            marks += [(x, y, *label) for x, y in shapely.get_coordinates(geometry).tolist()]
    return marks
