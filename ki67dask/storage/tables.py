"""Reading users' CSV and xlsx tables, and writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from zipfile import ZipFile

from ki67dask.errors import UsageError
from ki67dask.storage.headers import name_columns, own_name
from ki67dask.storage.locations import Location
from ki67dask.storage.text import decode_text

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 100 * 10**6  # some 3 million marked nuclei
_MAX_UNPACKED = 3 * MAX_BYTES  # a workbook's full sheet of marks
_TITLE_ROWS = 30  # how far down the header may be
_LISTED = 1000  # the most problems that one error lists
# Text that starts like a formula, except a negative number and a score such as "-" or "++".
_FORMULA = re.compile(r"(?!(-\d+([.,]\d+)?|[-+]+)\Z)[-+=@\t\r]")
# The minus sign, and the full-width forms of East Asian keyboards.
_TO_ASCII = {0x2212: 0x2D} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_AMBIGUOUS = r"-?[1-9]\d{0,2}[.,]\d{3}"
_LENGTH_UNIT = r"([µμumnc]m|micro[a-z]+)\s*[)\]]?$"
_PERCENT = r'([^"\\%]|"[^"]*"|\\.)*%'  # A quoted or escaped sign is only a label.
_OPEN_QUOTE = 'a cell starts with " and does not end with one'
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—")


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet shows it
    cells: dict[str, str]  # by column name in lower case
    others: dict[str, str] = field(default_factory=dict)  # the other columns, by their titles
    header: Sequence[str] = field(default=(), compare=False)  # as typed
    line: Sequence[str] = field(default=(), compare=False)  # all its cells, as many as it has
    separator: str = field(default="", compare=False)  # none in a workbook
    titles: Mapping[str, str] = field(default_factory=dict, compare=False)  # by column name

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def name(self, column: str) -> str:
        """Normalised text, so that names that look the same are the same."""
        return _normalised(self.text(column))

    def given(self, column: str) -> bool:
        return self.text(column).lower() not in MISSING

    def decimal(self, column: str, *, unit: str = "", marks: str = ".,") -> float:
        """A number, and perhaps a `unit` (a pattern) after it.

        `marks` are the characters that may be its decimal mark; see `decimal_marks`.
        """
        text = self.text(column)
        digits = re.sub(rf"\s*({unit})$", "", text.translate(_TO_ASCII), flags=re.IGNORECASE)
        if not marks and re.fullmatch(_AMBIGUOUS, digits):
            raise ValueError(f"{column} {text!r} is ambiguous; write it with no thousands mark")
        grouped = re.match(r"-?[1-9]\d{0,2}([.,\s'])\d{3}(?!\d)", digits)
        if grouped and grouped[1] not in marks:
            digits = digits.replace(grouped[1], "")
        if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", digits, re.IGNORECASE):
            raise ValueError(f"{column} {text!r} is not a number")
        return float(digits.replace(",", "."))


def decimal_marks(numbers: Iterable[str]) -> str:
    """The decimal mark that a table's numbers use, which decides what "1,234" means.

    Empty if that is ambiguous.
    """
    shown, unsure, whole = set(), set(), False
    for text in (number.translate(_TO_ASCII) for number in numbers):
        if re.fullmatch(_AMBIGUOUS, text):
            unsure.add(text[-4])
        elif last := re.search(r"([.,])\d+\D*$", text):
            shown.add(last[1])
        else:
            whole = True
    if not shown and not whole:  # If these were thousands, some numbers would be smaller.
        shown = unsure
    return shown.pop() if len(shown) == 1 else ""


def place_of(table: "Location | pd.DataFrame") -> Location:
    """The path that names a table in messages, and that its relative paths start from."""
    return Path("DataFrame").absolute() if hasattr(table, "columns") else cast(Location, table)


def read_table(
    table: "Location | pd.DataFrame",
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    problems: list[tuple[int, str]] | None = None,
    pixels: Sequence[str] = (),
    percent: tuple[str, Callable[[Sequence[str]], int | None]] | None = None,
) -> list[Row]:
    """The rows under the first line that names all `required` columns. Every cell stays text.

    A column may have any of its names in `headers`. Rows that cannot be read are refused, or
    added to `problems` for the caller to refuse.

    Parameters
    ----------
    pixels : Columns that are refused if their header gives a unit of length.
    percent : A name for a column of percentages, and a function that finds it in a header. A
        workbook's cells are then read as it shows them, where 0.12 may be 12%.
    """
    found: list[Row] | None = None
    known, path = {*required, *optional}, place_of(table)
    attempts = (
        _parse_attempts(path, percents=bool(percent))
        if path is table
        else [(_cells(table), "", None)]
    )
    nearest: tuple[list[str], list[str]] = list(required), []  # what a line lacks, and its titles

    def columns_of(titles: list[str]) -> list[str]:
        header = name_columns(titles, required, optional)
        if percent and set(required) - {percent[0]} <= set(header):
            chosen = percent[1](titles)
            header = [name if name != percent[0] else "" for name in header]
            header = [percent[0] if n == chosen else name for n, name in enumerate(header)]
        return header

    for lines, separator, open_quote in attempts:
        candidates = []
        for start, line in enumerate(lines[:_TITLE_ROWS]):
            header = columns_of(titles := list(map(_clean, line)))
            if missing := [name for name in required if name not in header]:
                near = missing, list(filter(None, titles))
                nearest = min(nearest, near, key=lambda one: (len(one[0]), -len(one[1])))
                continue
            candidates.append((start, header, titles))
            if set(required) <= set(map(own_name, titles)):
                break
        if not candidates:
            continue
        # A line such as "File:,study.xlsx" may stand above the header.
        start, header, titles = max(candidates, key=lambda one: len(known & set(one[1])))
        for name in (*required, *optional):
            if header.count(name) > 1:
                both = [repr(title) for n, title in enumerate(titles) if header[n] == name]
                raise UsageError(
                    f"{path} has two columns that could be {name}, {' and '.join(both[:2])}; "
                    "remove or rename one."
                )
        for name, title in zip(header, titles, strict=True):
            if name in pixels and re.search(_LENGTH_UNIT, title, re.IGNORECASE):
                raise UsageError(
                    f"{path} has the column {title}; give coordinates in pixels of the slide's "
                    "full resolution."
                )
        own: list[tuple[int, str]] = []
        faults = own if problems is None else problems
        if open_quote:
            faults.append((open_quote, _OPEN_QUOTE))
        rows = _rows(lines, start, header, known, faults, separator)
        refuse_rows(path, own)
        if path.suffix.lower() != ".xlsx":
            return rows
        if found and rows:
            raise UsageError(f"{path} has two sheets with these columns; put all rows in one.")
        found = found or rows
    if found is None:
        missing, titles = nearest
        seen = ", ".join(repr(title[:40]) for title in titles[:30]) or "none"
        raise UsageError(
            f"{path} has no header row with the column{'s' if len(missing) > 1 else ''} "
            f"{', '.join(missing)}. The headers found are {seen}; rename or add a column, or give "
            "another file."
        )
    return found


def read_cells(path: Location, *, most_bytes: int) -> list[list[list[str]]]:
    """The lines of each sheet, for a table that may have no header. Names are as `Row.name`'s."""
    attempts = list(_parse_attempts(path, percents=False, most_bytes=most_bytes, across=True))
    if path.suffix.lower() != ".xlsx":
        # A comma is the likeliest of the separators to be part of a name.
        best = max(attempts, key=lambda one: (sum(len(r) > 1 for r in one[0]), one[1] != ","))
        if open_quote := best[2]:
            refuse_rows(path, [(open_quote, _OPEN_QUOTE)])
        attempts = [
            ([line for line in best[0] if len(line) > 1 or any(map(_clean, line))], "", None)
        ]
    return [[[_normalised(_clean(c)) for c in line] for line in one[0]] for one in attempts]


def _normalised(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _parse_attempts(
    path: Location, *, percents: bool, most_bytes: int = MAX_BYTES, across: bool = False
) -> Iterable[tuple[list[list[str]], str, int | None]]:
    """The file's cells with each separator in turn, or a workbook's sheet by sheet.

    With them come the separator, and any row in which a stray quote swallows the lines below.
    """
    try:
        if path.stat().st_size > most_bytes:
            raise UsageError(f"{path} is past the limit of {most_bytes // 10**6} MB; split it.")
        if path.suffix.lower() == ".xlsx":
            sheets = _sheets(path, percents=percents, across=across)
            yield from ((sheet, "", None) for sheet in sheets)
            return
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise UsageError(
            f"Cannot read {path} ({error.strerror or error}); check the path."
        ) from error
    top = text[:20_000]
    for separator in sorted(",;\t|", key=lambda separator: separator not in top):
        read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        lines: list[list[str]] = []
        try:
            lines.extend(read(io.StringIO(text, newline=None), strict=True))
            yield lines, separator, None
        except csv.Error:
            # A space after a closing quote is harmless, as long as no cell runs over a line.
            row = len(lines) + 1
            with suppress(csv.Error):
                loose = list(read(io.StringIO(text, newline=None)))
                if not any("\n" in cell for line in loose[row - 1 :] for cell in line):
                    yield loose, separator, None
                    continue
            yield lines, separator, row


def _cells(frame: Any) -> list[list[str]]:
    """A named index is a column too. A missing value makes 7 into 7.0, which is undone."""
    frame = frame.reset_index(drop=not any(frame.index.names)).convert_dtypes().astype(object)
    lines = [frame.columns, *frame.where(frame.notna(), "").itertuples(index=False)]
    return [[str(cell) for cell in line] for line in lines]


def _sheets(path: Location, *, percents: bool, across: bool) -> list[list[list[str]]]:
    """With `across`, a cell that is merged over several columns holds for each of them too."""
    import openpyxl

    def shown(cell: Any) -> str:
        if (
            percents
            and isinstance(cell.value, int | float)
            and re.match(_PERCENT, cell.number_format)
        ):
            return f"{100 * cell.value:.12g}%"
        if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))  # 7 shown as 007
        if isinstance(cell.value, datetime):
            return str(cell.value).removesuffix(" 00:00:00")
        return "" if cell.value is None else str(cell.value)

    def lines(sheet: Any) -> list[list[str]]:
        sheet.reset_dimensions()  # Some programs state them wrongly, which would lose rows.
        cells = [[shown(cell) for cell in row] for row in sheet.rows]
        # A cell merged down over a patient's rows holds for each. Read-only sheets hide merges.
        with sheet._get_source() as xml:
            merges = re.findall(rb'mergeCell ref="(\w+:\w+)"', xml.read())
        for merge in merges:
            column, top, last, bottom = openpyxl.utils.range_boundaries(merge.decode())
            merged, last = cells[top - 1 : bottom], last if across else column
            for line in merged:
                line += [""] * (last - len(line))
                line[column - 1 : last] = [merged[0][column - 1]] * (last - column + 1)
        return cells

    try:
        with path.open("rb") as file:
            if sum(part.file_size for part in ZipFile(file).infolist()) <= _MAX_UNPACKED:
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
                return list(map(lines, book))
    except Exception as error:
        raise UsageError(f"{path} is not a readable workbook; save it again, or as CSV.") from error
    raise UsageError(f"{path} unpacks to over {_MAX_UNPACKED // 10**6} MB; save it as CSV.")


def _clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


def _rows(
    lines: list[list[str]],
    start: int,
    header: list[str],
    known: set[str],
    problems: list[tuple[int, str]],
    separator: str,
) -> list[Row]:
    titles = [_clean(cell) for cell in lines[start]]
    width = max(index for index, title in enumerate(titles) if title) + 1
    others: dict[str, int] = {}
    for index, title in enumerate(titles):
        if title and header[index] not in known:
            others[f"{title} (column {index + 1})" if title in others else title] = index
    rows, by_name = [], dict(zip(header, titles, strict=True))
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = [_clean(cell) for cell in line] + [""] * (width - len(line))
        if not any(cells) or cells[:width] == titles[:width]:
            continue
        if any(cells[width:]):
            problem = (
                "it has more cells than the header; put quotes around a cell that holds the "
                "separator, such as a decimal comma"
            )
            problems.append((number, problem))
            continue
        own = dict(zip(header, cells, strict=False))
        unasked = {title: cells[index] for title, index in others.items()}
        rows.append(Row(number, own, unasked, titles, cells[: len(line)], separator, by_name))
    return rows


def refuse_rows(path: Location, problems: Sequence[tuple[int, str]]) -> None:
    """Raise one error for all (row, problem) of a table, if there are any."""
    if problems:
        lines = [f"  row {number}: {problem}" for number, problem in sorted(problems)[:_LISTED]]
        lines += [f"  and {len(problems) - _LISTED} more"] if len(problems) > _LISTED else []
        raise UsageError("\n".join([f"{path} needs correcting:", *lines]))


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """CSV in which None is empty, and no text can run as a spreadsheet's formula."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()
