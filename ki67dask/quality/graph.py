"""Measure focus, black and the pattern of DAB, in a pass over the blocks that others can share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.quality.areas import FIELD_PX, Mask
from ki67dask.quality.focus import measure_edges
from ki67dask.quality.pattern import MEASURES, measure_pattern
from ki67dask.quality.pigment import KINDS, measure_black
from ki67dask.slides.ome_zarr import CHUNK_PX
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.survey import CELL_PX
from ki67dask.slides.tissue import Tissue

Counts = NDArray[np.int64]
Counter = Callable[[NDArray[np.uint8], Mask], Counts]  # of some pixels, and which are tissue
_PART_PX = 4 * CHUNK_PX


@dataclass(frozen=True)
class Readings:
    box: Box
    edges: NDArray[np.float32]  # for each field
    pattern: NDArray[np.float32]
    black: NDArray[np.uint8]  # for each cell

    @classmethod
    def empty(cls, box: Box) -> "Readings":
        fields, cells = box.coarser(FIELD_PX).shape, box.coarser(CELL_PX).shape
        edges, pattern = (np.zeros((n, *fields), np.float32) for n in (3, len(MEASURES)))
        return cls(box, edges, pattern, np.zeros((len(KINDS), *cells), np.uint8))

    def add(self, part: "Readings") -> None:
        fields, cells = (
            part.box.coarser(n).within(self.box.coarser(n)) for n in (FIELD_PX, CELL_PX)
        )
        self.edges[:, *fields], self.pattern[:, *fields] = part.edges, part.pattern
        self.black[:, *cells] = part.black


def take_readings(
    pyramid: Pyramid, tissue: Tissue, pool: Pool, *, block_px: int, count: Counter, pattern: bool
) -> tuple[Readings, Counts]:
    """The readings of the tissue, and the sum of `count` over it. There must be some tissue.

    The `pattern` of DAB is not needed where a typed network will judge it.
    """
    readings, total = Readings.empty(pyramid.bounds), None
    parts = [tissue.part(block) for block in tissue.blocks(block_px)]
    task = partial(_inspect_tissue, pyramid, count, pattern)
    for own, size, at, counts in pool.map("Inspecting the tissue", task, parts):
        readings.add(own)
        total = np.zeros(size, np.int64) if total is None else total
        total[at] += counts
    assert total is not None
    return readings, total


def _inspect_tissue(
    pyramid: Pyramid, count: Counter, with_pattern: bool, tissue: Tissue
) -> tuple[Readings, int, NDArray[np.intp], Counts]:
    readings, mpp = Readings.empty(tissue.box), pyramid.mean_mpp
    counts = np.zeros(1, np.int64)
    for box in tissue.blocks(_PART_PX):
        pixels = pyramid.read(box)
        counts = counts + count(pixels, tissue.pixels(box))
        # Each chunk of the slide-wide grid is measured alone, so no block's edge matters.
        for chunk in filter(tissue.touches, box.tiles(CHUNK_PX)):
            rgb, mask = np.ascontiguousarray(pixels[chunk.within(box)]), tissue.part(chunk).mask
            edges = measure_edges(rgb, mask)
            pattern = np.zeros((len(MEASURES), *edges.shape[1:]), np.float32)
            if with_pattern:
                pattern = measure_pattern(rgb, tissue.white, mpp=mpp)
            black = measure_black(rgb, tissue.white, mpp=mpp) * mask
            readings.add(Readings(chunk, edges, pattern, black))
    at = np.flatnonzero(counts)
    return readings, len(counts), at, counts[at]
