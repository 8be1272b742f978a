"""The parts of a slide that are never counted. They do not depend on the region."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ki67dask.cell_types import Reason
from ki67dask.quality.areas import FIELD_CELLS, Mask, any_of, grown, summed, to_cells
from ki67dask.quality.focus import find_blur
from ki67dask.quality.pigment import find_pigment
from ki67dask.quality.readings import Readings
from ki67dask.slides.raster import Raster
from ki67dask.slides.section import Artefacts
from ki67dask.slides.survey import Survey, Whitened
from ki67dask.slides.tissue import Tissue

LEAST_HEAP_UM2, LEAST_PIGMENT_UM2 = 40.0, 250.0  # in one place, and on the slide
LEAST_PIGMENT = 0.06  # of the positive nuclei's area


def with_deposits(found: Artefacts, deposits: NDArray[np.void], positive_um2: float) -> Artefacts:
    """Add the network's `DEPOSIT`s: brown or black pigment, and DAB that is not nuclear."""
    if not len(deposits):
        return found
    at = found.cells_at(deposits)
    stray, pigment = np.zeros((2, *found.kinds.shape), np.float32)
    np.add.at(stray, at, deposits["areas_um2"][:, 0])
    np.add.at(pigment, at, deposits["areas_um2"][:, 1])
    # A few grains may be a speckled nucleus, and so may a few heaps among many positives.
    heaps = (pigment > 0) & (summed(pigment) >= LEAST_HEAP_UM2)
    heaps &= pigment[heaps].sum() >= max(LEAST_PIGMENT_UM2, LEAST_PIGMENT * positive_um2)
    kinds = np.where(heaps & (found.kinds != Reason.PEN), np.uint8(Reason.PIGMENT), found.kinds)
    clean = replace(found.clean, mask=found.clean.mask & ~heaps)
    return replace(found, kinds=kinds, clean=clean, soft=found.soft & ~heaps, stray_um2=stray)


def find_artefacts(
    raster: Raster, survey: Survey, tissue: Tissue, pen: Mask, readings: Readings
) -> Artefacts:
    """`readings` are of the `tissue` outside `pen`."""
    masses = (survey.whitened == Whitened.DARK) & ~pen
    cells = np.count_nonzero(tissue.mask)
    pigment = find_pigment(readings.black, masses, tissue_cells=int(cells), mpp=raster.mean_mpp)
    soft, lost = (to_cells(fields, pen.shape) for fields in find_blur(readings.edges))
    kinds = np.zeros(pen.shape, np.uint8)
    kinds[lost & tissue.mask], kinds[pigment], kinds[pen] = Reason.BLUR, Reason.PIGMENT, Reason.PEN
    clean = tissue.mask & (kinds == 0)
    # Black unmixes as DAB, and blur gives any DAB the shape of sheets.
    unusable = any_of(grown(kinds > 0) | (survey.whitened > 0), FIELD_CELLS)
    usable = any_of(clean, FIELD_CELLS) & ~unusable
    pattern = None if readings.pattern is None else readings.pattern * usable
    return Artefacts(raster, replace(tissue, mask=clean), kinds, soft & clean, pattern)
