"""Which column of a pathologist's table holds the percentage that is to be compared."""

import re
from collections.abc import Sequence

from ki67dask.errors import UsageError
from ki67dask.storage.locations import Location
from ki67dask.storage.tables import Row

_HOT_SPOT = r"hot ?spots?|\bhs\b|\bmax\w*|highest|peak"
_GLOBAL = r"global|overall|average|\bavg|\bmean|whole( slide| section)?|\bwsi"
_KI67 = r"ki ?67|mib ?1"
_FILLER = r"percent(age)?|pct|index|score|labell?ing|proliferation|\b[lp]i\b|manual|\bin\b|%"
_OTHER_SCALE = (
    r"grad(e|ing)|categor|class|group|\bh ?score|allred|intensity|ordinal|fraction|proportion"
    r"|\bmm|hpf|mille|‰|\blog|\blow\b|\bneg|\b(?!0 (to )?100\b)(g?\d|i) (to )?(g?\d+|i[iv]+)\b"
)
_COUNT = r"count|cells|nuclei|number|total|^n\b"
_NUMBERS = f"{_COUNT}|{_KI67}|{_HOT_SPOT}|{_GLOBAL}|{_OTHER_SCALE}|%|mito|positive|\\bage\\b"
_FREE_TEXT = r"note|comment|remark|observation|diagnosis|finding|text"


def choose_column(titles: Sequence[str], *, path: Location, hotspot: bool) -> int | None:
    """The column whose header names the measure; else one whose header names neither measure."""
    own, other = (_HOT_SPOT, _GLOBAL) if hotspot else (_GLOBAL, _HOT_SPOT)
    named: list[int] = []
    plain: list[int] = []
    rejected = []
    for number, title in enumerate(titles):
        words, outside = _words(title), _words(re.sub(r"[(\[].*[)\]]", " ", title))
        rest = re.sub(f"{_KI67}|{_HOT_SPOT}|{_GLOBAL}|{_FILLER}", "", outside)
        in_percent = re.search("%|percent", words)
        measure = re.search(f"{_HOT_SPOT}|global" + (f"|{_GLOBAL}" if in_percent else ""), words)
        if rest.strip() or not (re.search(_KI67, words) or measure):
            continue
        scale = re.sub(_KI67, "", words)
        if re.search(_OTHER_SCALE, scale) or (re.search(_COUNT, scale) and not in_percent):
            rejected.append(
                f"{title!r} names another scale than percent; give one named ki67_percent"
            )
        elif _mentions(words, other):
            remedy = "leave out --hotspot" if hotspot else "add --hotspot"
            measure_name = "the global index" if hotspot else "a hot spot"
            rejected.append(f"{title!r} names {measure_name}; {remedy}, or add the other's column")
        else:
            (named if _mentions(words, own) else plain).append(number)
    if len(found := named or plain) > 1:
        names = " and ".join(repr(titles[number]) for number in found)
        raise UsageError(f"{path} has the columns {names}; keep the one to compare.")
    if found and not named and hotspot:
        for title in (title for title in titles if _mentions(_words(title), _HOT_SPOT)):
            raise UsageError(
                f"{path} has the columns {titles[found[0]]!r} and {title!r}; name the one with "
                "the hot spot's percentage hotspot_percent."
            )
    if rejected and not found:
        raise UsageError(f"In {path}, the column {rejected[0]}.")
    return found[0] if found else None


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|[%‰]", title.casefold()))


def _mentions(words: str, measure: str) -> bool:
    """The mean of some hot spots is still a hot spot's figure."""
    hot = bool(re.search(_HOT_SPOT, words))
    return hot if measure == _HOT_SPOT else not hot and bool(re.search(_GLOBAL, words))


def split_decimals(rows: Sequence[Row], at: int) -> list[Row]:
    """The rows of a CSV in which a decimal comma seems to have split the number in column `at`.

    That is so if the digits after it make the row too long, or are in a column that is not numeric,
    as judged by its header or its other cells.
    """
    cut = [r for r in rows if re.fullmatch(r"\d{1,2},\d+ ?%?", ",".join(r.line[at : at + 2]))]
    if not cut:
        return []
    header, shortest = rows[0].header, min(len(row.line) for row in rows)
    title = _words("".join(header[at + 1 : at + 2]))
    if not title or re.search(_FREE_TEXT, title):
        return cut
    # Some programs end every row with a separator.
    width = max(len(header), shortest * (len(cut) < len(rows) or bool(re.search(_NUMBERS, title))))
    if longer := [row for row in cut if len(row.line) > width]:
        return longer
    if re.search(_NUMBERS, title):
        return []
    cells = ["".join(row.line[at + 1 : at + 2]) for row in rows]
    if all(re.fullmatch(r"[\d.,% ]+", cell) for cell in cells):
        return []
    return [row for row in cut if len(row.line[at + 1].rstrip("% ")) <= 2]
