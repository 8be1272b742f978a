"""Keep the workers busy with slides, however many wait. The client submits one task for each.

While many slides wait, each runs as one task on one worker, which hands only the network's blocks
to GPU workers, and only if it has no GPU itself. The last slides are shared: their task hands all
their blocks to the whole cluster.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from ki67dask.cluster.resources import GPU
from ki67dask.cluster.tasks import list_workers
from ki67dask.cohort.slide_task import Outcome, SlideTask
from ki67dask.cohort.watcher import Watcher
from ki67dask.errors import ClusterError, WorkerCrashError

if TYPE_CHECKING:
    from distributed import Client, Future

_TICK_S, _POLL_S = 0.5, 3
# A slide is not worth sharing while slides of this many times its size wait. On a larger cluster,
# sharing more would keep the scheduler busy.
_MOST_BEHIND = 16


@dataclass(frozen=True)
class Queued:
    task: SlideTask
    parallelism: int  # how many workers it could keep busy
    small: bool  # Its steps are too short to be worth tasks of their own.


def is_shared(slide: Queued, *, behind: int, threads: int) -> bool:
    """`behind` is the parallelism of all the slides that wait."""
    return not slide.small and behind < min(threads, _MOST_BEHIND) * slide.parallelism


def run_slides(
    slides: list[Queued], client: Client, run_id: str, watcher: Watcher, gpu_resource: str
) -> Generator[list[tuple[SlideTask, Outcome]]]:
    """Twice a second or more, the slides that have ended. Closing this cancels the rest.

    Dask blames a worker's death on all of its tasks. So a slide with that error has another turn at
    the end, alone, and only then is the error its own.
    """
    from distributed import KilledWorker, span

    from ki67dask.cluster.dashboard import TOPIC

    waiting, suspects, alone = deque(slides), deque[Queued](), len(slides) == 1
    running: dict[Future[Outcome], tuple[Queued, int]] = {}  # with the threads that each takes
    finished, steps = SimpleQueue["Future[Outcome]"](), dict[str, tuple[str, int, int]]()
    behind, capacity = sum(one.parallelism for one in slides), _Capacity(client, gpu_resource)

    def hear(event: tuple[float, dict[str, Any]]) -> None:
        if (said := event[1])["run"] == run_id and "slide" in said:
            steps[said["slide"]] = f"{said['slide']}: {said['step']}", said["done"], said["total"]

    client.subscribe_topic(TOPIC, hear)
    try:
        while waiting or running or suspects:
            if not (waiting or running):
                waiting.append(suspects.popleft())
                alone, behind = True, waiting[0].parallelism
            threads = capacity.threads(watcher)
            # Twice the threads' worth hides the waits between steps.
            room = 2 * threads - sum(taken for _, taken in running.values())
            while waiting and room > 0:
                slide = waiting.popleft()
                behind -= slide.parallelism
                # A user's detector takes the GPU a task at a time, which only Dask can see to.
                shared = gpu_resource == GPU or is_shared(slide, behind=behind, threads=threads)
                # Earlier slides go first, so that they finish and free their disk.
                run = partial(
                    slide.task.run_on_worker,
                    run_id,
                    gpu_resource,
                    shared=shared,
                    priority=len(waiting),
                )
                with span("ki67dask", slide.task.name):
                    future = client.submit(
                        run, key=(f"slide-{uuid4().hex}", 0), priority=len(waiting)
                    )
                future.add_done_callback(finished.put)
                running[future] = slide, (taken := min(slide.parallelism, threads) if shared else 1)
                room -= taken
            ended = []
            with suppress(Empty):
                future = finished.get(timeout=_TICK_S)
                while True:
                    slide, _ = running.pop(future)
                    steps.pop(slide.task.name, None)
                    try:
                        ended.append((slide.task, future.result()))
                    except (KilledWorker, WorkerCrashError):
                        if alone:
                            ended.append((slide.task, f"{slide.task.name}: {WorkerCrashError()}"))
                        else:
                            suspects.append(slide)
                    future.release()
                    future = finished.get_nowait()
            oldest = (steps.get(slide.task.name) for slide, _ in running.values())
            if step := next(filter(None, oldest), None):
                watcher.progress(*step)
            yield ended
    except CancelledError as error:
        raise ClusterError from error
    finally:
        for future in running:
            future.release()
        if client.status == "running":
            client.unsubscribe_topic(TOPIC)


class _Capacity:
    """The scheduler's answer grows with the cluster, so it is not asked at every tick."""

    def __init__(self, client: Client, gpu_resource: str) -> None:
        self._client, self._resource = client, gpu_resource
        self._due, self._threads, self._gpus = 0.0, 0, False

    def threads(self, watcher: Watcher) -> int:
        if time.monotonic() >= self._due or self._client.status != "running":
            workers = list_workers(self._client).values()
            threads = sum(worker["nthreads"] for worker in workers)
            gpus = any(worker["resources"].get(self._resource) for worker in workers)
            if self._threads and not threads:
                watcher.note("The cluster has no workers just now; waiting for one.")
            elif self._gpus and not gpus:
                watcher.note(
                    "The last GPU worker has left, and its tasks wait for another. If none will "
                    "come, stop this and run it again, which goes on without."
                )
            self._due, self._threads, self._gpus = time.monotonic() + _POLL_S, threads, gpus
        return max(self._threads, 1)
