"""Check that a slide is H&E, and find how much of each of its patches is cellular."""

import numpy as np

from ki67dask.cluster.pool import Pool
from ki67dask.he.nuclear_colours import is_nuclear
from ki67dask.optics import optical_density
from ki67dask.slides.glass import lighting_fault
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.tissue import ONLY_GLASS, Tissue, find_tissue
from ki67dask.slides.working import Resampling, write_working_pyramid
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.colours import BINS, colour_of
from ki67dask.stains.graph import colour_histogram, map_classes
from ki67dask.stains.palette import Palette
from ki67dask.stains.patches import PatchGrid
from ki67dask.storage.locations import Location
from ki67dask.workflows.preparing import is_h_and_e
from ki67dask.workflows.score_slide import NOT_BRIGHTFIELD

_CLEAR = 0.07  # an optical density that the palest cytoplasm exceeds
_REFUSALS = NOT_BRIGHTFIELD | {
    "fluorescence": "This image is dark, as in fluorescence; give a brightfield H&E scan.",
    "greyscale": "This image is greyscale; give the colour scan of the H&E section.",
}


def find_cells(
    slide: Slide,
    store: Location,
    pool: Pool,
    *,
    patch_px: int,
    mpp: float,
    region: Region | None = None,
    block_px: int = 4096,
) -> tuple[Pyramid, Tissue, PatchGrid] | str:
    """Write the slide's working pyramid of `mpp` at `store`. A text says why it is of no use."""
    if slide.header.colour != "rgb":
        return _REFUSALS[slide.header.colour]
    resampling = Resampling.for_pixel_size(slide.require_mpp(), mpp)
    pyramid, survey = write_working_pyramid(slide, store, pool, resampling)
    if fault := lighting_fault(survey):
        return _REFUSALS[fault]
    tissue = find_tissue(survey)
    if not tissue.mask.any():
        return ONLY_GLASS

    if not is_h_and_e(survey, tissue):
        return "The tissue is not pink, as H&E is; give the H&E section, and not the Ki67 one."

    histogram = colour_histogram(pyramid, tissue, pool, block_px=block_px)
    bins = np.flatnonzero(histogram)
    colours, counts = colour_of(bins), histogram[bins]
    # With nuclei as the only stained class, cover is measured as it is on a Ki67 slide.
    classes = np.full(BINS, StainClass.BACKGROUND, np.uint8)
    classes[bins[is_nuclear(colours, counts, tissue.white)]] = StainClass.NEGATIVE
    # Else the air between a lung's thin walls would pass for their cytoplasm.
    classes[bins[optical_density(colours, tissue.white).max(axis=1) < _CLEAR]] = StainClass.GLASS
    (grid,) = map_classes(
        pyramid,
        tissue,
        Palette((), classes),
        pool,
        region=region and region.in_pixels_of(pyramid.scale),
        patch_px=[patch_px],
        block_px=block_px,
    )
    return pyramid, tissue, grid
