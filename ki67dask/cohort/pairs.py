"""The table of pairs that a data set is made from, checked for all that would leak or repeat."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from ki67dask.cohort.given_mpp import share_mpp
from ki67dask.cohort.inputs import exists, given_mpp, named_beside
from ki67dask.cohort.other_columns import check_other_columns
from ki67dask.errors import Ki67Error, SlideError, UsageError
from ki67dask.scoring.patients import NOBODY
from ki67dask.slides.discovery import slide_name
from ki67dask.slides.opener import open_slide
from ki67dask.slides.pixel_size import check_not_magnification
from ki67dask.storage import tables
from ki67dask.storage.locations import Location, canonical

_OPTIONAL = ("pair", "mpp", "he_mpp", "ki67_mpp", "section", "landmarks")
Problems = list[tuple[int, str]]


@dataclass(frozen=True)
class Pair:
    name: str
    patient: str
    he: Location
    ki67: Location
    he_mpp: float | None = None
    ki67_mpp: float | None = None
    section: int | None = None
    landmarks: Location | None = None


def read_pairs(table: Location | pd.DataFrame, *, mpp: float | None = None) -> list[Pair]:
    """The pairs in the order of their names. `mpp` is for the slides that the table gives none."""
    if mpp is not None:
        check_not_magnification(mpp)
    problems: Problems = []
    pairs: dict[int, Pair] = {}
    path = tables.place_of(table)
    rows = tables.read_table(table, ["he", "ki67", "patient"], _OPTIONAL, problems=problems)
    check_other_columns(path, rows, ("mpp", "patient"))
    for row in rows:
        try:
            pairs[row.number] = _pair(row, path)
        except (Ki67Error, ValueError) as error:
            problems.append((row.number, str(error)))
    pairs = _named(_one_spelling(pairs, problems), problems)
    _check_slides(pairs, problems)
    tables.refuse_rows(path, problems)
    if not pairs:
        raise UsageError(f"{path} lists no pair; add a row for each under its header.")
    unsized = [
        file
        for pair in pairs.values()
        for file, size in ((pair.he, pair.he_mpp), (pair.ki67, pair.ki67_mpp))
        if not size
    ]
    sizes = dict(zip(unsized, share_mpp(unsized, mpp), strict=True))
    return [
        replace(one, he_mpp=one.he_mpp or sizes[one.he], ki67_mpp=one.ki67_mpp or sizes[one.ki67])
        for one in sorted(pairs.values(), key=lambda pair: pair.name.casefold())
    ]


def _pair(row: tables.Row, table: Location) -> Pair:
    if row.name("patient").casefold() in NOBODY:
        raise ValueError("the patient is missing; without it, a test could not be kept apart")
    mpp, section = given_mpp(row, "mpp"), None
    if row.given("section"):
        if not re.fullmatch(r"0*[1-9]\d{0,3}([.,]0)?", row.text("section")):
            raise ValueError(f"section {row.text('section')!r} is not a whole number from 1")
        section = int(row.decimal("section"))
    return Pair(
        row.name("pair"),
        row.name("patient"),
        _file(table, row, "he"),
        _file(table, row, "ki67"),
        given_mpp(row, "he_mpp") or mpp,
        given_mpp(row, "ki67_mpp") or mpp,
        section,
        _file(table, row, "landmarks") if row.given("landmarks") else None,
    )


def _file(table: Location, row: tables.Row, column: str) -> Location:
    if not row.text(column):
        raise ValueError(f"{column} is empty")
    if not exists(path := named_beside(table, row.text(column))):
        raise ValueError(f"there is no file at {path}")
    return path


def _one_spelling(pairs: dict[int, Pair], problems: Problems) -> dict[int, Pair]:
    """Case never parts two patients. Whether "P-01" is "P1", only the user knows."""
    spellings: dict[str, str] = {}
    alike: dict[tuple[str, ...], str] = {}
    for number, pair in sorted(pairs.items(), key=lambda item: item[1].patient):
        patient = spellings.setdefault(pair.patient.casefold(), pair.patient)
        parts = re.findall(r"[^\W\d_]+|\d+", patient.casefold())
        other = alike.setdefault(tuple(part.lstrip("0") for part in parts), patient)
        if other != patient:
            problem = f"patient {patient!r} looks like {other!r}; spell them alike, or rename one"
            problems.append((number, problem))
    return {n: replace(p, patient=spellings[p.patient.casefold()]) for n, p in pairs.items()}


def _named(pairs: dict[int, Pair], problems: Problems) -> dict[int, Pair]:
    """A pair with no name takes its patient's, and its H&E slide's too if the patient has more."""
    taken: dict[str, int] = {}
    for number, pair in pairs.items():
        if pair.name and (first := taken.setdefault(pair.name.casefold(), number)) != number:
            problems.append((number, f"the name {pair.name!r} is taken by row {first}"))
    uses, named = Counter(pair.patient for pair in pairs.values()), {}
    for number, pair in pairs.items():
        stem = pair.patient + (f"_{slide_name(pair.he)}" if uses[pair.patient] > 1 else "")
        name, copies = pair.name or stem, 1
        while taken.setdefault(name.casefold(), number) != number and not pair.name:
            copies += 1
            name = f"{stem}_{copies}"
        named[number] = replace(pair, name=name)
    return named


def _check_slides(pairs: dict[int, Pair], problems: Problems) -> None:
    @cache
    def image(path: Location) -> str:
        try:
            return open_slide(path).content_hash  # A copy under another name has the same.
        except (SlideError, OSError):  # Its pair fails later, alone.
            return canonical(path)

    owners: dict[str, int] = {}
    sections: dict[str, list[int]] = {}
    for number, pair in pairs.items():
        if image(pair.he) == image(pair.ki67):
            problems.append((number, "he and ki67 are the same image"))
        for column, path in (("he", pair.he), ("ki67", pair.ki67)):
            first = owners.setdefault(image(path), number)
            if pairs[first].patient != pair.patient:
                problem = f"its {column} image is also in row {first}, under another patient"
                problems.append((number, problem))
        earlier = sections.setdefault(image(pair.he), [])
        for first in earlier:
            other = pairs[first]
            apart = pair.section and other.section and pair.section != other.section
            if other.patient == pair.patient and not apart:
                problem = f"row {first} has the same he image; remove one, or give each a section"
                problems.append((number, problem))
                break
        earlier.append(number)
