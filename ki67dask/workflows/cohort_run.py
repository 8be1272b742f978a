"""Take slides through one command into one folder. A slide that fails does not stop the others."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from ki67dask.cluster.pool import Pool
from ki67dask.errors import Ki67Error, WorkerCrashError, is_disk_full
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import clear_scratch
from ki67dask.storage.locations import Location
from ki67dask.workflows.flight import Work, fly
from ki67dask.workflows.ledger import Tables
from ki67dask.workflows.planning import Agenda
from ki67dask.workflows.running import Pace, Watcher
from ki67dask.workflows.store import WORKING, Row, SlideStore

# For the time left: a slide's report and colour model cost about as much as this many pixels.
_PIXELS_A_SLIDE = 5 * 10**6


class SlideWork(Work, Protocol):
    @property
    def slide(self) -> Slide: ...

    @property
    def pixels(self) -> int: ...


Job = TypeVar("Job", bound=SlideWork)


def _effort(job: SlideWork) -> int:
    return job.pixels + _PIXELS_A_SLIDE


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


@dataclass
class CohortRun(Generic[Job, Row]):
    """Use it inside `output_lock` and `scratch_space`."""

    plan: Agenda[Job, Row]
    store: SlideStore[Row]
    tables: Tables
    watcher: Watcher
    work: Callable[[Job, Location, Pool], Row]  # puts a slide's results in its folder
    failure: Callable[[Job, str], Row]
    slide_done: Callable[[Row], None]
    claimed: Callable[[], None] = lambda: None
    whole: Callable[[Job, Pool], Job] | None = None  # as `fly` takes it
    breadth_left: int = 0  # how many workers the slides that are left could use
    _begun: bool = False

    @property
    def effort(self) -> int:
        """In pixels."""
        return sum(map(_effort, self.plan.jobs))

    def finish(self, pool: AbstractContextManager[Pool], *, local: bool) -> None:
        """Do the jobs, entering `pool` only if there are any, and leave the tables current."""
        self.breadth_left = sum(job.breadth for job in self.plan.jobs)
        try:
            if local or not self.plan.jobs:
                self._begin()
            if self.plan.jobs:
                with pool as entered:
                    if not self._begun:  # Nothing changes until the cluster has passed its checks.
                        self._begin()
                    self._work_all(entered)
        except BaseException:
            clear_scratch(self.store.out / WORKING)  # On a full disk, this makes room for tables.
            with suppress(OSError, Ki67Error):  # The first error is the one to tell.
                if self._begun:
                    self.tables.write()
            raise
        self.tables.write()

    def _begin(self) -> None:
        """Take outdated rows out of the table now, so that it never mixes them with new ones."""
        plan, store, note = self.plan, self.store, self.watcher.note
        self._begun = True
        if store.outdated(plan.claims):
            self.tables.write()  # A kill may have left it behind the slides' statuses.
            note(f"Some results will change, so the table is kept as {self.tables.set_aside()}")
        store.claim(plan.claims, plan.settled)
        self.claimed()
        self.tables.write()
        for name in plan.settled:
            self.slide_done(store.score_of(name))
        firsts: dict[str, str] = {}
        twins = [
            f"{name} = {firsts[claim.wanted]}"
            for name, claim in plan.claims.items()
            if claim.wanted and firsts.setdefault(claim.wanted, name) != name
        ]
        if twins:
            more = f", and {len(twins) - 5:,} more" if len(twins) > 5 else ""
            note(f"Check the paths of these, which are one image: {', '.join(twins[:5])}{more}.")
        if others := len(store.rows()) - len(plan.claims):
            note(
                f"The tables also hold {others:,} slide{'s' if others > 1 else ''} of earlier "
                "runs. To "
                "leave one out, delete its folder and run this again."
            )

    def _work_all(self, pool: Pool) -> None:
        jobs, began, unwritten = self.plan.jobs, time.monotonic(), False
        done = pixels = effort = 0
        whole_effort = self.effort

        def run(job: Job, own: Pool) -> Row:
            return self.work(job, self.store.folder(job.name), own)

        self.watcher.pace(Pace(0, len(jobs)))
        with closing(fly(jobs, run, pool, self.watcher, self.whole)) as ticks:
            for ended in ticks:
                for job, result in ended:
                    if isinstance(result, WorkerCrashError):
                        result = self.failure(job, f"{job.slide.path}: {result}")
                    self.store.set_score(result)
                    done, pixels, effort = done + 1, pixels + job.pixels, effort + _effort(job)
                    self.breadth_left -= job.breadth
                if ended or unwritten:
                    unwritten = not self.tables.write_if_due()
                for job, _ in ended:
                    self.slide_done(self.store.score_of(job.name))
                if ended:
                    seconds = time.monotonic() - began
                    left = seconds * (whole_effort - effort) / effort
                    self.watcher.pace(Pace(done, len(jobs), pixels, seconds, left))
