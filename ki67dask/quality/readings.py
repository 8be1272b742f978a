"""Measure focus, black and the pattern of DAB, in a pass over the blocks that others can share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.tasks import map_tasks
from ki67dask.geometry import Box
from ki67dask.quality.areas import FIELD_CELLS, Mask
from ki67dask.quality.focus import measure_edges
from ki67dask.quality.pattern import MEASURES, measure_pattern
from ki67dask.quality.pigment import KINDS, measure_black
from ki67dask.slides.cells import CellGrid
from ki67dask.slides.raster import CHUNK_PX
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import PixelSource

Histogram = NDArray[np.int64]
CountPixels = Callable[[NDArray[np.uint8], Mask], Histogram]  # given which of them are tissue


@dataclass(frozen=True)
class Readings:
    grid: CellGrid
    edges: NDArray[np.float32]  # for each field
    pattern: NDArray[np.float32] | None
    black: NDArray[np.uint8]  # for each cell

    @classmethod
    def empty(cls, grid: CellGrid, *, pattern: bool) -> "Readings":
        fields = Box.of_shape(grid.shape).coarser(FIELD_CELLS).shape
        edges, measures = (np.zeros((n, *fields), np.float32) for n in (3, len(MEASURES)))
        black = np.zeros((len(KINDS), *grid.shape), np.uint8)
        return cls(grid, edges, measures if pattern else None, black)

    def add(self, part: "Readings") -> None:
        cells = self.grid.within(part.grid.box)
        fields = cells.coarser(FIELD_CELLS).slices
        self.edges[:, *fields], self.black[:, *cells.slices] = part.edges, part.black
        if self.pattern is not None:
            self.pattern[:, *fields] = part.pattern


def take_readings(
    pixels: PixelSource, tissue: Tissue, *, block_px: int, count: CountPixels, pattern: bool
) -> tuple[Readings, Histogram]:
    """The readings of the tissue, and the sum of `count` over it. There must be some tissue.

    The `pattern` of DAB is not needed where a typed network will judge it.
    """
    readings, total = Readings.empty(tissue.grid, pattern=pattern), None
    parts = [tissue.part(block) for block in tissue.blocks(block_px)]
    task = partial(_inspect_tissue, pixels, count, pattern)
    for chunks, size, at, counts in map_tasks("Inspecting the tissue", task, parts):
        for own in chunks:
            readings.add(own)
        total = np.zeros(size, np.int64) if total is None else total
        total[at] += counts
    assert total is not None
    return readings, total


def _inspect_tissue(
    pixels: PixelSource, count: CountPixels, with_pattern: bool, tissue: Tissue
) -> tuple[list[Readings], int, NDArray[np.intp], Histogram]:
    box, mpp, readings = tissue.grid.box, pixels.mean_mpp, []
    block = pixels.read(box)
    # Each chunk of the slide-wide grid is measured alone, so no block's edge matters.
    for chunk in filter(tissue.touches, box.tiles(CHUNK_PX)):
        rgb, own = np.ascontiguousarray(block[chunk.within(box)]), tissue.part(chunk)
        pattern = measure_pattern(rgb, tissue.white, mpp=mpp) if with_pattern else None
        black = measure_black(rgb, tissue.white, mpp=mpp) * own.mask
        readings.append(Readings(own.grid, measure_edges(rgb, own.mask), pattern, black))
    counts = count(block, tissue.pixels(box))
    at = np.flatnonzero(counts)
    return readings, len(counts), at, counts[at]
