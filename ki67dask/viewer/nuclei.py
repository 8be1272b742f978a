"""A slide's nuclei as the page shows them."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ki67dask.cell_types import TYPE_NAMES, Reason
from ki67dask.geometry import Box
from ki67dask.scoring import nuclei_table
from ki67dask.scoring.index import Count
from ki67dask.slides.points import PointIndex
from ki67dask.storage.locations import Location

# The kinds of mark. Between these are the other cell types, each at its own number plus 1.
NEGATIVE, POSITIVE, LEFT_OUT = 0, 1, 5
_MOST_POINTS = 100_000  # that are sent at once


@dataclass(frozen=True, eq=False)
class ShownNuclei:
    table: NDArray[np.void]  # `MEASURED` records, with their reasons
    within: Callable[[float, float, float, float], NDArray[np.intp]]  # the rows near a box
    called: NDArray[np.bool_]  # by a reviewer, so that no cut-off changes the call

    @cached_property
    def marks(self) -> NDArray[np.uint8]:
        reason = np.ascontiguousarray(self.table["reason"])
        others = np.where(reason == Reason.NOT_TUMOUR, self.table["cell_type"] + 1, LEFT_OUT)
        return np.where(reason, others, self.table["positive"]).astype(np.uint8)

    @property
    def count(self) -> Count:
        return Count(*(int(np.count_nonzero(self.marks == mark)) for mark in (POSITIVE, NEGATIVE)))

    def positives_at(self, cutoffs: NDArray[np.floating]) -> NDArray[np.intp]:
        """How many of the counted nuclei each cut-off would leave positive."""
        dab = np.sort(self.table["dab_od"][(self.marks <= POSITIVE) & ~self.called])
        fixed = np.count_nonzero((self.marks == POSITIVE) & self.called)
        return fixed + len(dab) - np.searchsorted(dab, cutoffs.astype(np.float32))

    def marks_in(self, box: Box, cutoff: float | None, hidden: str) -> tuple[NDArray[Any], ...]:
        """The x, y and mark of the nuclei near a box, but for those whose marks are `hidden`."""
        rows = self.within(*astuple(box))
        marks = self.marks[rows]
        if cutoff:
            free = (marks <= POSITIVE) & ~self.called[rows]
            marks[free] = self.table["dab_od"][rows[free]] >= np.float32(cutoff)
        shown = np.array([str(mark) not in hidden for mark in range(LEFT_OUT + 1)])[marks]
        return self.table["x"][rows[shown]], self.table["y"][rows[shown]], marks[shown]

    def describe(self, x0: float, y0: float, x1: float, y1: float) -> dict[str, Any]:
        """As columns. A measure that is not known is -1."""
        rows = self.within(x0, y0, x1, y1)
        if len(rows) > _MOST_POINTS:
            return {"too_many": True}
        own, decimals = self.table[rows], {"x": 2, "y": 2, "area_um2": 1, "dab_od": 5}
        measures = {
            name: np.nan_to_num(own[name].astype(float), nan=-1).round(places).tolist()
            for name, places in decimals.items()
        }
        codes = {
            name: own[name].astype(int).tolist() for name in ("positive", "cell_type", "reason")
        }
        columns = {"mark": self.marks[rows].tolist(), "called": (self.called[rows] * 1).tolist()}
        words = {"types": TYPE_NAMES, "reasons": [reason.name.lower() for reason in Reason]}
        return {"columns": measures | codes | columns, **words}


def read_nuclei(folder: Location) -> ShownNuclei:
    """From a slide's tables of nuclei, where it has no measurements that this release can use."""
    table = nuclei_table.read_nuclei(folder)
    return ShownNuclei(table, PointIndex(table["x"], table["y"]).within, np.zeros(len(table), bool))
