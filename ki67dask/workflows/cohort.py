"""Score slides into one output folder. A slide that fails does not stop the others."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

import pandas as pd

from ki67dask.cluster.pool import Pool
from ki67dask.errors import Ki67Error, WorkerCrashError, is_disk_full
from ki67dask.files import make_writable_folder, remove, sole_writer
from ki67dask.locations import AnyPath, Location, StorageError, locate
from ki67dask.nuclei.model_file import open_model
from ki67dask.workflows.cohort_tables import SCORES, CohortTables, flat_rows
from ki67dask.workflows.flight import fly
from ki67dask.workflows.inputs import gather
from ki67dask.workflows.planning import Inputs, Plan, locate_all, make_plan
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Pace, Watcher, check_cluster, reported, working_pool
from ki67dask.workflows.settings import Settings
from ki67dask.workflows.slide_job import SlideJob, run_job
from ki67dask.workflows.sources import remember_sources
from ki67dask.workflows.store import COLUMNS, WORKING, ResultStore, SlideScore

if TYPE_CHECKING:
    from distributed import Client

# For the time left: a slide's report and colour model cost about as much as this many pixels.
_PIXELS_A_SLIDE = 5 * 10**6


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
    with sole_writer(out, watcher.note), _scratch_space(out):
        store = ResultStore(out)
        tables = CohortTables(store, paths)
        run = _Run(make_plan(entries, store, settings, model), store, tables, watcher)
        try:
            if client is None or not run.plan.jobs:
                run.begin()
            if jobs := run.plan.jobs:
                files = [file for job in jobs for file in (job.slide.path, job.roi) if file]
                with (
                    working_pool(
                        workers,
                        client,
                        watcher,
                        pixels=sum(map(_effort, jobs)),
                        device=device,
                        wanted=lambda: run.breadth_left,
                        files=(files + ([model.path] if settings.model else []), out / WORKING),
                    ) as pool,
                    reporting(pool),
                ):
                    if not run.begun:  # Nothing changes until the cluster has passed its checks.
                        run.begin()
                    run.score_all(pool)
            elif performance_report:
                watcher.note("No slide needed work, so there is no performance report.")
        except BaseException:
            _clear_scratch(out)  # On a full disk, this makes room for the tables.
            with suppress(OSError, Ki67Error):  # The first error is the one to tell.
                if run.begun:
                    tables.write()
            raise
        tables.write()
    rows, extra_columns = flat_rows(store)
    by_name = {row["slide"]: row for row in rows}
    return pd.DataFrame([by_name[entry.name] for entry in entries], columns=COLUMNS + extra_columns)


def _effort(job: SlideJob) -> int:
    return job.pixels + _PIXELS_A_SLIDE


def _clear_scratch(out: Location) -> None:
    with suppress(OSError, StorageError):  # A cancelled task may still be writing.
        remove(out / WORKING)


@contextmanager
def _scratch_space(out: Location) -> Iterator[None]:
    """Clear what a killed run left, and what this one leaves. Explain a full disk."""
    _clear_scratch(out)
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise Ki67Error(
            f"The disk that holds {out} is full; free some room and run the same command again, "
            "which keeps the finished slides. --dry-run tells how much it needs."
        ) from error
    finally:
        _clear_scratch(out)


class _Run:
    def __init__(self, plan: Plan, store: ResultStore, tables: CohortTables, watcher: Watcher):
        self.plan, self.store, self.tables, self.watcher = plan, store, tables, watcher
        self.breadth_left = sum(job.breadth for job in plan.jobs)
        self.begun = False

    def begin(self) -> None:
        """Take outdated rows out of the table now, so that it never mixes them with new ones."""
        plan, store, note = self.plan, self.store, self.watcher.note
        self.begun = True
        if store.outdated(plan.claims):
            self.tables.write()  # A kill may have left it behind the slides' statuses.
            note(
                f"Some results will change, so the table is kept as {self.tables.set_aside(SCORES)}"
            )
        store.claim(plan.claims, plan.settled)
        remember_sources(store, plan)
        self.tables.write()
        for name in plan.settled:
            self.watcher.slide_done(store.score_of(name))
        firsts: dict[str, str] = {}
        twins = [
            f"{name} = {firsts[claim.wanted]}"
            for name, claim in plan.claims.items()
            if claim.wanted and firsts.setdefault(claim.wanted, name) != name
        ]
        if twins:
            more = f", and {len(twins) - 5:,} more" * (len(twins) > 5)
            note(f"Check the paths of these, which are one image: {', '.join(twins[:5])}{more}.")
        if others := len(store.rows()) - len(plan.claims):
            note(
                f"The tables also hold {others:,} slide{'s' * (others > 1)} of earlier runs. To "
                "leave one out, delete its folder and run this again."
            )

    def score_all(self, pool: Pool) -> None:
        jobs, began, unwritten = self.plan.jobs, time.monotonic(), False
        done = pixels = effort = 0
        whole_effort = sum(map(_effort, jobs))

        def run(job: SlideJob, own: Pool) -> SlideScore:
            return run_job(job, self.store.folder(job.name), own)

        self.watcher.pace(Pace(0, len(jobs)))
        with closing(fly(jobs, run, pool, self.watcher)) as ticks:
            for ended in ticks:
                for job, result in ended:
                    if isinstance(result, WorkerCrashError):
                        result = job.failure(f"{job.slide.path}: {result}")
                    self.store.set_score(result)
                    done, pixels, effort = done + 1, pixels + job.pixels, effort + _effort(job)
                    self.breadth_left -= job.breadth
                if ended or unwritten:
                    unwritten = not self.tables.write_if_due()
                for job, _ in ended:
                    self.watcher.slide_done(self.store.score_of(job.name))
                if ended:
                    seconds = time.monotonic() - began
                    left = seconds * (whole_effort - effort) / effort
                    self.watcher.pace(Pace(done, len(jobs), pixels, seconds, left))
