"""One slide's regions: the method's steps in order, its row and its files."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal
from uuid import uuid4

import numpy as np
import pandas as pd

from ki67dask.cluster.pool import Pool
from ki67dask.nuclei.graph import COARSEST_MPP as COARSEST_TYPED_MPP
from ki67dask.nuclei.graph import Detector
from ki67dask.nuclei.levels import Restaining
from ki67dask.nuclei.model_file import open_model
from ki67dask.nuclei.sorting import TypeMap
from ki67dask.regions.absorbance import glass_colour
from ki67dask.regions.finding import Regions, find_regions, outline
from ki67dask.regions.graph import Counted, count_windows, fit_slide
from ki67dask.regions.segmentation import Mask, Method, Segmenter
from ki67dask.regions.typed import TypedWindows
from ki67dask.regions.windows import LAYERS, SMALLEST_WINDOW_PX, Grid
from ki67dask.report import qupath
from ki67dask.report.page import REPORT
from ki67dask.report.regions_page import Review, review_page
from ki67dask.slides.glass import lighting_fault
from ki67dask.slides.ome_zarr import CHUNK_PX
from ki67dask.slides.opener import PIECE_PX
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import read_region
from ki67dask.slides.tissue import ONLY_GLASS, find_tissue
from ki67dask.slides.working import ANALYSIS_MPP, Resampling, write_working_pyramid
from ki67dask.stains.estimate import estimate_stains, sample_contrasts
from ki67dask.storage.files import make_folder, remove, replace_text
from ki67dask.storage.locations import Location
from ki67dask.workflows.attempt import NamedSlide, attempt
from ki67dask.workflows.preparing import is_h_and_e
from ki67dask.workflows.record import versions
from ki67dask.workflows.regions.row import SlideRegions, failure, summarise
from ki67dask.workflows.regions.truth import read_truth
from ki67dask.workflows.score_slide import NOT_BRIGHTFIELD
from ki67dask.workflows.store import PYRAMID, place_results

WINDOWS, OUTLINE = "windows.csv", "tumour.geojson"
COARSEST_MPP = 6


@dataclass(frozen=True)
class RegionsJob(NamedSlide):
    truth: Location | None
    grid: Grid
    nuclei: Method
    threshold: float
    block_px: int
    fingerprint: str

    def inside(self) -> Mask:
        grid = self.grid
        return read_region(self.roi).holds(*grid.centres) if self.roi else np.ones(grid.shape, bool)

    def row(self, status: Literal["scored", "no_score", "failed"], message: str) -> SlideRegions:
        blank, mpp = failure(self.name, message), self.slide.tabled_mpp
        return replace(blank, status=status, mpp=mpp, window_px=self.grid.window_px)

    def failure(self, message: str) -> SlideRegions:
        return self.row("failed", message)


def run_job(job: RegionsJob, folder: Location, pool: Pool) -> SlideRegions:
    def work(scratch: Location) -> SlideRegions:
        if max(job.slide.bounds.shape) <= min(PIECE_PX, job.block_px):
            # Its steps are too short to be worth a task each.
            task = partial(_find_regions, scratch=scratch)
            ((made, record),) = pool.run("Finding regions", task, [job])
        else:
            made, record = _find_regions(job, scratch, pool)
        place_results(made, folder, record, (WINDOWS, OUTLINE, REPORT), (WINDOWS, OUTLINE))
        return SlideRegions(**record["score"])

    return attempt(job, folder, pool, work, job.failure)


def _find_regions(
    job: RegionsJob, scratch: Location, pool: Pool | None = None
) -> tuple[Location, dict[str, Any]]:
    """Make a slide's results in a new folder under `scratch`; give it, and their record."""
    folder, pool = scratch / uuid4().hex[:8], pool or Pool()
    make_folder(folder)
    measured = _measure(job, folder, pool)
    if isinstance(measured, str):
        row, segmenter = job.row("no_score", measured), None
        if measured == ONLY_GLASS:
            glass = find_regions(
                np.zeros((LAYERS, *job.grid.shape), np.int64), job.grid, job.inside()
            )
            replace_text(folder / WINDOWS, _window_table(glass, None))
        replace_text(folder / REPORT, review_page(asdict(row), None))
    else:
        row, segmenter = _conclude(job, folder, *measured), measured[1]
    remove(folder / PYRAMID)
    return folder, {
        "fingerprint": job.fingerprint,
        "score": asdict(row),
        "slide": job.slide.describe(),
        "segmentation": segmenter and asdict(segmenter),
        "versions": versions(),
    }


def _measure(
    job: RegionsJob, folder: Location, pool: Pool
) -> tuple[Pyramid, Segmenter, Counted, TypedWindows | None] | str:
    """The windows' counts, or why there are none."""
    slide, resampling = job.slide, Resampling((CHUNK_PX, CHUNK_PX))
    if slide.header.colour != "rgb":
        return NOT_BRIGHTFIELD[slide.header.colour]
    if slide.mpp and max(slide.mpp) > COARSEST_MPP:
        return f"Pixels of over {COARSEST_MPP} µm are too coarse to show nuclei; give a finer scan."
    if slide.mpp:
        finest = min(ANALYSIS_MPP, min(slide.mpp) * job.grid.window_px / SMALLEST_WINDOW_PX)
        resampling = Resampling.for_pixel_size(slide.mpp, finest)
    pyramid, survey = write_working_pyramid(slide, folder / PYRAMID, pool, resampling)
    # A field of brown cytoplasm from edge to edge is "tinted", and can be measured all the same.
    if (fault := lighting_fault(survey)) and fault != "tinted":
        return NOT_BRIGHTFIELD[fault]
    tissue = find_tissue(survey)
    if not tissue.mask.any():
        return ONLY_GLASS
    if is_h_and_e(survey, replace(tissue, white=glass_colour(tissue.white))):
        return "The tissue is pink, as in H&E; give a section with a DAB marker."
    segmenter = fit_slide(pyramid, tissue, job.nuclei, pool)
    counted = count_windows(pyramid, tissue, segmenter, job.grid, pool, block_px=job.block_px)
    if not slide.mpp or max(slide.mpp) > COARSEST_TYPED_MPP:
        return pyramid, segmenter, counted, None
    contrasts = sample_contrasts(survey, tissue.mask, tissue.white)
    stains = estimate_stains(contrasts, mpp=pyramid.mean_mpp)
    found = Detector(open_model(), "cpu").detect(
        pyramid, tissue, stains, Restaining(stains), pool, block_px=job.block_px
    )
    parts = [nuclei for nuclei, _ in found]
    types = TypeMap.of(parts, job.grid.bounds, slide.mpp)
    for nuclei in parts:
        nuclei["cell_type"] = types.types_of(nuclei)
    typed = TypedWindows.of(parts, job.grid, slide.mpp)
    # The network is made for nuclear markers. Under others, it only points out the immune cells.
    typed = typed if segmenter.nuclear_dab else replace(typed, tumour=None)
    return pyramid, segmenter, counted, typed


def _conclude(
    job: RegionsJob,
    folder: Location,
    pyramid: Pyramid,
    segmenter: Segmenter,
    counted: Counted,
    typed: TypedWindows | None,
) -> SlideRegions:
    grid = job.grid
    marked = read_truth(job.truth).holds(*grid.centres) if job.truth else None
    found = find_regions(counted.counts, grid, job.inside(), typed)
    if segmenter.nuclear_dab:
        found = replace(found, comparison=None)
    row = summarise(job.row("scored", ""), found, marked, job.threshold, segmenter)
    replace_text(folder / WINDOWS, _window_table(found, marked))
    if found.tumour.any():
        feature = qupath.tumour_region(outline(found.tumour, grid), "Dense region (detected)")
        replace_text(folder / OUTLINE, "".join(qupath.collection([feature])))
    review = Review(found, marked, pyramid, counted.picture, segmenter.white)
    replace_text(folder / REPORT, review_page(asdict(row), review))
    return row


def _window_table(found: Regions, marked: Mask | None) -> str:
    grid, tissue = found.grid, np.isfinite(found.density)
    y, x = np.indices(grid.shape) * grid.window_px
    names = np.array(["", "tumour", "normal", "lymphoid", "glass"], object)
    columns = {
        "x": x,
        "y": y,
        "size_px": np.full(grid.shape, grid.window_px),
        "density": np.nan_to_num(found.density),
        "region": names[
            np.select([found.tumour, found.normal, found.lymphoid, ~tissue], [1, 2, 3, 4])
        ],
        "marker_od": found.marker.round(4) + 0.0,
        "compared": found.compared.astype(int),
    }
    if marked is not None:
        columns["marked"] = marked.astype(int)
    table = pd.DataFrame({name: values[found.inside] for name, values in columns.items()})
    return str(table.to_csv(index=False))
