"""Marked nuclei: a table of `slide,x,y,label`, or points from QuPath or Cell Counter."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.cell_types import ANY_TYPE, IMMUNE, NOT_TUMOUR, STROMAL, TUMOUR, Cells
from ki67dask.errors import UsageError
from ki67dask.scoring.marked_region import marked_region
from ki67dask.scoring.matching import Comparison, Points
from ki67dask.slides import features
from ki67dask.slides.annotation_files import POINTS_HEADER, QUPATH, not_geojson, read_annotations
from ki67dask.slides.annotation_xml import CELL_COUNTER
from ki67dask.slides.discovery import slide_name
from ki67dask.slides.region import Region
from ki67dask.storage import tables
from ki67dask.storage.listing import files_in, first_bytes
from ki67dask.storage.locations import Location
from ki67dask.storage.text import decode_text

_STAINS = {
    **dict.fromkeys(["positive", "pos", "+", "1+", "2+", "3+"], 1.0),
    **dict.fromkeys(["negative", "neg", "-"], 0.0),
}
# Type 0 is for marks that are not nuclei, which are left out.
_TYPES = {
    **dict.fromkeys(["tumour", "tumor"], TUMOUR),
    **dict.fromkeys(["immune", "immune cells", "immune cell", "lymphocyte"], IMMUNE),
    **dict.fromkeys(["stromal", "stroma"], STROMAL),
    **dict.fromkeys(["other", "normal", "normal epithelium"], NOT_TUMOUR),
    "unknown": ANY_TYPE,
    **dict.fromkeys(["ignore", "necrosis"], 0),
}
_GEOJSON = (".geojson", ".json")
_Mark = tuple[float, float, float, int]


@dataclass(frozen=True)
class Marks:
    points: Points
    types: NDArray[np.uint8]  # the types that each may be, as sets from `cell_types`
    region: Region | None = None  # what the marks' own file outlines

    def where(self, chosen: NDArray[np.bool_]) -> "Marks":
        return Marks(self.points.where(chosen), self.types[chosen], self.region)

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

    `path` is a table, one slide's file of points, or a folder of those, named after the slides.
    """
    found: Mapping[str, Marks | None]
    if path.is_dir():
        found = {name: _drawn_marks(file) for name, file in _files_of(path, slides).items()}
    elif _is_drawn(path):
        if len(slides) > 1:
            raise UsageError(
                f"{path} holds one slide's marks, but there are {len(slides)} slides; give a "
                f"folder with a <slide>{path.suffix} for each."
            )
        found = {slides[0]: _drawn_marks(path)}
    else:
        found = {name: _to_marks(own) for name, own in _table_marks(path, set(slides)).items()}
    if unmarked := [name for name in slides if not found.get(name)]:
        raise UsageError(
            f"{path} has no mark for {', '.join(unmarked[:5])}; use the manifest's slide names, "
            "and give a field with no tumour nuclei one mark labelled other."
        )
    return {name: marks for name in slides if (marks := found[name])}


def _is_drawn(file: Location) -> bool:
    if file.suffix.lower() in (".tsv", ".txt") and file.is_file():
        return bool(POINTS_HEADER.match(decode_text(first_bytes(file, 200))))
    return file.suffix.lower() in (*_GEOJSON, ".gz", ".zip", ".xml")


def _files_of(folder: Location, slides: Sequence[str]) -> dict[str, Location]:
    """GeoJSON comes first, since other programs leave their own files beside a slide."""
    files: dict[str, list[Location]] = {}
    for file in filter(_is_drawn, files_in(folder)):
        stem = re.sub(r"(\.(geo)?json)?\.\w+$", "", file.name, flags=re.IGNORECASE)
        # Those programs suggest these names.
        bare = slide_name(Path(stem.removeprefix("CellCounter_").removesuffix("-points")))
        files.setdefault(stem if stem in slides else bare, []).append(file)
    chosen = {}
    for name in filter(files.__contains__, slides):
        own = [file for file in files[name] if file.suffix.lower() in _GEOJSON] or files[name]
        if len(own) > 1:
            raise UsageError(f"{own[0]} and {own[1]} are both for {name}; keep one in the folder.")
        chosen[name] = own[0]
    return chosen


def _to_marks(marks: list[_Mark]) -> Marks:
    kept = np.array([mark for mark in marks if mark[3]], float).reshape(-1, 4)
    return Marks(Points(kept[:, :2], kept[:, 2]), kept[:, 3].astype(np.uint8))


def _words(text: str) -> set[str]:
    return {re.sub(r"^ki-?67[ _]*", "", part.strip()) for part in text.lower().split(":")}


def _label(text: str) -> tuple[float, int]:
    """Its stain, and its types. QuPath writes classes within classes as `Tumor: Positive`."""
    parts = _words(text)
    stains = {_STAINS[part] for part in parts if part in _STAINS}
    types = {_TYPES[part] for part in parts if part in _TYPES}
    if 0 in types or features.is_ignored_class(text):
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


def _drawn_marks(path: Location) -> Marks | None:
    """Points, and the centres of detections, with the outlines that they lie in."""
    annotations = read_annotations(path)
    if annotations.program not in (QUPATH, CELL_COUNTER):
        raise UsageError(
            f"{path} is from {annotations.program}, whose points are not read as marks; give a "
            "table of slide,x,y,label."
        )
    found: list[_Mark] = []
    try:
        for feature in features.each_shape(annotations.features):
            geometry = features.valid_shape(feature.get("nucleusGeometry") or feature["geometry"])
            if features.kind_of(feature) == "cell" and geometry.area:
                geometry = geometry.centroid
            if geometry.geom_type in ("Point", "MultiPoint") and not geometry.is_empty:
                label = _label_of(feature, path, annotations.program)
                found += [(x, y, *label) for x, y in shapely.get_coordinates(geometry).tolist()]
    except features.MALFORMED as error:
        raise not_geojson(path) from error
    if not found:
        return None
    marks = _to_marks(found)
    return replace(marks, region=marked_region(annotations, np.array(found)[:, :2], path))


def _label_of(feature: features.Feature, path: Location, program: str) -> tuple[float, int]:
    """From its class. Its name stands in for a missing class, or gives the stain."""
    text, name = features.class_of(feature), features.name_of(feature)
    try:
        label = _label(text or name)
        named_stain = _words(name) <= _STAINS.keys()
        return _label(f"{text}:{name}") if text and named_stain and math.isnan(label[0]) else label
    except ValueError as error:
        remedy = "class each set of points" if program == QUPATH else "rename each counter"
        raise UsageError(f"{path}: {error}; {remedy} in {program}.") from None
