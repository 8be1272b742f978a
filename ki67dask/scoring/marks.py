"""Marked nuclei: a table of `slide,x,y,label`, or points exported from QuPath."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry import shape

from ki67dask import tables
from ki67dask.errors import UsageError
from ki67dask.listing import files_in
from ki67dask.locations import Location
from ki67dask.scoring.matching import Points
from ki67dask.slides.discovery import slide_name
from ki67dask.slides.region import class_of, not_geojson, read_features

# None is a mark that is left out: a nucleus that is not tumour.
_LABELS: dict[str, bool | None] = {
    **dict.fromkeys(["positive", "pos", "+", "1+", "2+", "3+"], True),
    **dict.fromkeys(["negative", "neg", "-"], False),
    **dict.fromkeys(["other", "ignore", "ignore*", "stroma", "immune cells", "necrosis"]),
}
_GEOJSON = (".geojson", ".json")
_Mark = tuple[float, float, bool | None]


def read_marks(path: Location, slides: Sequence[str]) -> dict[str, Points]:
    """The marks of each of `slides`, in its full-resolution pixels. Others' are passed over.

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
    return {name: _points(found[name]) for name in slides}


def _points(marks: list[_Mark]) -> Points:
    kept = np.array([mark for mark in marks if mark[2] is not None], float).reshape(-1, 3)
    return Points(kept[:, :2], kept[:, 2] > 0)


def _label(text: str) -> bool | None:
    """QuPath writes classes within classes as `Tumor: Positive`."""
    parts = [re.sub(r"^ki-?67[ _]*", "", part.strip()) for part in text.lower().split(":")]
    meanings = {_LABELS.get(part, "?") for part in parts if part not in ("tumor", "tumour")}
    if None in meanings:
        return None
    if meanings not in ({True}, {False}):
        raise ValueError(f"label {text!r} is not positive, negative or other")
    return meanings == {True}


def _table_marks(path: Location, slides: set[str]) -> dict[str, list[_Mark]]:
    marks: dict[str, list[_Mark]] = {}
    problems = []
    loosely = {unicodedata.normalize("NFC", name).casefold(): name for name in slides}
    rows = tables.read_table(path, ["slide", "x", "y", "label"], pixels=("x", "y"))
    decimal = tables.decimal_marks(row.text(axis) for row in rows for axis in "xy")
    for row in rows:
        name = row.name("slide")
        if name not in slides and len(loosely) == len(slides):
            name = loosely.get(slide_name(Path(name)).casefold(), name)
        try:
            if not name:
                raise ValueError("the slide is empty")
            x, y = (row.decimal(axis, unit="px", marks=decimal) for axis in "xy")
            marks.setdefault(name, []).append((x, y, _label(row.text("label"))))
        except ValueError as error:
            problems.append((row.number, str(error)))
    tables.refuse_rows(path, problems)
    return marks


def _geojson_marks(path: Location) -> list[_Mark]:
    """Points, and the centres of detections. Outlines of regions are no marks."""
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
            marks += [(x, y, label) for x, y in shapely.get_coordinates(geometry).tolist()]
    return marks
