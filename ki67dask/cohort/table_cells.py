"""The cells of a manifest or a table of pairs that give a file, a pixel size or a section."""

import re
import unicodedata
from pathlib import Path

from ki67dask.slides.pixel_size import check_not_magnification
from ki67dask.storage import tables
from ki67dask.storage.locations import Location, beside

_OTHER_UNIT = r"(?<![a-z])[nmc]m(?![a-z])|nano|milli|dpi|ppi|(px|pixels?)[ _]*(/|per)"


def given_mpp(row: tables.Row, column: str) -> float | None:
    if not row.given(column):
        return None
    title = row.titles.get(column, column)
    if re.search(_OTHER_UNIT, title, re.IGNORECASE):
        raise ValueError(
            f"the column {title!r} is not in µm per pixel; convert it, and name it {column}"
        )
    size = row.decimal(column, unit="[µμu]m(/px|/pixel)?|microns?")
    return check_not_magnification(size, given_as=column)


def exists(path: Location) -> bool:
    """For a path that a user typed."""
    try:
        return path.exists()
    except OSError:  # too long a name, or in a folder that may not be read
        return False


def named_beside(manifest: Location, text: str) -> Location:
    """A path relative to the manifest, which may have been typed on Windows or a Mac."""
    text = text.strip('"')
    forms = [
        text,
        *(unicodedata.normalize(form, text.replace("\\", "/")) for form in ("NFC", "NFD")),
        text.replace("\xa0", " "),
    ]
    paths = [
        Path.home() / f[2:] if f.startswith("~/") else beside(manifest.parent, f) for f in forms
    ]
    return next(filter(exists, paths), paths[0])


def given_section(row: tables.Row, column: str) -> int | None:
    if not row.given(column):
        return None
    if not re.fullmatch(r"0*[1-9]\d{0,3}([.,]0)?", row.text(column)):
        raise ValueError(f"{column} {row.text(column)!r} is not a whole number from 1")
    return int(row.decimal(column))


def given_file(table: Location, row: tables.Row, column: str) -> Location | None:
    return required_file(table, row, column) if row.given(column) else None


def required_file(table: Location, row: tables.Row, column: str) -> Location:
    if not row.text(column):
        raise ValueError(f"{column} is empty")
    if not exists(path := named_beside(table, row.text(column))):
        raise ValueError(f"there is no file at {path}")
    return path
