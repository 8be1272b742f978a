"""Reading a file of outlines or points, from any program that we know, as GeoJSON features."""

import gzip
import hashlib
import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from ki67dask.errors import UsageError
from ki67dask.slides.annotation_xml import READERS
from ki67dask.slides.features import MALFORMED, Feature
from ki67dask.storage.locations import Location
from ki67dask.storage.text import decode_text

# An outline traced by a pixel classifier has some 100,000 vertices.
MAX_VERTICES = 2_000_000
MAX_BYTES = 200 * 10**6
QUPATH = "QuPath"
# The header that QuPath's points tool writes (`PointIO`).
POINTS_HEADER = re.compile(r"x\ty(\t(c|z|t|class|name|color))*\t?\r?\n")


@dataclass(frozen=True)
class Annotations:
    features: list[Feature]  # in the coordinates of `program`; each may hold others
    sha256: str  # of the file
    program: str = QUPATH


def read_annotations(path: Location) -> Annotations:
    """Its content says what kind of file it is. It may be compressed, as QuPath does."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}); check the path.") from error
    return parse_annotations(content, path)


def parse_annotations(content: bytes, path: Location) -> Annotations:
    """`path` names the content in errors."""
    sha256, unpacked = hashlib.sha256(content).hexdigest(), _unpacked(content, path)
    if len(unpacked) > MAX_BYTES:
        raise _too_large(path)
    text = decode_text(unpacked).lstrip()
    # Each vertex opens a bracket, a tag or a line, so they are counted before anything is built.
    is_xml, is_points = text.startswith("<"), POINTS_HEADER.match(text)
    if text.count("<" if is_xml else "\n" if is_points else "[") > MAX_VERTICES:
        raise _too_large(path)
    if is_xml:
        return _from_xml(text, sha256, path)
    if is_points:
        return Annotations(_from_points(text, path), sha256)
    try:
        return Annotations(_features_in(json.loads(text)), sha256)
    except MALFORMED as error:
        raise not_geojson(path) from error


def _unpacked(content: bytes, path: Location) -> bytes:
    """No more than one byte past the limit is unpacked."""
    try:
        if content.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        if not content.startswith(b"PK"):
            return content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # macOS adds a hidden file for each.
            names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|$)", name)]
            if len(names) != 1:
                raise UsageError(f"{path} holds {len(names)} files; unpack it, and give one.")
            if archive.getinfo(names[0]).compress_type > zipfile.ZIP_DEFLATED:
                raise zipfile.BadZipFile("the other methods cannot be stopped at the limit")
            with archive.open(names[0]) as file:
                return file.read(MAX_BYTES + 1)
    except (OSError, EOFError, RuntimeError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} cannot be unpacked; export it again, uncompressed.") from error


def _features_in(document: Any) -> list[Feature]:
    """From a list, a collection, a whole hierarchy, one feature or one geometry."""
    if isinstance(document, list):
        return [feature for item in document for feature in _features_in(item)]
    if "features" in document or "root" in document:
        return _features_in(document.get("features", document.get("root")))
    if "geometry" in document or document["type"] == "Feature":
        return [{"geometry": None} | document]
    return [{"geometry": document}]


def _from_points(text: str, path: Location) -> list[Feature]:
    header, *lines = (line.split("\t") for line in text.splitlines())
    sets: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for number, line in enumerate(lines, 2):
        if any(line):
            cells = dict(zip(header, line, strict=False))
            try:
                point = float(cells["x"]), float(cells["y"])
            except (ValueError, KeyError) as error:
                raise UsageError(f"{path} has no x and y in row {number}; correct it.") from error
            sets.setdefault((cells.get("class", ""), cells.get("name", "")), []).append(point)
    return [
        {
            "geometry": {"type": "MultiPoint", "coordinates": points},
            "properties": {"classification": {"name": class_name}, "name": name},
        }
        for (class_name, name), points in sets.items()
    ]


def _from_xml(text: str, sha256: str, path: Location) -> Annotations:
    try:
        if "<!ENTITY" in text:  # These can expand a small file without bound.
            raise ValueError("it defines entities")
        root = ElementTree.fromstring(text)
        if root.tag not in READERS:
            raise ValueError(f"it starts with <{root.tag}>")
        program, read = READERS[root.tag]
        return Annotations(list(read(root)), sha256, program)
    except (*MALFORMED, ElementTree.ParseError) as error:
        raise UsageError(
            f"{path} is not valid XML of ASAP, ImageScope, NDP.view or Cell Counter ({error}); "
            "save it again, or give GeoJSON."
        ) from error


def not_geojson(path: Location) -> UsageError:
    return UsageError(
        f"{path} is not valid GeoJSON; in QuPath, use File > Export objects as GeoJSON."
    )


def _too_large(path: Location) -> UsageError:
    return UsageError(
        f"{path} is past the limit of {MAX_VERTICES:,} vertices or XML tags and "
        f"{MAX_BYTES // 10**6} MB; export the annotations alone, without detections, or simplify "
        "them."
    )
