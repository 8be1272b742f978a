"""One slide's windows: their nuclear density and marker, and the types of their nuclei."""

from dataclasses import dataclass, replace

import numpy as np

from ki67dask.analysis.detect import compute_nuclei
from ki67dask.analysis.prepare import make_section, shows_nuclei
from ki67dask.analysis.settings import Settings
from ki67dask.errors import Unscorable
from ki67dask.nuclei.model_file import open_model
from ki67dask.regions.counting import WindowCounts, count_windows, fit_slide
from ki67dask.regions.segmentation import Mask, NucleiMethod, Segmenter
from ki67dask.regions.typed import LEAST_TYPED_DENSITY, TypedWindows, tissue_near
from ki67dask.regions.windows import SMALLEST_WINDOW_PX, Grid, nuclear_density
from ki67dask.slides.opener import Slide
from ki67dask.slides.resampling import ANALYSIS_MPP
from ki67dask.slides.section import Section
from ki67dask.slides.working import Overview
from ki67dask.storage.locations import Location

COARSEST_MPP = 6


@dataclass(frozen=True)
class MeasuredWindows:
    overview: Overview
    segmenter: Segmenter
    counted: WindowCounts
    typed: TypedWindows | None


def measure_windows(
    slide: Slide, grid: Grid, nuclei: NucleiMethod, store: Location, *, block_px: int
) -> MeasuredWindows:
    """Raises `Unscorable`. The working image is written at `store`."""
    if slide.header.colour == "rgb" and max(slide.mpp or [0]) > COARSEST_MPP:
        raise Unscorable(
            "too_coarse",
            f"Pixels of over {COARSEST_MPP} µm are too coarse to show nuclei; give a finer scan.",
        )
    finest = min(ANALYSIS_MPP, min(slide.mpp or [1]) * grid.window_px / SMALLEST_WINDOW_PX)
    section = make_section(slide, "marker", store, mpp=finest, block_px=block_px)
    segmenter, typed = fit_slide(section, nuclei), None
    counted = count_windows(section, segmenter, grid)
    if shows_nuclei(slide):
        density = nuclear_density(counted.counts, grid)
        # The network is made for nuclear markers. Under others, it only points out immune cells.
        wanted = np.isfinite(density) if segmenter.nuclear_dab else density >= LEAST_TYPED_DENSITY
        typed = _type_windows(section, grid, wanted)
        typed = typed if segmenter.nuclear_dab else typed and replace(typed, tumour=None)
    return MeasuredWindows(section.overview, segmenter, counted, typed)


def _type_windows(section: Section, grid: Grid, wanted: Mask) -> TypedWindows | None:
    """The network sees only the tissue that bears on the `wanted` windows."""
    mpp, tissue = section.slide.require_mpp(), section.all_tissue
    tissue = tissue_near(wanted, tissue, grid, section.pixels.scale, mpp)
    if not tissue.mask.any():
        return None
    found = compute_nuclei(replace(section, searched=tissue), open_model(), Settings(device="cpu"))
    return TypedWindows.of(found.nuclei, grid, mpp)
