"""The one loop: take slides through a method into a folder. A slide that fails stops no other."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic
from uuid import uuid4

from ki67dask.cluster.local import is_worth_starting
from ki67dask.cluster.tasks import computing_on
from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.plan import Plan, make_plan
from ki67dask.cohort.scheduling import Queued, run_slides
from ki67dask.cohort.slide_task import Outcome, SlideTask
from ki67dask.cohort.sources import remember_sources
from ki67dask.cohort.store import ResultStore, RowT
from ki67dask.cohort.tables import Tables
from ki67dask.cohort.watcher import Progress
from ki67dask.cohort.workers import Workers
from ki67dask.collector import collecting_seldom
from ki67dask.errors import Ki67Error, is_disk_full
from ki67dask.storage.files import (
    WORKING,
    clear_scratch,
    make_folder,
    make_writable_folder,
    output_lock,
    replace_text,
)
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import versions
from ki67dask.storage.threads import map_in_threads
from ki67dask.wording import first_few

if TYPE_CHECKING:
    from distributed import Client

# For the time left: a slide's report and colour model cost about as much as this many pixels.
_PIXELS_A_SLIDE = 5 * 10**6
# A slide has steps that only one worker can do, and they take about as long as this many pixels.
_SERIAL_PIXELS = 8 * 4096**2
_FEWEST_FOR_A_CLUSTER = 5  # Fewer summaries are done before workers would have started.


def run_cohort(
    method: Method[RowT],
    entries: Sequence[SlideEntry],
    out: Location,
    workers: Workers,
    *,
    check: Callable[[ResultStore[RowT]], None] = lambda store: None,
    entered: Callable[[], None] = lambda: None,
) -> ResultStore[RowT]:
    """Do what is not done yet, and leave the folder's tables current. Call it inside `workers`.

    `check` may refuse the folder, and `entered` is told when the slides have their places in it.
    """
    make_writable_folder(out)
    with output_lock(out, workers.watcher.note), scratch_space(out):
        check(store := ResultStore(out, method.command, method.row))
        tables = Tables(method.tables, store, entries)
        run = _Run(method, make_plan(method, entries, store), store, tables, workers)
        try:
            # Nothing changes until a remote cluster has passed its checks.
            client = None if workers.is_local else run.connect()
            run.begin()
            if method.tables:
                remember_sources(store, run.plan)
            entered()
            run.work(client or run.connect())
        except BaseException as error:
            workers.__exit__(type(error), error, error.__traceback__)
            if isinstance(error, Exception):
                run.check_folder()
            clear_scratch(out / WORKING)  # On a full disk, this makes room for the tables.
            with suppress(OSError, Ki67Error):  # The first error is the one to tell.
                if run.begun:
                    tables.write()
            raise
        run.check_folder()
        tables.write()
    return store


@contextmanager
def scratch_space(out: Location) -> Iterator[None]:
    """Clear what a killed run left, and what this one leaves. Explain a full disk."""
    clear_scratch(out / WORKING)
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise Ki67Error(
            f"The disk that holds {out} is full; free some room and run the same command again, "
            "which keeps the finished slides. `score --dry-run` tells how much it needs."
        ) from error
    finally:
        clear_scratch(out / WORKING)


def _parallelism(job: Job) -> int:
    return 1 + job.pixels // _SERIAL_PIXELS


@dataclass
class _Run(Generic[RowT]):
    method: Method[RowT]
    plan: Plan[RowT]
    store: ResultStore[RowT]
    tables: Tables
    workers: Workers
    begun: bool = False
    id: str = field(default_factory=lambda: uuid4().hex)

    def connect(self) -> Client | None:
        """None if this process would be done before workers had started."""
        jobs = self.plan.jobs.values()
        pixels = sum(job.pixels + _PIXELS_A_SLIDE for job in jobs)
        summaries = len(jobs) < _FEWEST_FOR_A_CLUSTER and not any(job.pixels for job in jobs)
        small = not is_worth_starting(pixels)
        if not jobs or ((summaries or small) and self.workers.is_default):
            return None
        self.workers.wanted = sum(map(_parallelism, jobs))
        files = [file for job in jobs for file in (*(one.path for one in job.slides), *job.files)]
        shared = list(filter(None, files)), self.store.out / WORKING
        return self.workers.start(pixels=pixels, files=shared)

    def begin(self) -> None:
        """Take outdated rows out of the table now, so that it never mixes them with new ones."""
        plan, store, note = self.plan, self.store, self.workers.watcher.note
        make_folder(store.out / WORKING)
        replace_text(store.out / WORKING / self.id, "")
        self.begun = True
        if dropped := store.dropped(plan.entries):
            note(
                f"Left out of the tables, as no longer listed by these names: "
                f"{first_few(dropped)}. Their folders are kept."
            )
        if self.method.tables and store.outdated(plan.entries):
            self.tables.write()  # A kill may have left it behind the slides' statuses.
            note(f"Some results will change, so the table is kept as {self.tables.set_aside()}")
        for entry in plan.entries:
            if entry.name in store and entry.patient != store.patient(entry.name):
                self.method.rename_patient(store.folder(entry.name), entry.patient)
        store.enter(plan.entries, plan.settled)
        self.tables.write()
        for name in plan.jobs if self.method.keeps_earlier else ():
            if kept := store.set_aside(name):
                note(f"Earlier results are kept as {kept}")
        for name in plan.settled:
            self.method.announce(store.row_of(name))
        if not self.method.tables:
            return
        firsts: dict[str, str] = {}
        twins = [
            f"{entry.name} = {firsts[entry.fingerprint]}"
            for entry in plan.entries
            if entry.fingerprint and firsts.setdefault(entry.fingerprint, entry.name) != entry.name
        ]
        if twins:
            note(f"Check the paths of these, which are one image: {first_few(twins)}.")
        if others := len(store.rows()) - len(plan.entries):
            note(
                f"The tables also hold {others:,} slide{'s' if others > 1 else ''} of earlier "
                "runs. To leave one out, take it out of its manifest or delete its folder, and run "
                "again."
            )

    def check_folder(self) -> None:
        """Workers would make a folder of the same name again, and fill in only the later slides."""
        if self.begun and not (self.store.out / WORKING / self.id).exists():
            raise Ki67Error(
                f"{self.store.out} was moved, deleted or disconnected during the run; when it is "
                "back, run the same command again, which keeps the results that it finds there."
            )

    def work(self, client: Client | None) -> None:
        jobs, watcher, began = self.plan.jobs, self.workers.watcher, time.monotonic()
        if not jobs:
            return
        whole_effort = sum(job.pixels + _PIXELS_A_SLIDE for job in jobs.values())
        progress, failed, unwritten = Progress(0, len(jobs)), 0, False
        watcher.pace(progress)
        self._tell_dashboard(client, progress, failed)
        try:
            with closing(self._outcomes(client)) as ticks:
                for ended in ticks:
                    if ended or unwritten:
                        self.check_folder()
                    rows = map_in_threads(self._place, ended)
                    for row in rows:
                        self.store.set_row(row)
                    if rows or unwritten:
                        unwritten = not self.tables.write_if_due()
                    if not rows:
                        continue
                    for row in rows:
                        self.method.announce(self.store.row_of(row.slide))
                    own = [jobs[row.slide] for row in rows]
                    self.workers.wanted -= sum(map(_parallelism, own))
                    done, seconds = progress.done + len(rows), time.monotonic() - began
                    pixels = progress.pixels + sum(job.pixels for job in own)
                    left = seconds * (whole_effort / (pixels + done * _PIXELS_A_SLIDE) - 1)
                    watcher.pace(progress := Progress(done, len(jobs), pixels, seconds, left))
                    failed += sum(row.status == "failed" for row in rows)
                    self._tell_dashboard(client, progress, failed, [row.slide for row in rows])
        finally:
            self._tell_dashboard(client, progress, failed, over=True)

    def _outcomes(self, client: Client | None) -> Generator[list[tuple[SlideTask, Outcome]]]:
        slides, scratch, watcher = [], self.store.out / WORKING, self.workers.watcher
        for name, job in self.plan.jobs.items():
            stored = self.store.folder(name) if job.reuses else None
            side = max(max(slide.bounds.shape) for slide in job.slides) if job.pixels else 0
            task = SlideTask(name, job.run, scratch / uuid4().hex, stored)
            small = side <= 2 * min(self.method.block_px, 2048)
            slides.append(Queued(task, _parallelism(job), small))
        if client:
            yield from run_slides(slides, client, self.id, watcher, self.workers.gpu_resource)
            return
        for slide in slides:
            with computing_on(None, watcher.progress), collecting_seldom():
                outcome = slide.task.run_here()
            yield [(slide.task, outcome)]

    def _place(self, ended: tuple[SlideTask, Outcome]) -> RowT:
        (task, outcome), method = ended, self.method
        job = self.plan.jobs[task.name]
        try:
            if isinstance(outcome, str):
                return method.failure(task.name, outcome, job)
            folder, record = outcome
            stamps = {key: getattr(job, key) for key in ("fingerprint", "measurements", "revision")}
            self.store.place(
                task.name,
                folder,
                {"versions": versions()} | record | stamps,
                files=method.files,
                measured_files=method.measured_files,
                reuses=job.reuses,
            )
            return method.row(**record["score"])
        except PermissionError as error:
            locked = Path(error.filename or "a file").name
            message = (
                f"Cannot replace {locked} in {self.store.folder(task.name)}, which is open in "
                "another program or is read-only; close it, and run the same command again."
            )
            return method.failure(task.name, message, job)
        finally:
            clear_scratch(task.scratch)

    def _tell_dashboard(
        self,
        client: Client | None,
        progress: Progress,
        failed: int,
        ended: Sequence[str] = (),
        *,
        over: bool = False,
    ) -> None:
        if client and client.status == "running":
            from ki67dask.cluster.dashboard import TOPIC

            run: dict[str, Any] = {
                "run": self.id,
                "client": client.id,
                "command": self.method.command,
            }
            run |= asdict(progress) | {"failed": failed, "ended": ended, "over": over}
            with suppress(OSError):  # The next look at the workers tells of a lost scheduler.
                client.log_event(TOPIC, run)
