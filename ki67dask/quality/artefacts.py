"""The parts of a slide that are never counted. They do not depend on the region."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ki67dask.quality.areas import FIELD_CELLS, Mask, any_of, grown, summed, to_cells
from ki67dask.quality.focus import find_blur
from ki67dask.quality.graph import Readings
from ki67dask.quality.pigment import find_pigment
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.survey import CELL_PX, Survey, Whitened
from ki67dask.slides.tissue import Tissue

REASONS = ("", "pen", "pigment", "blur")
CLEAN, PEN, PIGMENT, BLUR = range(len(REASONS))
LEAST_HEAP_UM2, LEAST_PIGMENT_UM2 = 40.0, 250.0  # in one place, and on the slide
LEAST_PIGMENT = 0.06  # of the positive nuclei's area


@dataclass(frozen=True)
class Artefacts:
    pyramid: Pyramid
    kinds: NDArray[np.uint8]  # for each cell of the survey, an index into `REASONS`
    clean: Tissue  # the tissue that is left
    soft: Mask  # its cells that are blurred, but can be counted
    pattern: NDArray[np.float32]  # of its DAB, for each field
    stray_um2: NDArray[np.float32] | None = None  # of DAB in each cell, if a typed network looked

    @property
    def cell_px(self) -> tuple[float, float]:
        """A cell's width and height, in the source's pixels."""
        return CELL_PX * self.pyramid.scale[0], CELL_PX * self.pyramid.scale[1]

    @property
    def cell_mm2(self) -> float:
        return (CELL_PX * self.pyramid.mean_mpp / 1000) ** 2

    def cells_at(
        self, x: NDArray[np.floating], y: NDArray[np.floating]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows and columns of points in the source's pixels."""
        (width, height), (rows, columns) = self.cell_px, self.kinds.shape
        return (y // height).astype(int).clip(0, rows - 1), (x // width).astype(int).clip(
            0, columns - 1
        )

    def kinds_at(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.uint8]:
        return self.kinds[self.cells_at(x, y)]


def with_deposits(found: Artefacts, deposits: NDArray[np.void], positive_um2: float) -> Artefacts:
    """Add the network's `DEPOSIT`s: brown or black pigment, and DAB that is not nuclear."""
    if not len(deposits):
        return found
    at = found.cells_at(deposits["x"], deposits["y"])
    stray, pigment = np.zeros((2, *found.kinds.shape), np.float32)
    np.add.at(stray, at, deposits["stray_um2"])
    np.add.at(pigment, at, deposits["pigment_um2"])
    # A few grains may be a speckled nucleus, and so may a few heaps among many positives.
    heaps = (pigment > 0) & (summed(pigment) >= LEAST_HEAP_UM2)
    heaps &= pigment[heaps].sum() >= max(LEAST_PIGMENT_UM2, LEAST_PIGMENT * positive_um2)
    kinds = np.where(heaps & (found.kinds != PEN), np.uint8(PIGMENT), found.kinds)
    clean = replace(found.clean, mask=found.clean.mask & ~heaps)
    return replace(found, kinds=kinds, clean=clean, soft=found.soft & ~heaps, stray_um2=stray)


def find_artefacts(
    pyramid: Pyramid, survey: Survey, tissue: Tissue, pen: Mask, readings: Readings
) -> Artefacts:
    """`readings` are of the `tissue` outside `pen`."""
    masses = (survey.whitened == Whitened.DARK) & ~pen
    cells = np.count_nonzero(tissue.mask)
    pigment = find_pigment(readings.black, masses, tissue_cells=int(cells), mpp=pyramid.mean_mpp)
    soft, lost = (to_cells(fields, pen.shape) for fields in find_blur(readings.edges))
    kinds = np.zeros(pen.shape, np.uint8)
    kinds[lost & tissue.mask], kinds[pigment], kinds[pen] = BLUR, PIGMENT, PEN
    clean = tissue.mask & (kinds == CLEAN)
    # Black unmixes as DAB, and blur gives any DAB the shape of sheets.
    spoilt = any_of(grown(kinds > 0) | (survey.whitened > 0), FIELD_CELLS)
    pattern = readings.pattern * (any_of(clean, FIELD_CELLS) & ~spoilt)
    return Artefacts(pyramid, kinds, replace(tissue, mask=clean), soft & clean, pattern)
