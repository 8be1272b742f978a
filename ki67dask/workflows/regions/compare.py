"""Find tumour and normal regions by nuclear density, and compare a marker between them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, get_args

import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.errors import SlideError, UsageError
from ki67dask.regions.segmentation import Method
from ki67dask.regions.windows import SMALLEST_WINDOW_PX, Grid
from ki67dask.report.regions_page import cohort_page
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.storage.files import make_writable_folder, output_lock
from ki67dask.storage.locations import AnyPath, locate
from ki67dask.storage.tables import csv_text
from ki67dask.workflows.cohort_run import CohortRun, scratch_space
from ki67dask.workflows.inputs import Entry, gather
from ki67dask.workflows.ledger import Tables, flat_rows
from ki67dask.workflows.planning import Inputs, locate_all, make_agenda
from ki67dask.workflows.record import hash_of, versions
from ki67dask.workflows.regions.row import COLUMNS, SlideRegions, failure
from ki67dask.workflows.regions.slide import RegionsJob, run_job
from ki67dask.workflows.regions.truth import read_truth, truth_files
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Watcher, check_cluster, working_pool
from ki67dask.workflows.store import WORKING, SlideStore

if TYPE_CHECKING:
    from distributed import Client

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
    nuclei: Method = "absorbance",
    mpp: float | None = None,
    roi: AnyPath | None = None,
    block_px: int = 4096,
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
    threshold : The difference in optical density of DAB up to which the regions count as alike.
    nuclei : Find them by stain absorbance, or by the paper's YIQ method.
    roi : GeoJSON outside which windows are left out. The other arguments are those of `score`.

    Returns
    -------
    These slides' rows of regions.csv. A slide that cannot be read has the status "failed".
    """
    watcher, block_px = watcher or Watcher(), Settings(block_px=block_px).whole_chunks_px
    _check(window_px, threshold, nuclei)
    check_cluster(workers, client, "cpu")
    paths, out = locate_all(inputs), locate(out)
    entries = gather(paths, mpp=mpp, roi=locate(roi) if roi else None)
    truths = truth_files(entries, locate(truth) if truth else None)

    def prepare(entry: Entry, slide: Slide, region: Region | None) -> tuple[RegionsJob, str]:
        grid, file = _grid(slide, window_px), truths.get(entry.name)
        marks = read_truth(file) if file else None
        if marks and not marks.touches(slide.bounds):
            raise SlideError(
                f"{file} lies outside {entry.path}; give marks drawn on this slide, in its "
                "full-resolution pixels."
            )
        drawn = [one and one.sha256 for one in (region, marks)]
        settings = grid.window_px, nuclei, float(threshold), versions()["ki67dask"]
        mark = hash_of(slide.fingerprint, slide.mpp, drawn, settings)
        job = RegionsJob(
            entry.name, slide, entry.roi, file, grid, nuclei, threshold, block_px, mark
        )
        return job, mark

    make_writable_folder(out)
    with output_lock(out, watcher.note), scratch_space(out):
        store = SlideStore(out, "regions", SlideRegions)
        tables, plan = _Tables(store, paths), make_agenda(entries, store, prepare, failure)
        run = CohortRun(
            plan, store, tables, watcher, run_job, RegionsJob.failure, watcher.regions_done
        )
        files = [file for job in plan.jobs for file in (job.slide.path, job.roi, job.truth) if file]
        pool = working_pool(
            workers,
            client,
            watcher,
            pixels=run.effort,
            wanted=lambda: run.breadth_left,
            files=(files, out / WORKING),
        )
        run.finish(pool, local=client is None)
    rows, extras = flat_rows(store)
    by_name = {row["slide"]: row for row in rows}
    return pd.DataFrame([by_name[entry.name] for entry in entries], columns=COLUMNS + extras)


def _check(window_px: int | None, threshold: float, nuclei: str) -> None:
    if window_px is not None and window_px not in range(SMALLEST_WINDOW_PX, LARGEST_WINDOW_PX + 1):
        raise UsageError(f"--window-px must be from {SMALLEST_WINDOW_PX} to {LARGEST_WINDOW_PX}.")
    if not 0 < threshold <= 1:
        raise UsageError(
            "--threshold must be an optical density above 0 and up to 1, such as 0.05."
        )
    if nuclei not in get_args(Method):
        raise UsageError(f"--nuclei must be one of {', '.join(get_args(Method))}.")


def _grid(slide: Slide, window_px: int | None) -> Grid:
    usual = WINDOW_UM / math.sqrt(math.prod(slide.mpp)) if slide.mpp else PAPERS_WINDOW_PX
    grid = Grid(slide.bounds, int(window_px or max(SMALLEST_WINDOW_PX, round(usual))))
    if math.prod(grid.shape) > MOST_WINDOWS:
        raise SlideError(
            f"{slide.path} has more than {MOST_WINDOWS:,} windows of {grid.window_px} px; give a "
            f"larger --window-px{'' if slide.mpp else ', or the pixel size with --mpp'}."
        )
    return grid


class _Tables(Tables):
    names = "regions.csv", "index.html"

    def contents(self) -> dict[str, str]:
        rows, extras = flat_rows(self._store)
        table = csv_text(COLUMNS + extras, [row for row in rows if row["status"] != "waiting"])
        return dict(zip(self.names, (table, cohort_page(rows)), strict=True))
