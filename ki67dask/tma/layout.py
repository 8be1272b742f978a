"""What a user says of an array: its map, and their choices where the fit needs help."""

import re
from typing import Any

from pydantic import BaseModel, FiniteFloat

from ki67dask.errors import UsageError

# How the map must be moved to lie as the scan does: mirrored left to right, then turned clockwise.
ORIENTATIONS = (
    *("upright", "turned-90", "turned-180", "turned-270"),
    *("mirrored", "mirrored-90", "mirrored-180", "mirrored-270"),
)


class Position(BaseModel, frozen=True):
    """A place in the map that has a core."""

    row: str
    column: str
    patient: str = ""
    label: str = ""  # of a core that is no patient's, such as "tonsil"
    extras: tuple[tuple[str, str], ...] = ()  # a long table's other columns

    @property
    def name(self) -> str:
        """As B3, or R2C3, which a spreadsheet does not take for a date."""
        if self.row.isalpha() != self.column.isalpha():
            return self.row + self.column if self.row.isalpha() else self.column + self.row
        return f"R{self.row}C{self.column}"

    def columns(self) -> dict[str, Any]:
        return self.model_dump() | {"core": self.name, "extras": dict(self.extras)}


class ArrayMap(BaseModel, frozen=True):
    rows: tuple[str, ...]  # in order; one that has no position is a gap
    columns: tuple[str, ...]
    positions: tuple[Position, ...]


class CoreChoices(BaseModel, frozen=True):
    """Cores are named as in the `core` column of cores.csv."""

    placing: str | None = None  # the name of a placing, or only its orientation
    moved: tuple[tuple[str, FiniteFloat, FiniteFloat], ...] = ()  # to x, y in the source's pixels
    rejected: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()  # to be counted, though doubtful or with little tumour


NO_CHOICES = CoreChoices()


def checked_placing(text: str) -> str:
    name = "-".join(text.lower().split())
    if not re.fullmatch(rf"({'|'.join(ORIENTATIONS)})(-(no|extra)-\S+)?", name):
        raise UsageError(
            f"{text!r} is not a placing; give a name from the slide's report, or one of "
            f"{', '.join(ORIENTATIONS)}."
        )
    return name
