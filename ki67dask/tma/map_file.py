"""Read an array's map: a grid of patients, or a long table with a row for each core."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from ki67dask.errors import UsageError
from ki67dask.storage import tables
from ki67dask.storage.headers import name_columns
from ki67dask.storage.locations import Location
from ki67dask.tma.layout import ArrayMap, Position

MOST_LINES, MOST_BYTES = 100, 2 * 10**6
Cells = list[list[str]]
_LONG = ("row", "column", "patient"), ("position", "patient")
_BLANK = {*tables.MISSING, "empty", "blank", "gap", "space", "spacer", "no core", "--", "---", "."}
# A cell of these words alone is no patient. "X" and "0" may or may not have a core.
_NO_PATIENT = re.compile(
    r"(\W|_|orient(ation)?|marker|landmark|control|ctrl|ctl|normal|pos(itive)?|neg(ative)?|core"
    r"|tissue|cell|line|ink|liver|tonsil|kidney|placenta|spleen|appendix|muscle|colon|lung|skin"
    r"|testis|thyroid|brain|heart|lymph|node|unknown)++(?<=\w)\W*\d{0,2}\W*|[x0?*]",
    re.IGNORECASE,
)
_EXPONENT = re.compile(r"(?i)(\d)(?:[.,](\d+))?e\+(\d{1,3})")
_NOTE = re.compile(r"(?i)[ :=#`]|^(tma|array|map|layout|block|study)")
_HEADING = re.compile(
    r"(?i)(?:(?:row|col(?:umn)?)\W*|[rc](?=\d))?(?:(\d{1,5}(?:[.,]\d+)?(?:e\+0\d)?)|([a-z]))"
)


def read_map(path: Location) -> ArrayMap:
    if path.suffix.lower() not in tables.SUFFIXES:
        raise UsageError(f"{path} is not a map that can be read; save it as .xlsx or .csv.")
    sheets = tables.read_cells(path, most_bytes=MOST_BYTES)
    for columns in _LONG:
        tops = (line for cells in sheets for line in cells[:30])
        if any(set(columns) <= set(name_columns(line, columns, ())) for line in tops):
            found = _from_table(path, tables.read_table(path, columns))
            break
    else:
        found = _from_grid(path, sheets)
    if max(len(found.rows), len(found.columns)) > MOST_LINES:
        raise UsageError(
            f"{path} has over {MOST_LINES} rows or columns. If it has a line for each core, name "
            "its columns row, column and patient."
        )
    if not any(one.patient for one in found.positions):
        raise UsageError(f"{path} names no patient; give a grid of patients, or a long table.")
    _check_numbers(path, {one.patient for one in found.positions})
    return found


def _check_numbers(path: Location, patients: set[str]) -> None:
    for patient in sorted(patients):
        plain = re.sub(r"\D", "", patient)
        if _EXPONENT.fullmatch(patient):
            raise UsageError(f"In {path}, {patient} has lost digits; format the cells as text.")
        if re.fullmatch(r"[1-9]\d{0,2}([.,' ]\d{3})+", patient) and plain in patients:
            raise UsageError(
                f"In {path}, {patient} and {plain} may be one patient; write them alike, or give "
                "one a letter."
            )


def _as_typed(text: str) -> str:
    """Undo a spreadsheet's 1021.0 and 1.021E+03, and full-width characters."""
    text = unicodedata.normalize("NFKC", text)
    if (match := _EXPONENT.fullmatch(text)) and len(match[2] or "") == int(match[3]):
        return match[1] + (match[2] or "")
    return re.sub(r"^(\d+)[.,]0$", r"\1", text)


def _position(row: str, column: str, text: str, **more: object) -> list[Position]:
    if (text := _as_typed(text)).lower() in _BLANK:
        return []
    field = "label" if _NO_PATIENT.fullmatch(text) else "patient"
    return [Position.model_validate({"row": row, "column": column, field: text} | more)]


def _heading(text: str) -> str:
    """`Row 03` is 3, and `b` is B. Empty if it is neither a number nor a letter."""
    if not (match := _HEADING.fullmatch(text)):
        return ""
    if match[2]:
        return match[2].upper()
    number = float(match[1].replace(",", "."))
    return str(int(number)) if number.is_integer() else ""


def _rank(heading: str) -> int:
    return int(heading) if heading.isdecimal() else ord(heading) - ord("A") + 1


def _from_table(path: Location, rows: Sequence[tables.Row]) -> ArrayMap:
    positions, problems, firsts = [], [], dict[tuple[str, str], int]()
    for row in rows:
        typed = [row.text("row"), row.text("column")]
        if "position" in row.titles and "row" not in row.titles:
            typed = re.findall(r"\d+|[a-z]+", row.text("position"), re.IGNORECASE)
        place = tuple(map(_heading, typed))
        if len(place) != 2 or not all(place):
            problems.append((row.number, "give its row and its column as a number or a letter"))
        elif (first := firsts.setdefault(place, row.number)) != row.number:
            problem = f"row {first} has the same position; give each array a map of its own"
            problems.append((row.number, problem))
        else:
            positions += _position(*place, row.name("patient"), extras=tuple(row.others.items()))
    tables.refuse_rows(path, problems)
    lines = [_in_order(path, {place[axis] for place in firsts}) for axis in (0, 1)]
    positions.sort(key=lambda one: (_rank(one.row), _rank(one.column)))
    return ArrayMap(rows=lines[0], columns=lines[1], positions=tuple(positions))


def _in_order(path: Location, headings: set[str]) -> tuple[str, ...]:
    """A number that is passed over is a gap. A letter is not, since many labs use no I."""
    if len({heading.isdecimal() for heading in headings}) > 1:
        raise UsageError(f"{path} mixes letters and numbers in its rows or columns; use one kind.")
    lines: list[str] = []
    for heading in sorted(headings, key=_rank):
        if lines and heading.isdecimal() and int(heading) > int(lines[-1]) + 1:
            lines.append("")
        lines.append(heading)
    return tuple(lines)


def _from_grid(path: Location, sheets: Sequence[Cells]) -> ArrayMap:
    grids = [grid for grid in map(_without_notes, sheets) if grid]
    grids = [grid for grid in grids if min(len(grid), len(grid[0])) > 1] or grids or [[[""]]]
    if len(grids) > 1:
        raise UsageError(f"{path} has several sheets that could be the map; save it alone.")
    grid = grids[0]
    if any(_has_title(grid[0], name) for name in ("row", "column", "position", "patient", "path")):
        raise UsageError(
            f"{path} is neither a grid of patients nor a table with the columns row, column and "
            f"patient. Its headers are {', '.join(map(repr, filter(None, grid[0][:30])))}."
        )
    # Whatever stands above a plain line of headings is a title, unless it is an orientation core.
    for number, line in enumerate(grid[1:5], 1):
        above = {text for one in grid[:number] for text in one if text}
        titles = len(above) <= 2 and not any(map(_NO_PATIENT.fullmatch, above))
        if titles and _counts_up(line[1:]) and _counts_up([one[0] for one in grid[number + 1 :]]):
            grid = grid[number:]
            break
    top, left = grid[0], [line[0] for line in grid]
    if not _heading(top[0]) and _counts_up(top[1:]) and _counts_up(left[1:]):
        has_top = has_left = True
    else:
        has_top = _is_headings(path, top, grid[1:])
        has_left = _is_headings(path, left, [line[1:] for line in grid])
    while has_top and len(grid) > 2 and not any(grid[1]):
        del grid[1], left[1]
    body = [line[has_left:] for line in grid[has_top:]]
    rows = _names(left[has_top:], headed=has_left)
    columns = _names(top[has_left:], headed=has_top)
    positions = [
        position
        for row, line in zip(rows, body, strict=True)
        for column, text in zip(columns, line, strict=True)
        for position in _position(row, column, text)
    ]
    return ArrayMap(rows=rows, columns=columns, positions=tuple(positions))


def _has_title(line: list[str], name: str) -> bool:
    """A grid's corner may say "Row" too, but then headings follow it."""
    return name in name_columns(line, (), [name]) and not _counts_up(line[1:])


def _without_notes(lines: Cells) -> Cells:
    """A rectangle, without the titles above it, the notes below it, or an empty margin."""
    texts = [set(filter(None, line)) for line in lines]
    full = min(3, max(map(len, texts), default=0))
    usual = {_form(text) for own in texts if len(own) >= full for text in own}

    def is_note(own: set[str], line: list[str]) -> bool:
        """One or two cells that are written like no patient. A lone word may name a core."""
        if len(own) > 2 or any(_form(t) in usual or _NO_PATIENT.fullmatch(t) for t in own):
            return False
        return not own or any(map(_NOTE.search, own)) or (len(line) == 1 and line[0].isalpha())

    kept = [number for number, own in enumerate(texts) if not is_note(own, lines[number])]
    if not kept:
        return []
    lines = lines[kept[0] : kept[-1] + 1]
    used = [number for line in lines for number, text in enumerate(line) if text]
    first, end = min(used), max(used) + 1
    if end - first > MOST_LINES + 1:
        lines = lines[:1]  # It is refused for its width, and need not be filled out first.
    return [(line + [""] * (end - len(line)))[first:end] for line in lines]


def _form(text: str) -> str:
    """`S21-004` and `H9-12` are both `a0-0`."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text))


def _counts_up(texts: Sequence[str]) -> bool:
    """Whether they run as 1, 2, 3 or A, B, C, in either direction."""
    headings = [_heading(text) for text in texts if text]
    if len(headings) < 2 or not all(headings) or len({h.isdecimal() for h in headings}) > 1:
        return False
    ranks = list(map(_rank, headings))
    steps = {after - before for before, after in pairwise(ranks)}
    return min(ranks) <= 1 and (steps <= {1, 2} or steps <= {-1, -2}) and min(map(abs, steps)) == 1


def _is_headings(path: Location, line: list[str], rest: Cells) -> bool:
    """For a grid with headings on one side at most, whose patients may be 1, 2, 3 too."""
    if not _counts_up(line):
        return False
    own = [_heading(text) for text in line if text]
    last = max(map(_rank, own))
    others = (_heading(text) for cells in rest for text in cells)
    alike = {_rank(one) for one in others if one and one.isdecimal() == own[0].isdecimal()}
    alike -= {0, _rank("X")} if own[0].isalpha() else {0}
    if not alike or min(alike) > 10 * last:
        return True
    if min(alike) == last + 1 or alike == set(map(_rank, own)):
        return False
    raise UsageError(
        f"In {path}, {', '.join(own[:3])}… could be headings or patients; give both the rows and "
        "the columns headings, and leave the corner empty."
    )


def _names(texts: Sequence[str], *, headed: bool) -> tuple[str, ...]:
    """A line that lacks a heading among lines that have one is named by its place."""
    return tuple(
        (_heading(text) or f"({number})") if headed else str(number)
        for number, text in enumerate(texts, 1)
    )
