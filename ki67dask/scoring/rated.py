"""Read scores.csv and a pathologist's table, and join them by slide name.

What could be misread is an error: a range, a date, two rows for a slide, a decimal comma that has
split a cell, and numbers that look like fractions. A last row such as `Total` is no slide.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ki67dask.errors import UsageError
from ki67dask.scoring.manual_column import choose_column, split_decimals
from ki67dask.slides.discovery import slide_name
from ki67dask.storage.locations import Location
from ki67dask.storage.tables import Row, read_table, refuse_rows

PERCENT = "ki67_percent"
_SUMMARY = r"((grand )?total|sum|mean|average|median):?|\W{3,}"  # rows under the slides
_NOT_ONE_NUMBER = r"[<>≤≥~≈±]|\d\s*%?\s*([-–—/]|to)\s*\d"


@dataclass(frozen=True)
class Rating:
    slide: str
    percent: float | None
    row: Row


@dataclass(frozen=True)
class Joined:
    pairs: list[tuple[Rating, Rating]]  # ours, then the manual one
    only_ours: list[Rating]
    only_manual: list[Rating]


def read_ours(path: Location, column: str) -> list[Rating]:
    def find(titles: Sequence[str]) -> int | None:
        return titles.index(column) if column in titles else None

    optional = ("status", "message", "folder", "patient", "settings_id", "guideline", "grade")
    rows = read_table(path, ("slide", column), optional, percent=(column, find))
    return _ratings(path, rows, column)


def read_manual(path: Location, *, hotspot: bool) -> tuple[list[Rating], str]:
    """The ratings, and the header of the column that they are from."""
    choose = partial(choose_column, path=path, hotspot=hotspot)
    rows = read_table(path, ("slide", PERCENT), percent=(PERCENT, choose))
    while rows and re.fullmatch(_SUMMARY, rows[-1].name("slide"), re.IGNORECASE):
        rows.pop()
    if not rows or (at := choose(rows[0].header)) is None:
        return [], ""
    cut = "looks like one number cut at its decimal comma; write it with a point"
    refuse_rows(
        path,
        [
            (row.number, f"{','.join(row.line[at : at + 2])!r} {cut}, or add .0 if it is whole")
            for row in (split_decimals(rows, at) if rows[0].separator == "," else ())
        ],
    )
    ratings = _ratings(path, rows, PERCENT)
    if any("%" in rating.row.text(PERCENT) for rating in ratings):
        message = "could be a fraction, since other rows have a % sign; add one"
        small = [(r.row.number, r.row.text(PERCENT)) for r in ratings if 0 < (r.percent or 0) < 1]
        refuse_rows(path, [(n, f"{text!r} {message}") for n, text in small if "%" not in text])
    return ratings, rows[0].header[at]


def _ratings(path: Location, rows: list[Row], column: str) -> list[Rating]:
    ratings, problems = [], []
    seen: dict[str, int] = {}
    for row in rows:
        # Our tables put a quote before a name that a spreadsheet would read as a formula.
        name = re.sub(r"^'(?=[-+=@])", "", row.name("slide"))
        try:
            percent = _percent(row, column)
            if not name and percent is not None:
                raise ValueError("it names no slide; name it, or delete the row")
            if name and seen.setdefault(name, row.number) != row.number:
                raise ValueError(f"{name!r} is also in row {seen[name]}; keep one score a slide")
            ratings += [Rating(name, percent, row)] if name else []
        except ValueError as error:
            problems.append((row.number, str(error)))
    refuse_rows(path, problems)
    return ratings


def _percent(row: Row, column: str) -> float | None:
    if not row.given(column):
        return None
    text = row.text(column)
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        raise ValueError(f"{text!r} is a date, which a spreadsheet makes of 5-10 or 1.5; retype it")
    if re.search(_NOT_ONE_NUMBER, text):
        raise ValueError(
            f"{text!r} is a range or a bound, which cannot be compared; give one percentage, or "
            "empty the cell to leave the slide out"
        )
    percent = row.decimal(column, unit="%|percent")
    if not 0 <= percent <= 100:
        raise ValueError(f"{text!r} is not from 0 to 100%")
    return percent


def check_not_fractions(path: Location, pairs: list[tuple[Rating, Rating]]) -> None:
    """Numbers up to 1 are percentages in a low-grade cohort, and fractions in any other."""
    values = [(ours.percent or 0, manual.percent or 0) for ours, manual in pairs]
    no_sign = not any("%" in manual.row.text(PERCENT) for _, manual in pairs)
    as_typed, scaled = (sum(abs(a - factor * b) for a, b in values) for factor in (1, 100))
    unlikely = scaled < as_typed or as_typed > 3 * len(values)
    if no_sign and 0 < max(b for _, b in values) <= 1 and unlikely:
        raise UsageError(
            f"No score in {path} is above 1, so they may be fractions; write 12 or 12% for twelve "
            "percent, and 0.5% for half a percent."
        )
    message = "could be a fraction, since our score is near a hundred times that; add a % sign"
    refuse_rows(
        path,
        [
            (manual.row.number, f"{manual.row.text(PERCENT)!r} {message}")
            for (a, b), (_, manual) in zip(values, pairs, strict=True)
            if no_sign and b < 1 and a > 5 and abs(a - 100 * b) < a / 2
        ],
    )


def join(ours: list[Rating], manual: list[Rating], path: Location) -> Joined:
    """Match exact names first, then ignore letter case, then file suffixes and leading zeros."""
    pairs: list[tuple[Rating, Rating]] = []
    keys: list[Callable[[str], str]] = [str, str.casefold, _normalised]
    for key in keys:
        groups: dict[str, tuple[list[Rating], list[Rating]]] = defaultdict(lambda: ([], []))
        for side, ratings in enumerate((ours, manual)):
            for rating in ratings:
                groups[key(rating.slide)][side].append(rating)
        ours, manual = [], []
        for own, theirs in groups.values():
            if own and theirs and len(own + theirs) > 2:
                names = ", ".join(repr(rating.slide) for rating in own + theirs)
                raise UsageError(
                    f"It is not clear which of {names} are one slide; write the names in {path} "
                    "as scores.csv has them."
                )
            if own and theirs:
                pairs.append((own[0], theirs[0]))
            else:
                ours += own
                manual += theirs
    return Joined(sorted(pairs, key=lambda pair: pair[0].row.number), ours, manual)


def _normalised(name: str) -> str:
    stem = slide_name(Path(name.replace("/", "_"))).casefold()
    return stem.lstrip("0") if stem.isdecimal() else stem
