"""Call the patches of one H&E slide: the steps in order, and the files that they leave."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from ki67dask.analysis.settings import Settings
from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.he.calls import Calls
from ki67dask.he.graph import patch_logits
from ki67dask.he.model_file import Classifier
from ki67dask.optics import Rgb
from ki67dask.report.he_pages import heat_map, prediction_page
from ki67dask.report.page import REPORT
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import read_region
from ki67dask.storage.files import replace_bytes, replace_text
from ki67dask.storage.locations import Location
from ki67dask.workflows.attempt import NamedSlide
from ki67dask.workflows.he.cells import find_cells

PATCHES, HEAT_MAP = "patches.csv", "heat_map.png"
# Nuclear size is what the network goes by, so pixels are never off its own by more than this.
SCALE_TOLERANCE = 0.04


@dataclass(frozen=True)
class Summary:
    """A row of predictions.csv. The shares are of the patches with a call, from 0 to 1."""

    slide: str
    patient: str
    status: Literal["predicted", "no_prediction", "failed"]
    message: str = ""
    mpp: float | None = None
    patches_low: int | None = None
    patches_high: int | None = None
    patches_without_call: int | None = None
    share_of_patches_low: float | None = None
    share_of_patches_high: float | None = None
    folder: str = ""


@dataclass(frozen=True)
class HeJob(NamedSlide):
    patient: str
    model: Classifier
    settings: Settings


def predict_slide(job: HeJob, results: Location, store: Location, pool: Pool) -> Summary:
    """Write into the folder `results`, with the working pyramid at `store`."""
    mpp = job.slide.tabled_mpp
    row, found = Summary(job.name, job.patient, "no_prediction", mpp=mpp), _call(job, store, pool)
    if isinstance(found, str):
        row, picture = replace(row, message=found), None
    else:
        pyramid, white, calls = found
        counts = calls.counts
        low, high = counts["patches_low"], counts["patches_high"]
        row = replace(
            row,
            status="predicted",
            message=job.slide.header.caution,
            patches_low=low,
            patches_high=high,
            patches_without_call=counts["patches_without_call"],
            share_of_patches_low=round(low / (low + high), 4),
            share_of_patches_high=round(high / (low + high), 4),
        )
        replace_text(results / PATCHES, calls.table().round(4).to_csv(index=False))
        (picture,) = pool.run("Drawing the heat map", partial(heat_map, pyramid, white), [calls])
        replace_bytes(results / HEAT_MAP, picture)
    devices = [] if isinstance(found, str) else found[2].devices
    page = prediction_page(asdict(row), job.model, picture, devices, in_region=bool(job.roi))
    replace_text(results / REPORT, page)
    return row


def _call(job: HeJob, store: Location, pool: Pool) -> tuple[Pyramid, Rgb, Calls] | str:
    """The calls, or why the slide has none."""
    slide, card, block_px = job.slide, job.model.card, job.settings.whole_chunks_px
    if slide.mpp and max(slide.mpp) > (1 + SCALE_TOLERANCE) * card.mpp:
        return (
            f"Pixels of {max(slide.mpp):.3g} µm are too coarse for this model, which was trained "
            f"at {card.mpp:.3g} µm; give a finer scan, or train on slides like this one."
        )
    region = read_region(job.roi) if job.roi else None
    cells = find_cells(
        slide, store, pool, patch_px=card.patch_px, mpp=card.mpp, region=region, block_px=block_px
    )
    if isinstance(cells, str):
        return cells
    pyramid, tissue, grid = cells
    whole = np.zeros(grid.cover.shape, bool)
    whole[Box.of_shape(tuple(side // card.patch_px for side in pyramid.bounds.shape)).slices] = True
    chosen = whole & (grid.cover >= card.min_cover) & (grid.cover > 0)
    if not chosen.any():
        return (
            f"No whole patch of {card.patch_px * card.mpp:.0f} µm "
            f"{'in the region' if job.roi else 'on the slide'} has cells on {card.min_cover:.0%} "
            "of it, as the training patches had; check the tissue and the pixel size."
        )
    logits, devices = patch_logits(
        pyramid,
        chosen,
        job.model,
        pool,
        block_px=block_px,
        device=job.settings.device,
        precision=job.settings.precision,
    )
    if not np.isfinite(logits[chosen]).all():
        return "The network's output is no number; try --precision float32, or train it again."
    size = card.patch_px * pyramid.scale[0], card.patch_px * pyramid.scale[1]
    calls = Calls(size, grid.counts[0] > 0, whole, grid.cover, logits, devices)
    return pyramid, tissue.white, calls
