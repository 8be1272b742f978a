"""Score slides into one output folder. A slide that fails does not stop the others."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.cluster.pool import Pool
from ki67dask.nuclei.model_file import open_model
from ki67dask.storage.files import make_writable_folder, output_lock
from ki67dask.storage.locations import AnyPath, locate
from ki67dask.workflows.cohort_run import CohortRun, scratch_space
from ki67dask.workflows.cohort_tables import CohortTables
from ki67dask.workflows.inputs import gather
from ki67dask.workflows.ledger import flat_rows
from ki67dask.workflows.planning import Inputs, locate_all, make_plan
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Watcher, check_cluster, reported, working_pool
from ki67dask.workflows.slide_job import SlideJob, as_whole, run_job
from ki67dask.workflows.sources import remember_sources
from ki67dask.workflows.store import COLUMNS, WORKING, ResultStore

if TYPE_CHECKING:
    from distributed import Client


def score(
    inputs: Inputs,
    out: AnyPath,
    *,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    client: Client | Remote | None = None,
    performance_report: AnyPath | None = None,
    watcher: Watcher | None = None,
) -> pd.DataFrame:
    """Score slides, and write their tables and reports into `out`.

    Parameters
    ----------
    inputs : Slides, folders of slides, or manifests: paths or URLs.
    out : The output folder. Results in it that are still current are not made again.
    mpp : The pixel size in µm, in place of the files' own. A manifest's comes first.
    roi : QuPath GeoJSON of the region to count in. A manifest's comes first.
    workers : Processes of the local cluster; by default, as many as cores and memory allow.
    client : A `distributed` client to use instead, or a `Remote` cluster to join or start.
    performance_report : An HTML file for Dask's record of the run; numbered, if it exists.

    Returns
    -------
    These slides' rows of scores.csv. A slide that cannot be read has the status "failed".
    """
    settings, watcher = settings or Settings(), watcher or Watcher()
    device = settings.device if settings.may_use_gpu else "cpu"
    check_cluster(workers, client, device)
    paths, out = locate_all(inputs), locate(out)
    entries = gather(paths, mpp=mpp, roi=locate(roi) if roi else None)
    model, reporting = open_model(settings.model), reported(performance_report, watcher)
    if extras := dict.fromkeys(title for entry in entries for title, _ in entry.extras):
        watcher.note(f"Columns that are only copied to the table: {', '.join(extras)}.")
    make_writable_folder(out)
    with output_lock(out, watcher.note), scratch_space(out):
        store = ResultStore(out)
        tables = CohortTables(store, paths)
        plan = make_plan(entries, store, settings, model)
        run = CohortRun(
            plan,
            store,
            tables,
            watcher,
            work=run_job,
            failure=SlideJob.failure,
            slide_done=watcher.slide_done,
            claimed=partial(remember_sources, store, plan),
            whole=as_whole,
        )

        @contextmanager
        def started() -> Iterator[Pool]:
            files = [file for job in plan.jobs for file in (job.slide.path, job.roi) if file]
            with (
                working_pool(
                    workers,
                    client,
                    watcher,
                    pixels=run.effort,
                    device=device,
                    wanted=lambda: run.breadth_left,
                    files=(files + ([model.path] if settings.model else []), out / WORKING),
                ) as pool,
                reporting(pool),
            ):
                yield pool

        run.finish(started(), local=client is None)
        if performance_report and not plan.jobs:
            watcher.note("No slide needed work, so there is no performance report.")
    rows, extra_columns = flat_rows(store)
    by_name = {row["slide"]: row for row in rows}
    return pd.DataFrame([by_name[entry.name] for entry in entries], columns=COLUMNS + extra_columns)
