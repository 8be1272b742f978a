"""Apply a reviewer's corrections to a slide's nuclei, whichever model found them."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.analysis.edits import CorrectedField, Correction, NucleusEdit, Paint
from ki67dask.analysis.measurements import Measurements
from ki67dask.cell_types import Reason
from ki67dask.scoring.nuclei_table import blank_nuclei
from ki67dask.slides.points import points_in

REACH_UM = 4.0  # Two models put the same nucleus this near.
Rows = NDArray[np.intp]


class CorrectedNuclei:
    """A copy of the measured nuclei, in their order, and after them those that were added.

    Attributes
    ----------
    table : `MEASURED` records. An added nucleus has no measures.
    called, painted : Whether the reviewer gave each its call, and painted its type.
    """

    def __init__(
        self,
        measured: Measurements,
        corrections: Sequence[Correction] = (),
        *,
        dab_cutoff: float | None = None,
        types: NDArray[np.uint8] | None = None,
    ) -> None:
        """The cut-off and taught `types` come first, so that corrections overrule them."""
        assert measured.nuclei is not None
        found, self._measured = measured.nuclei, measured
        self._found = self._end = len(found)
        self.reach_px = REACH_UM / measured.raster.mean_mpp * measured.raster.scale[0]
        room = sum(len(one.nuclei) if one.kind == "field" else 1 for one in corrections)
        blank = blank_nuclei(room)
        # As bytes, since NumPy copies records field by field.
        self.table = np.concatenate([found.view(np.uint8), blank.view(np.uint8)]).view(found.dtype)
        self.called, self.painted = np.zeros((2, len(self.table)), bool)
        if dab_cutoff is not None:
            self.table["positive"] = self.table["dab_od"] >= np.float32(dab_cutoff)
        if types is not None:
            self.table["cell_type"][: len(found)] = types
        for one in corrections:
            if isinstance(one, NucleusEdit):
                self._correct_nucleus(one)
            elif isinstance(one, Paint):
                self._paint(one)
            else:
                self._replace_field(one)
        self.table = self.table[: self._end]
        self.called, self.painted = self.called[: self._end], self.painted[: self._end]

    def within(self, x0: float, y0: float, x1: float, y1: float) -> Rows:
        """And some just outside, since a corrected field may have moved them in."""
        x0, y0, x1, y1 = np.add((x0, y0, x1, y1), np.repeat((-self.reach_px, self.reach_px), 2))
        x, y = (self.table[axis][self._found : self._end] for axis in "xy")
        added = np.flatnonzero((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))
        return np.concatenate([self._measured.index.within(x0, y0, x1, y1), self._found + added])

    def inside(self, area: shapely.Geometry) -> Rows:
        rows = self.within(*area.bounds)
        return rows[points_in(area, self.table["x"][rows], self.table["y"][rows])]

    def nearest(self, x: float, y: float, reach_px: float) -> tuple[Rows, NDArray[np.float64]]:
        """The nuclei within reach and their distances, nearest first."""
        rows = self.within(x - reach_px, y - reach_px, x + reach_px, y + reach_px)
        distances = np.hypot(self.table["x"][rows] - x, self.table["y"][rows] - y)
        order = np.argsort(distances)[: np.count_nonzero(distances <= reach_px)]
        return rows[order], distances[order]

    def _add(self, x: float, y: float) -> int:
        self.table["x"][self._end], self.table["y"][self._end] = x, y
        self._end += 1
        return self._end - 1

    def _correct_nucleus(self, edit: NucleusEdit) -> None:
        near, _ = self.nearest(edit.x, edit.y, edit.reach_px)
        if edit.kind == "delete":
            self.table["reason"][near[:1]] = Reason.DELETED
            return
        row = near[0] if len(near) else self._add(edit.x, edit.y)
        self.table["positive"][row], self.called[row] = edit.positive, True
        if edit.kind == "add" or not len(near):
            self.table["cell_type"][row], self.table["reason"][row] = edit.cell_type, 0

    def _paint(self, edit: Paint) -> None:
        rows = self.inside(edit.area)
        self.table["cell_type"][rows], self.painted[rows] = edit.cell_type, True

    def _replace_field(self, edit: CorrectedField) -> None:
        """A listed nucleus takes over the measures of the nearest that is still free."""
        before, near, reach_px = (
            self.inside(edit.area),
            self.within(*edit.area.bounds),
            self.reach_px,
        )
        listed = np.array(edit.nuclei, float).reshape(-1, 4)
        places = np.column_stack([self.table["x"][near], self.table["y"][near]])
        distances, nearest = cKDTree(places).query(listed[:, :2], distance_upper_bound=reach_px)
        rows, taken = np.zeros(len(listed), np.intp), set()
        for one in np.argsort(distances).tolist():
            free = distances[one] <= reach_px and nearest[one] not in taken
            rows[one] = near[nearest[one]] if free else self._add(*listed[one, :2])
            taken.add(nearest[one])
        self.table["reason"][before[self.table["reason"][before] == 0]] = Reason.DELETED
        self.table["reason"][rows], self.called[rows] = 0, True
        for name, values in zip(("x", "y", "positive", "cell_type"), listed.T, strict=True):
            self.table[name][rows] = values
