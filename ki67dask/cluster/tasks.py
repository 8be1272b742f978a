"""Compute a step's tasks now: on a command's cluster, or else wherever Dask would.

Steps take no client. A command says once, with `computing_on`, where they run and who hears of
their progress. Outside that, they run on the user's own `Client`, or on Dask's threads.
"""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import dask.base
from dask.system import CPU_COUNT

from ki67dask.cluster.graphs import delay, task_name
from ki67dask.errors import ClusterError, WorkerCrashError

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

T = TypeVar("T")
U = TypeVar("U")
OnProgress = Callable[[str, int, int], None]  # the step, tasks done, tasks in all


@dataclass(frozen=True)
class _Setting:
    client: Client | None = None  # With none, tasks run in turn, in this thread.
    progress: OnProgress = lambda step, done, total: None
    priority: int = 0
    gpu_resource: str = ""  # of the cluster's GPU workers, if a command has checked them


_setting: ContextVar[_Setting | None] = ContextVar("setting", default=None)


@contextmanager
def computing_on(
    client: Client | None,
    progress: OnProgress = _Setting.progress,
    *,
    priority: int = 0,
    gpu_resource: str = "",
) -> Iterator[None]:
    """Run this thread's steps on `client`, or with None, in this thread. `progress` may raise."""
    before = _setting.set(_Setting(client, progress, priority, gpu_resource))
    try:
        yield
    finally:
        _setting.reset(before)


def _current() -> _Setting | None:
    """None where Dask decides. A user's own task does its steps itself, and waits on no other."""
    if not (setting := _setting.get()) and (distributed := sys.modules.get("distributed")):
        with suppress(ValueError):
            distributed.get_worker()
            return _Setting()
    return setting


def dask_decides() -> bool:
    return _current() is None


def checked_gpu_resource() -> str:
    return (_current() or _Setting()).gpu_resource


def current_client() -> Client | None:
    setting = _current()
    client: Client | None = (
        setting.client if setting else getattr(dask.base.get_scheduler(), "__self__", None)
    )
    return client


def list_workers(client: Client) -> dict[str, dict[str, Any]]:
    """By address, each worker's `nthreads`, `resources` and so on."""
    if client.status != "running" or client.scheduler is None:
        raise ClusterError
    try:
        return dict(client.sync(client.scheduler.identity, n_workers=-1)["workers"])
    except OSError as error:
        raise ClusterError from error


def parallelism() -> int:
    """How many tasks can run at once."""
    if client := current_client():
        return sum(worker["nthreads"] for worker in list_workers(client).values())
    return int(CPU_COUNT) if dask_decides() else 1


def report_step(step: str) -> None:
    """For a step that has no tasks."""
    (_current() or _Setting()).progress(step, 0, 1)


def map_tasks(step: str, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """`function` of each item, in the items' order. Only what is not yet taken is held."""
    if not items:
        return
    if not (setting := _current()):
        yield from dask.base.compute(*delay(function, [(item,) for item in items]))
    elif setting.client:
        name, client = task_name(function), setting.client
        waiting = deque(
            client.map(function, items, key=name, pure=False, priority=setting.priority)
        )
        yield from _results(client, waiting, setting, step)
    else:
        for done, item in enumerate(items):
            setting.progress(step, done, len(items))
            yield function(item)


def run_tasks(step: str, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    return list(map_tasks(step, function, items))


def compute(
    step: str,
    values: Sequence[Delayed],
    *,
    resource: str = "",
    meanwhile: Callable[[], object] | None = None,
) -> list[Any]:
    """As `dask.compute`. If they need a `resource` that this worker lacks, others compute them.

    `meanwhile` is called only if this thread would otherwise wait.
    """
    if not (setting := _current()) or not values:
        return list(dask.base.compute(*values))
    client = setting.client
    if resource and not client:
        from distributed import get_client, get_worker

        client = None if resource in get_worker().state.total_resources else get_client()
    if not client:
        left = {one.key for one in values}

        def after_task(key: Any, *_: Any) -> None:
            left.discard(key)
            setting.progress(step, len(values) - len(left), len(values))

        callbacks = [(None, None, None, after_task, None)]
        return list(dask.base.compute(*values, scheduler="synchronous", callbacks=callbacks))
    waiting = deque(client.compute(list(values), priority=setting.priority))
    with _stopped_on_error(client, waiting):
        if meanwhile:
            meanwhile()
    return list(_results(client, waiting, setting, step))


def _results(
    client: Client, waiting: deque[Future[U]], setting: _Setting, step: str
) -> Iterator[U]:
    """In order. Each is taken off its worker, which so holds few."""
    total = len(waiting)
    with _stopped_on_error(client, waiting):
        while waiting:
            _wait(waiting[0], setting, step, total - len(waiting), total)
            yield waiting.popleft().result()


def _wait(future: Future[Any], setting: _Setting, step: str, done: int, total: int) -> None:
    """Until it has a result. If it has an error, that is raised."""
    while True:
        setting.progress(step, done, total)
        if future.done():
            break
        with suppress(TimeoutError):
            future.exception(timeout=1)
    if future.status in ("error", "cancelled"):
        future.result()


@contextmanager
def _stopped_on_error(client: Client, futures: Sequence[Future[Any]]) -> Iterator[None]:
    """The caller will clear up after an error, and a task that still ran would write again."""
    from distributed import KilledWorker

    try:
        yield
    except CancelledError as error:
        raise ClusterError from error
    except BaseException as error:
        keys = {future.key for future in futures}
        for future in futures:
            future.release()
        if isinstance(error, KilledWorker):
            raise WorkerCrashError from error
        while isinstance(error, Exception) and client.status == "running":
            if True not in client.run(_is_running, keys, on_error="ignore").values():
                break
            time.sleep(0.1)
        raise


def _is_running(keys: set[Any], dask_worker: Any) -> bool:
    return not keys.isdisjoint(dask_worker.active_keys)
