"""Tables of pairs of slides. A data set's is also checked for all that would leak or repeat."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from ki67dask.cohort.given_mpp import share_mpp
from ki67dask.cohort.other_columns import check_other_columns
from ki67dask.cohort.table_cells import given_file, given_mpp, given_section, required_file
from ki67dask.errors import Ki67Error, SlideError, UsageError
from ki67dask.scoring.patients import NOBODY
from ki67dask.slides.discovery import slide_name
from ki67dask.slides.opener import open_slide
from ki67dask.slides.pixel_size import check_not_magnification
from ki67dask.storage import tables
from ki67dask.storage.files import encodable
from ki67dask.storage.locations import Location, canonical

_OPTIONAL = ("pair", "mpp", "section", "moving_section", "landmarks")
Problems = list[tuple[int, str]]


@dataclass(frozen=True)
class Pair:
    name: str
    patient: str
    fixed: Location  # in a data set, the H&E slide
    moving: Location
    fixed_mpp: float | None = None
    moving_mpp: float | None = None
    section: int | None = None
    moving_section: int | None = None
    landmarks: Location | None = None
    extras: tuple[tuple[str, str], ...] = ()  # the table's other columns


def read_pairs(table: Location | pd.DataFrame, *, mpp: float | None = None) -> list[Pair]:
    """A data set's pairs, in the order of their names. `mpp` is for slides that are given none."""
    problems: Problems = []
    pairs = _read_rows(table, ["he", "ki67", "patient"], problems)
    for number in [number for number, one in pairs.items() if one.patient.casefold() in NOBODY]:
        del pairs[number]
        problem = "the patient is missing; without it, a test could not be kept apart"
        problems.append((number, problem))
    pairs = _named(_one_spelling(pairs, problems), _names_by_patient, problems)
    _check_slides(pairs, problems)
    listed = _accepted(table, pairs, problems)
    return sorted(_sized(listed, ("fixed", "moving"), mpp), key=lambda pair: pair.name.casefold())


def read_pairs_to_register(
    table: Location | pd.DataFrame, *, fixed_mpp: float | None, moving_mpp: float | None
) -> list[Pair]:
    """In the table's order. One slide may be in several pairs, and none needs a patient."""
    problems: Problems = []
    pairs = _named(_read_rows(table, ["fixed", "moving"], problems), _names_by_file, problems)
    problems += [
        (number, "fixed and moving are the same file")
        for number, pair in pairs.items()
        if canonical(pair.fixed) == canonical(pair.moving) and pair.section == pair.moving_section
    ]
    listed = _accepted(table, pairs, problems)
    return _sized(_sized(listed, ("fixed",), fixed_mpp), ("moving",), moving_mpp)


def _read_rows(
    table: Location | pd.DataFrame, required: list[str], problems: Problems
) -> dict[int, Pair]:
    """By row number. The first two `required` columns are the fixed and the moving slide."""
    path, (fixed, moving), pairs = tables.place_of(table), required[:2], {}
    optional = [*_OPTIONAL, "patient", f"{fixed}_mpp", f"{moving}_mpp"]
    rows = tables.read_table(table, required, optional, problems=problems)
    check_other_columns(path, rows, ("mpp", "patient"))
    for row in rows:
        try:
            pairs[row.number] = Pair(
                row.name("pair"),
                row.name("patient"),
                required_file(path, row, fixed),
                required_file(path, row, moving),
                given_mpp(row, f"{fixed}_mpp") or given_mpp(row, "mpp"),
                given_mpp(row, f"{moving}_mpp") or given_mpp(row, "mpp"),
                given_section(row, "section"),
                given_section(row, "moving_section"),
                given_file(path, row, "landmarks"),
                tuple(row.others.items()),
            )
        except (Ki67Error, ValueError) as error:
            problems.append((row.number, str(error)))
    return pairs


def _accepted(
    table: Location | pd.DataFrame, pairs: dict[int, Pair], problems: Problems
) -> list[Pair]:
    tables.refuse_rows(path := tables.place_of(table), problems)
    if not pairs:
        raise UsageError(f"{path} lists no pair; add a row for each under its header.")
    return list(pairs.values())


def _sized(pairs: list[Pair], sides: tuple[str, ...], mpp: float | None) -> list[Pair]:
    """Share a command's `mpp` among the slides of these `sides` that the table gives none."""
    if mpp is not None:
        check_not_magnification(mpp)
    unsized = [getattr(p, side) for p in pairs for side in sides if not getattr(p, f"{side}_mpp")]
    sizes = dict(zip(unsized, share_mpp(unsized, mpp), strict=True))
    if "fixed" in sides:
        pairs = [replace(one, fixed_mpp=one.fixed_mpp or sizes[one.fixed]) for one in pairs]
    if "moving" in sides:
        pairs = [replace(one, moving_mpp=one.moving_mpp or sizes[one.moving]) for one in pairs]
    return pairs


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


def _names_by_patient(pair: Pair) -> list[str]:
    return [pair.patient, f"{pair.patient}_{slide_name(pair.fixed)}"]


def _names_by_file(pair: Pair) -> list[str]:
    files = f"{slide_name(pair.fixed)}_{slide_name(pair.moving)}"
    if pair.patient.casefold() in NOBODY:
        return [files, f"{pair.moving.parent.name}_{files}"]
    return [pair.patient, f"{pair.patient}_{files}"]


def _named(
    pairs: dict[int, Pair], names_of: Callable[[Pair], list[str]], problems: Problems
) -> dict[int, Pair]:
    """A pair with no name takes its short one, or its long one if others have that short one."""
    taken: dict[str, int] = {}
    for number, pair in pairs.items():
        if pair.name and (first := taken.setdefault(pair.name.casefold(), number)) != number:
            problems.append((number, f"the name {pair.name!r} is taken by row {first}"))
    uses, named = Counter(names_of(pair)[0] for pair in pairs.values()), {}
    for number, pair in pairs.items():
        short, long = names_of(pair)
        stem = encodable(long if uses[short] > 1 else short)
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
        if image(pair.fixed) == image(pair.moving):
            problems.append((number, "he and ki67 are the same image"))
        for column, path in (("he", pair.fixed), ("ki67", pair.moving)):
            first = owners.setdefault(image(path), number)
            if pairs[first].patient != pair.patient:
                problem = f"its {column} image is also in row {first}, under another patient"
                problems.append((number, problem))
        earlier = sections.setdefault(image(pair.fixed), [])
        for first in earlier:
            other = pairs[first]
            apart = pair.section and other.section and pair.section != other.section
            if other.patient == pair.patient and not apart:
                problem = f"row {first} has the same he image; remove one, or give each a section"
                problems.append((number, problem))
                break
        earlier.append(number)
