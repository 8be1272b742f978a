"""Run one step's tasks on Dask workers, with results in order and memory bounded."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event, Lock
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary

from ki67dask.cluster.resources import GPU
from ki67dask.errors import ClusterError, Ki67Error, WorkerCrashError

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # the step, tasks done, tasks in all

# Enough that a slow task does not idle the other workers; few enough to bound results in memory.
ITEMS_IN_FLIGHT_PER_THREAD = 4
LOST = (
    "The connection to the Dask scheduler was lost; run the same command again, which keeps what "
    "is finished."
)


@dataclass(frozen=True)
class Stage:
    """One task of a chain. It is given the item, and the results of the stages before it."""

    task: Callable[..., Any]
    resources: dict[str, int] = field(default_factory=dict)  # that its worker must have


@dataclass(frozen=True)
class Pool:
    """Where tasks run: on a `distributed` client's workers, or with none, in this thread."""

    client: Client | None = None
    progress: Progress | None = None
    priority: int = 0  # where pools share workers, the higher goes first
    stop: Event = field(default_factory=Event)  # set by another thread, to cancel the tasks

    def map(
        self, step: str, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """`task` of each item, in the items' order, whichever finishes first."""
        return self.chain(step, [Stage(task)], items)

    def run(self, step: str, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(self.map(step, task, items))

    def chain(
        self, step: str, stages: Sequence[Stage], items: Sequence[Any], *, window: int | None = None
    ) -> Iterator[Any]:
        """The last stage's result for each item. Earlier ones pass from worker to worker.

        No more than `window` items are begun and not yet collected.
        """
        if self.client:
            results = _submit(self, self.client, stages, items, window)
        else:
            results = map(partial(run_stages, stages), items)
        self._report(step, 0, len(items))
        for done, result in enumerate(results, 1):
            self._report(step, done, len(items))
            yield result

    @contextmanager
    def meanwhile(
        self, step: str, task: Callable[[Item], Result], item: Item
    ) -> Iterator[Callable[[], Result]]:
        """Run one task beside the steps in the `with`, which can then ask for its result."""
        if not self.client:
            yield lambda: self.run(step, task, [item])[0]
            return
        with ThreadPoolExecutor(1, "ki67dask-meanwhile") as thread:
            unheard = replace(self, progress=None)
            running = thread.submit(copy_context().run, unheard.run, step, task, [item])

            def result() -> Result:
                self._report(step, 0, 1)
                return running.result()[0]

            yield result

    def _report(self, step: str, done: int, total: int) -> None:
        if self.progress and total:
            self.progress(step, done, total)


@dataclass(frozen=True)
class Workers:
    gpus: list[str]  # the addresses of those that declare a GPU
    others: list[str]
    threads: int


# Every step of every slide asks, and the scheduler's answer grows with the cluster.
_counted: WeakKeyDictionary[Client, tuple[float, Workers]] = WeakKeyDictionary()
_counting = Lock()  # or all slides in flight would ask together


def workers_of(client: Client | None, *, age_s: float = 0) -> Workers:
    """The cluster's workers, as they were at most `age_s` ago."""
    if client is None:
        return Workers([], [], 0)
    with _counting:
        when, workers = _counted.get(client, (0.0, None))
        if workers is None or time.monotonic() - when >= age_s:
            workers = _count_workers(client)
            _counted[client] = time.monotonic(), workers
    return workers


def _count_workers(client: Client) -> Workers:
    if client.status != "running" or client.scheduler is None:
        raise ClusterError(LOST)
    try:
        found = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    except OSError as error:
        raise ClusterError(LOST) from error
    gpus = [name for name, worker in found.items() if worker["resources"].get(GPU, 0) >= 1]
    others = [name for name in found if name not in gpus]
    return Workers(gpus, others, sum(worker["nthreads"] for worker in found.values()))


def run_stages(stages: Sequence[Stage], item: Any) -> Any:
    results: list[Any] = []
    for stage in stages:
        results.append(stage.task(item, *results))
    return results[-1]


def _submit(
    pool: Pool, client: Client, stages: Sequence[Stage], items: Sequence[Any], window: int | None
) -> Iterator[Any]:
    from distributed import KilledWorker

    # The dashboard shows the part before the hyphen, and a span takes tasks by the whole name.
    names = [
        f"{getattr(stage.task, 'func', stage.task).__name__.strip('_')}-{uuid4().hex}"
        for stage in stages
    ]

    def begin(number: int, item: Any, workers: Workers) -> Future[Any]:
        # A GPU worker's one thread is kept for feeding its GPU, as long as there are others.
        preferred = workers.others if workers.gpus and workers.others else None
        futures: list[Future[Any]] = []
        for name, stage in zip(names, stages, strict=True):
            # `submit` keeps resources, which Dask may drop when it optimises an array's graph.
            future = client.submit(
                _Attempt(stage.task, item),
                *futures,
                key=(name, number),
                priority=pool.priority,
                resources=stage.resources or None,
                workers=None if stage.resources else preferred,
                allow_other_workers=bool(preferred) and not stage.resources,
            )
            futures.append(future)
        return futures[-1]

    def wait_for(future: Future[Any]) -> None:
        # Dask's own waits go through its event loop, which a thousand slides would keep busy.
        ended = Event()
        if not future.done():
            future.add_done_callback(lambda _: ended.set())
        while not (future.done() or pool.stop.is_set()):
            if ended.wait(0.25):
                ended.clear()
        if pool.stop.is_set():
            raise CancelledError

    def result_of(future: Future[Any]) -> Any:
        patience_s = 5
        while True:  # If its worker is lost just now, the task has to run again.
            wait_for(future)
            with suppress(TimeoutError):
                return future.result(timeout=patience_s)
            patience_s *= 2

    waiting = deque(enumerate(items))
    running: deque[Future[Any]] = deque()
    try:
        while waiting or running:
            workers = workers_of(client, age_s=1)  # An adaptive cluster grows during a step.
            most = window or ITEMS_IN_FLIGHT_PER_THREAD * max(workers.threads, 1)
            while waiting and len(running) < most:
                running.append(begin(*waiting.popleft(), workers))
            result = result_of(running[0])
            running.popleft()
            if isinstance(result, Exception):
                # The caller is about to clear up, and a task that still runs would write again.
                for future in running:
                    wait_for(future)
                raise result
            yield result
    except KilledWorker as error:
        raise WorkerCrashError(
            "Workers crashed or ran out of memory on this slide, again and again; check the file, "
            "or give each worker more memory, as with fewer --workers."
        ) from error
    except CancelledError as error:
        raise ClusterError(LOST) from error
    finally:
        for future in running:
            future.release()


@dataclass(frozen=True)
class _Attempt:
    """A task that returns an error with a remedy, which a worker would log with a traceback."""

    task: Callable[..., Any]
    item: Any

    def __call__(self, *earlier: Any) -> Any:
        if earlier and isinstance(earlier[-1], Exception):
            return earlier[-1]
        try:
            return self.task(self.item, *earlier)
        except (Ki67Error, OSError) as error:
            return error
