"""The maps of `he predict` and `regions`: a call for each square of a grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.analysis.file_names import PATCHES, WINDOWS
from ki67dask.storage.locations import Location


@dataclass(frozen=True)
class _Kind:
    title: str
    file: str
    column: str  # of the calls
    sides: tuple[str, str]  # the columns of a square's width and height
    colours: dict[str, tuple[int, int, int]]
    note: str


KINDS = {  # by command
    "he predict": _Kind(
        "Ki67 predicted from H&E",
        PATCHES,
        "call",
        ("width", "height"),
        {"low": (0, 114, 178), "high": (213, 94, 0)},
        "A prediction, not a count.",
    ),
    "regions": _Kind(
        "Tumour and normal regions",
        WINDOWS,
        "region",
        ("size_px", "size_px"),
        {"tumour": (213, 94, 0), "normal": (0, 114, 178), "lymphoid": (204, 121, 167)},
        "By the density of nuclei.",
    ),
}


@dataclass(frozen=True)
class CallMap:
    kind: _Kind
    folder: Location  # of the slide's results

    @cached_property
    def _grid(self) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
        """The RGBA of each square, with a clear one beyond the last; and a square's size."""
        with (self.folder / self.kind.file).open("rb") as file:
            table = pd.read_csv(file)
        square = np.array([table[side].to_numpy(float).max(initial=1) for side in self.kind.sides])
        columns, rows = np.rint(table[["x", "y"]].to_numpy(float) / square).astype(int).T
        grid = np.zeros((rows.max(initial=0) + 2, columns.max(initial=0) + 2, 4), np.uint8)
        for call, rgb in self.kind.colours.items():
            own = (table[self.kind.column] == call).to_numpy()
            grid[rows[own], columns[own]] = *rgb, 255
        return grid, square

    def colours_at(self, places: NDArray[np.floating]) -> NDArray[np.uint8]:
        """RGBA, for an array of (x, y) on its slide."""
        grid, square = self._grid
        at = np.floor(places / square).astype(int).clip(-1, np.array(grid.shape[1::-1]) - 1)
        return np.asarray(grid[at[..., 1], at[..., 0]])

    def legend(self) -> dict[str, Any]:
        return {"keys": list(self.kind.colours.items()), "note": self.kind.note}
