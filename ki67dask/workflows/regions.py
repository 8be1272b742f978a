"""Find tumour and normal regions by nuclear density, and compare a marker between them."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from ki67dask.analysis.file_names import REPORT, SCRATCH_IMAGE, WINDOWS
from ki67dask.analysis.regions import measure_windows
from ki67dask.analysis.settings import Settings
from ki67dask.cohort.inputs import Inputs, SlideEntry, gather
from ki67dask.cohort.loop import run_cohort
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.table_cells import named_beside
from ki67dask.cohort.tables import rows_as_frame, slides_table
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import SlideError, Unscorable, UsageError
from ki67dask.regions.finding import find_regions, outline, window_table
from ki67dask.regions.row import SlideRegions, regions_row
from ki67dask.regions.segmentation import NucleiMethod
from ki67dask.regions.truth import read_truth
from ki67dask.regions.windows import LAYERS, SMALLEST_WINDOW_PX, Grid
from ki67dask.report import qupath
from ki67dask.report.regions_page import Review, regions_index, review_page
from ki67dask.slides.drawn_on import tag_for
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region, read_region
from ki67dask.storage.files import replace_text
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import fingerprint_of

if TYPE_CHECKING:
    from distributed import Client

OUTLINE = "tumour.geojson"
WINDOW_UM, PAPERS_WINDOW_PX = 64, 32
LARGEST_WINDOW_PX = 10_000
MOST_WINDOWS = 2_000_000  # A whole 25 × 75 mm slide has 460,000 of the usual size.


def compare_regions(
    inputs: Inputs,
    out: AnyPath,
    *,
    window_px: int | None = None,
    truth: AnyPath | None = None,
    threshold: float = 0.05,
    nuclei: NucleiMethod = "absorbance",
    mpp: float | None = None,
    roi: AnyPath | None = None,
    block_px: int = 2048,
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> pd.DataFrame:
    """Write each slide's windows, tumour outline and review page into `out`.

    Parameters
    ----------
    window_px : A window's side in the slide's own pixels: by default 64 µm, or with no pixel
        size, 32.
    truth : GeoJSON of one slide's tumour, to evaluate against. A manifest may have such a column.
    threshold : The difference in optical density of DAB that still counts as no difference.
    nuclei : Find them by stain absorbance, or by the paper's YIQ method.
    roi : GeoJSON outside which windows are left out. The other arguments are those of `score`.

    Returns
    -------
    These slides' rows of regions.csv. A slide that cannot be read has the status "failed".

    Examples
    --------
    >>> ki67dask.compare_regions("liver.svs", "regions").status.tolist()
    ['scored']
    """
    Settings(block_px=block_px)  # Checks its range.
    _check(window_px, threshold, nuclei)
    cluster, entries = Workers(workers, client, watcher), gather(inputs, mpp=mpp, roi=roi)
    truths = _truth_files(entries, locate(truth) if truth else None)

    def job(entry: SlideEntry, slide: Slide, region: Region | None) -> Job:
        grid, file = _grid(slide, window_px), truths.get(entry.name)
        marks = read_truth(file).on(slide) if file else None
        if marks and not marks.touches(slide.bounds):
            raise SlideError(
                f"{file} lies outside {entry.path}; give marks drawn on this slide, in its "
                "full-resolution pixels."
            )
        drawn = [one and one.fingerprint for one in (region, marks)]
        facts = slide.fingerprint, slide.mpp, drawn, grid.window_px, nuclei, float(threshold)
        run = partial(_compare_slide, entry, slide, file, grid, nuclei, threshold, block_px)
        return Job(fingerprint_of(*facts), run, (slide,), (entry.roi, file))

    method = Method(
        command="regions",
        row=SlideRegions,
        job=job,
        files=(REPORT, WINDOWS, OUTLINE),
        tables={
            "regions.csv": partial(slides_table, SlideRegions),
            "index.html": lambda rows, _: regions_index(rows),
        },
        block_px=block_px,
        announce=cluster.watcher.regions_done,
    )
    with cluster:
        store = run_cohort(method, entries, locate(out), cluster)
    return rows_as_frame(store, [entry.name for entry in entries])


def _compare_slide(
    entry: SlideEntry,
    slide: Slide,
    truth: Location | None,
    grid: Grid,
    nuclei: NucleiMethod,
    threshold: float,
    block_px: int,
    folder: Location,
    stored: Location | None,
) -> dict[str, Any]:
    review, segmenter = None, None
    row = SlideRegions(entry.name, "", "scored", mpp=slide.tabled_mpp, window_px=grid.window_px)
    # Tumour is compared with the rest, so every class counts here.
    region = read_region(entry.roi).on(slide).with_apart() if entry.roi else None
    tag = tag_for(slide)
    inside = region.holds(*grid.centres) if region else np.ones(grid.shape, bool)
    try:
        measured = measure_windows(slide, grid, nuclei, folder / SCRATCH_IMAGE, block_px=block_px)
    except Unscorable as refusal:
        row = replace(row, status="no_score", message=refusal.message)
        if refusal.code == "glass":
            glass = find_regions(np.zeros((LAYERS, *grid.shape), np.int64), grid, inside)
            replace_text(folder / WINDOWS, window_table(glass, None))
    else:
        segmenter = measured.segmenter
        marked = read_truth(truth).on(slide).holds(*grid.centres) if truth else None
        found = find_regions(measured.counted.counts, grid, inside, measured.typed)
        if segmenter.nuclear_dab:
            found = replace(found, comparison=None)
        row = regions_row(row, found, marked, threshold, segmenter)
        replace_text(folder / WINDOWS, window_table(found, marked))
        if found.tumour.any():
            area = outline(found.tumour, grid)
            replace_text(
                folder / OUTLINE, qupath.tumour_geojson(area, "Dense region (detected)", tag)
            )
        pictures = measured.overview.rgb, measured.counted.picture
        review = Review(found, marked, *pictures, segmenter.white, region, tag)
    row = replace(row, message=f"{row.message} {slide.mpp_note}".strip())
    replace_text(folder / REPORT, review_page(asdict(row), review, has_roi=bool(region)))
    facts = {"slide": slide.describe(), "segmentation": segmenter and asdict(segmenter)}
    return {"score": asdict(row)} | facts


def _check(window_px: int | None, threshold: float, nuclei: str) -> None:
    if window_px is not None and window_px not in range(SMALLEST_WINDOW_PX, LARGEST_WINDOW_PX + 1):
        raise UsageError(f"--window-px must be from {SMALLEST_WINDOW_PX} to {LARGEST_WINDOW_PX}.")
    if not 0 < threshold <= 1:
        raise UsageError(
            "--threshold must be an optical density above 0 and up to 1, such as 0.05."
        )
    if nuclei not in get_args(NucleiMethod):
        raise UsageError(f"--nuclei must be one of {', '.join(get_args(NucleiMethod))}.")


def _grid(slide: Slide, window_px: int | None) -> Grid:
    usual = WINDOW_UM / math.sqrt(math.prod(slide.mpp)) if slide.mpp else PAPERS_WINDOW_PX
    grid = Grid(slide.bounds, int(window_px or max(SMALLEST_WINDOW_PX, round(usual))))
    if math.prod(grid.shape) > MOST_WINDOWS:
        raise SlideError(
            f"{slide.path} has more than {MOST_WINDOWS:,} windows of {grid.window_px} px; give a "
            f"larger --window-px{'' if slide.mpp else ', or the pixel size with --mpp'}."
        )
    return grid


def _truth_files(entries: list[SlideEntry], given: Location | None) -> dict[str, Location]:
    """Each slide's marks, if it has any, checked before any work starts."""
    files = {
        entry.name: named_beside(entry.manifest, cell.strip())
        for entry in entries
        for title, cell in entry.extras
        if entry.manifest and title.strip().casefold() == "truth" and cell.strip()
    }
    if given:
        others = [entry.name for entry in entries if entry.name not in files]
        if len(others) != 1:
            raise UsageError(
                f"--truth is the marks of one slide, and {len(others):,} here have none of their "
                "own; name each slide's file in a manifest's truth column."
            )
        files[others[0]] = given.absolute()
    for path in dict.fromkeys(files.values()):
        read_truth(path)
    return files
