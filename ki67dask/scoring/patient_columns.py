"""What the manifest's own columns say of a patient's slides."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ki67dask.storage.headers import title_key
from ki67dask.storage.tables import MISSING

TableRow = Mapping[str, Any]
_OCCASION = (
    r".*(timepoint|visit|prepost|pre/post).*|(sampl(e|ing)|biopsy|treatment|study)?"
    r"(time|timing|phase|day|week|month|cycle)|tp|occasion|procedure|treatmentstatus"
    r"|(tumou?r|biopsy|sample|specimen|tissue|anatomic(al)?)?(site|location|side)|organ|lesion(id)?"
    r"|laterality|(sample|specimen|tissue)type|(biopsy|sample|specimen|collection)date"
)
_OCCASION_CELL = (
    r"baseline|surgery|resection|excision|primary|metasta\w+|recurrence|relapse|follow.?up"
    r"|(pre|post|on|before|after).?(treatment|therapy|op\w*|nact?|neoadjuvant)?"
)


def cells_by_column(slide: TableRow) -> dict[str, str]:
    """A slide's cells that are not empty, by title in lower case, as manifests may differ."""
    return {
        title.casefold(): " ".join(cell.split())
        for title, cell in slide.get("extras", {}).items()
        if cell.casefold() not in MISSING
    }


def values_by_column(slides: Sequence[TableRow]) -> dict[str, list[str]]:
    """The different values in each column. Letter case does not tell them apart."""
    values: dict[str, dict[str, str]] = {}
    for slide in slides:
        for column, cell in cells_by_column(slide).items():
            values.setdefault(column, {}).setdefault(cell.casefold(), cell)
    return {column: list(cells.values()) for column, cells in values.items()}


def describes_patients(values: Sequence[Sequence[str]]) -> bool:
    """Whether a column has one value for most of the patients who have several slides or cores."""
    differing = sum(len(own) > 1 for own in values)
    return not differing or 2 * differing < len(values)


def marks_occasions(column: str, values: Sequence[str]) -> bool:
    """Whether its title or its cells show that a column tells time points or sites apart."""
    return bool(re.fullmatch(_OCCASION, title_key(column))) or any(
        re.fullmatch(_OCCASION_CELL, value, re.IGNORECASE) for value in values
    )
