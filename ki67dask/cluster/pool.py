"""Run one step's tasks on Dask workers, with results in order and memory bounded."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from ki67dask.cluster.local import GPU
from ki67dask.errors import Ki67Error

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # the step, tasks done, tasks in all

# Enough that a slow task does not idle the other workers; few enough to bound results in memory.
ITEMS_IN_FLIGHT_PER_THREAD = 4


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
            threads = max(sum(self.client.nthreads().values()), 1)
            results = _submit(
                self.client, stages, items, window or ITEMS_IN_FLIGHT_PER_THREAD * threads
            )
        else:
            results = map(partial(run_stages, stages), items)
        self._report(step, 0, len(items))
        for done, result in enumerate(results, 1):
            self._report(step, done, len(items))
            yield result

    def _report(self, step: str, done: int, total: int) -> None:
        if self.progress and total:
            self.progress(step, done, total)


def worker_kinds(client: Client | None) -> tuple[list[str], list[str]]:
    """The addresses of the workers that declare a GPU, and of the others."""
    workers = client.scheduler_info(n_workers=-1)["workers"] if client else {}
    gpus = [name for name, worker in workers.items() if worker["resources"].get(GPU, 0) >= 1]
    return gpus, [name for name in workers if name not in gpus]


def run_stages(stages: Sequence[Stage], item: Any) -> Any:
    results: list[Any] = []
    for stage in stages:
        results.append(stage.task(item, *results))
    return results[-1]


def _submit(
    client: Client, stages: Sequence[Stage], items: Sequence[Any], window: int
) -> Iterator[Any]:
    # A GPU worker's one thread is kept for feeding its GPU, as long as there are others.
    gpus, others = worker_kinds(client)
    preferred = others if gpus and others else None

    def begin(item: Any) -> Future[Any]:
        futures: list[Future[Any]] = []
        for stage in stages:
            name = getattr(stage.task, "func", stage.task).__name__.strip("_")
            # `submit` keeps resources, which Dask may drop when it optimises an array's graph.
            future = client.submit(
                _Attempt(stage.task, item),
                *futures,
                key=f"{name}-{uuid4().hex}",
                resources=stage.resources or None,
                workers=None if stage.resources else preferred,
                allow_other_workers=bool(preferred) and not stage.resources,
            )
            futures.append(future)
        return futures[-1]

    waiting = deque(items)
    running: deque[Future[Any]] = deque()
    try:
        while waiting or running:
            while waiting and len(running) < window:
                running.append(begin(waiting.popleft()))
            result = running.popleft().result()
            if isinstance(result, Exception):
                raise result
            yield result
    except Exception:
        # The caller is about to clear up, and a task that is still running would write again.
        client.gather(list(running), errors="skip")
        raise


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
