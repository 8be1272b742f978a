"""A slide's nuclei, sorted into a grid of square cells for fast look-up by position."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely
from numpy.typing import NDArray

from ki67dask.cell_types import TYPE_NAMES, Cells, CellType
from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.scoring import nuclei_table
from ki67dask.scoring.index import Count
from ki67dask.slides.region import Region
from ki67dask.storage.locations import Location

# A nucleus's kind is one of these, plus 1 if it is positive.
COUNTED, OUTSIDE, CONTROL, ARTEFACT, NOT_TUMOUR = 0, 2, 4, 6, 8
_KINDS = 10
_CELLS_A_SIDE = 256  # so a cell's number has 16 bits, which NumPy sorts in linear time


@dataclass(frozen=True)
class Nuclei:
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    kind: NDArray[np.uint8]
    cell_type: NDArray[np.uint8]
    cell_px: int
    starts: NDArray[np.intp]  # of each cell's nuclei, row by row; and then their end

    @classmethod
    def of(
        cls,
        x: NDArray[Any],
        y: NDArray[Any],
        kind: NDArray[Any],
        cell_type: NDArray[Any],
        bounds: Box,
    ) -> Nuclei:
        cell_px = max(256, math.ceil(max(bounds.shape) / _CELLS_A_SIDE))
        cells = _cell(y, cell_px) * _CELLS_A_SIDE + _cell(x, cell_px)
        order = np.argsort(cells, kind="stable")
        starts = np.append(0, np.bincount(cells, minlength=_CELLS_A_SIDE**2).cumsum())
        return cls(x[order], y[order], kind[order], cell_type[order], cell_px, starts)

    def near(self, box: Box) -> list[slice]:
        """Slices of the arrays that hold all nuclei in `box`, and some around it."""
        x0, y0, x1, y1 = _cell(np.array([box.x0, box.y0, box.x1, box.y1]), self.cell_px).tolist()
        rows = range(y0 * _CELLS_A_SIDE, (y1 + 1) * _CELLS_A_SIDE, _CELLS_A_SIDE)
        return [slice(self.starts[row + x0], self.starts[row + x1 + 1]) for row in rows]

    def count_in(self, region: Region) -> tuple[Count, int]:
        """What `score` counts with `region` as its ROI, and how many in it are still left out."""
        filled = np.flatnonzero(np.diff(self.starts))
        firsts, sizes = self.starts[filled], np.diff(self.starts)[filled]
        # Grown a little, so that the box of a lone nucleus has an area.
        boxes = shapely.box(
            *(np.minimum.reduceat(axis, firsts) - 0.5 for axis in (self.x, self.y)),
            *(np.maximum.reduceat(axis, firsts) + 0.5 for axis in (self.x, self.y)),
        )
        shapely.prepare(region.area)
        whole = shapely.covers(region.area, boxes)
        cut = np.repeat(shapely.intersects(region.area, boxes) & ~whole, sizes)
        inside = np.repeat(whole, sizes)
        inside[cut] = region.holds(self.x[cut], self.y[cut])
        kinds = np.bincount(self.kind[inside], minlength=_KINDS)
        # A region that includes areas counts suspected controls too. Artefacts never count.
        end = ARTEFACT if region.classes else CONTROL
        count = Count(int(kinds[1:end:2].sum()), int(kinds[:end:2].sum()))
        return count, int(kinds[end:NOT_TUMOUR].sum())


def _cell(place: NDArray[Any], cell_px: int) -> NDArray[np.uint16]:
    return np.asarray(np.clip(place / cell_px, 0, _CELLS_A_SIDE - 1), np.uint16)


def read_nuclei(folder: Location, bounds: Box, cells: Cells = "tumour") -> Nuclei:
    """Those counted and those left out, from the folder of a slide scored for these `cells`."""
    counted = _read(folder / nuclei_table.COUNTED, COUNTED)
    left_out = _read(folder / nuclei_table.LEFT_OUT, OUTSIDE)
    x, y, kind, types = (np.concatenate(parts) for parts in zip(*counted, *left_out, strict=True))
    if cells == "tumour":  # No region would make these count.
        others = (types != CellType.TUMOUR) & (kind < ARTEFACT)
        kind[others] = NOT_TUMOUR + kind[others] % 2
    del counted, left_out
    pa.default_memory_pool().release_unused()
    return Nuclei.of(x, y, kind, types, bounds)


def any_left_out(folder: Location) -> bool:
    """Whether any nucleus is left out for a reason other than its type."""
    with (folder / nuclei_table.LEFT_OUT).open("rb") as file:
        table = pq.ParquetFile(file)
        if "cell_type" not in table.schema_arrow.names:
            return bool(table.metadata.num_rows)
        batches = table.iter_batches(columns=["reason"])
        return not all(_are(one["reason"], nuclei_table.NOT_TUMOUR).all() for one in batches)


def _read(path: Location, usual: int) -> list[tuple[NDArray[Any], ...]]:
    parts: list[tuple[NDArray[Any], ...]] = [(*np.zeros((2, 0)), *np.zeros((2, 0), np.uint8))]
    with path.open("rb") as stream, pq.ParquetFile(stream) as file:
        schema = file.schema_arrow
        version = int((schema.metadata or {}).get(b"ki67dask.format_version", 1))
        if version > nuclei_table.FORMAT_VERSION:
            raise UsageError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
        columns = sorted({"x", "y", "label", "reason", "cell_type"} & set(schema.names))
        for batch in file.iter_batches(columns=columns):
            kind = np.full(len(batch), usual, np.uint8)
            if "reason" in columns:
                kind[~_are(batch["reason"], "region")] = ARTEFACT
                kind[_are(batch["reason"], "control")] = CONTROL
                kind[_are(batch["reason"], nuclei_table.NOT_TUMOUR)] = NOT_TUMOUR
            kind += _are(batch["label"], "positive")
            types = np.zeros(len(batch), np.uint8)
            if "cell_type" in columns:
                types[:] = pc.index_in(batch["cell_type"], pa.array(TYPE_NAMES))
            parts.append((batch["x"].to_numpy(), batch["y"].to_numpy(), kind, types))
    return parts


def _are(column: pa.Array, text: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(column, text))
