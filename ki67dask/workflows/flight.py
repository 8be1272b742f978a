"""Several slides in flight: enough to keep the workers busy, however many wait behind them.

Each has a thread of the client, which goes through its steps and waits for their tasks. The
work between those steps is the client's, which cannot keep up with a large cluster. There, a slide
goes whole to one worker, until so few are left that most workers would have none.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from threading import Event
from typing import Generic, Protocol, TypeVar

from ki67dask.cluster.pool import Pool, workers_of
from ki67dask.errors import WorkerCrashError
from ki67dask.workflows.running import Watcher

# Of the slides' breadth together. The client has a thread for each slide, and memory that follows
# its breadth; a login node allows a user little of either.
MOST_IN_FLIGHT = 1024
FED_THREADS = 16  # of the workers, that the client keeps busy with time to spare
_TICK_S = 0.25


class Work(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def breadth(self) -> int:
        """How many workers it keeps busy, on average over its steps."""


Job = TypeVar("Job", bound=Work)
Result = TypeVar("Result")


def has_room(breadths: Sequence[int], threads: int) -> bool:
    """Whether another slide may start. Twice the threads' worth hides the waits between steps."""
    threads = max(threads, 1)
    busy = sum(min(breadth, threads) for breadth in breadths)
    return busy < min(2 * threads, MOST_IN_FLIGHT)


def goes_whole(breadth: int, behind: int, threads: int) -> bool:
    """Whether the slides that wait, of breadth `behind` in all, would outlast it on one worker."""
    return threads > FED_THREADS and behind >= FED_THREADS * breadth


@dataclass
class _Flying(Generic[Job]):
    job: Job
    breadth: int
    step: tuple[str, int, int] | None = None

    def progress(self, step: str, done: int, total: int) -> None:
        self.step = f"{self.job.name}: {step}", done, total


def fly(
    jobs: Sequence[Job],
    run: Callable[[Job, Pool], Result],
    pool: Pool,
    watcher: Watcher,
    whole: Callable[[Job, Pool], Job] | None = None,
) -> Generator[list[tuple[Job, Result | WorkerCrashError]]]:
    """Several times a second, the jobs that have ended. Closing this cancels the rest.

    `whole` gives a job in the form that one worker does alone, or as it is if there is none.

    Dask blames a worker's death on all of its tasks. So a job with that error has another turn at
    the end, alone, and only then is the error its own.
    """
    waiting, suspects = deque(jobs), deque[Job]()
    flying: dict[Future[Result], _Flying[Job]] = {}
    stop, alone, had = Event(), len(jobs) == 1, workers_of(pool.client)
    behind = sum(job.breadth for job in jobs)
    with ThreadPoolExecutor(MOST_IN_FLIGHT, "ki67dask-slide") as threads:
        try:
            while waiting or flying or suspects:
                if not (waiting or flying):
                    waiting.append(suspects.popleft())
                    alone, behind = True, waiting[0].breadth
                now = workers_of(pool.client, age_s=1)
                if had.threads and not now.threads:
                    watcher.note("The cluster has no workers just now; waiting for one.")
                elif had.gpus and not now.gpus:
                    watcher.note(
                        "The last GPU worker has left, and its tasks wait for another. If none "
                        "will come, stop this and run it again, which goes on without."
                    )
                had, room = now, now.threads
                while waiting and has_room([one.breadth for one in flying.values()], room):
                    job = form = waiting.popleft()
                    behind -= job.breadth
                    if whole and goes_whole(job.breadth, behind, room):
                        form = whole(job, pool)
                    one = _Flying(job, form.breadth)
                    # Earlier slides go first, so that they finish and free their disk.
                    own = replace(pool, progress=one.progress, priority=len(waiting), stop=stop)
                    flying[threads.submit(_in_span, run, form, own)] = one
                ended: list[tuple[Job, Result | WorkerCrashError]] = []
                for future in wait(flying, _TICK_S, FIRST_COMPLETED).done:
                    job = flying.pop(future).job
                    try:
                        ended.append((job, future.result()))
                    except WorkerCrashError as error:
                        if alone:
                            ended.append((job, error))
                        else:
                            suspects.append(job)
                if flying and (step := next(iter(flying.values())).step):
                    watcher.progress(*step)
                yield ended
        finally:
            stop.set()


def _in_span(run: Callable[[Job, Pool], Result], job: Job, pool: Pool) -> Result:
    from distributed import span

    with span("ki67dask", job.name):
        return run(job, pool)
