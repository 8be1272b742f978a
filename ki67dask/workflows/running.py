"""The cluster that a job runs on, and how the job tells of its progress."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ki67dask.cluster.local import local_cluster, local_gpus
from ki67dask.cluster.pool import Pool
from ki67dask.errors import UsageError
from ki67dask.inference.routing import DeviceChoice, require_gpu

if TYPE_CHECKING:
    from distributed import Client

    from ki67dask.workflows.store import SlideScore

MAX_WORKERS = 512


class Watcher:
    """Told what a job is doing. This one says nothing; override what you want to hear."""

    def note(self, text: str) -> None:
        """The dashboard's address, the room that a job needs, and the like."""

    def slide_started(self, name: str, number: int, total: int) -> None: ...

    def progress(self, step: str, done: int, total: int) -> None: ...

    def slide_done(self, score: SlideScore) -> None: ...


def check_cluster(workers: int | None, client: Client | None, device: DeviceChoice) -> None:
    """Refuse what cannot work, before anything starts."""
    if workers is not None and client:
        raise UsageError("Give workers or a client, not both.")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}.")
    if device == "gpu" and (client or not local_gpus()):
        require_gpu(Pool(client))


@contextmanager
def working_pool(
    workers: int | None,
    client: Client | None,
    watcher: Watcher,
    *,
    pixels: float,
    device: DeviceChoice = "cpu",
) -> Iterator[Pool]:
    """A pool on `client`, or on a local cluster that lasts as long as the `with`."""
    with ExitStack() as stack:
        if client is None:
            gpus = [] if device == "cpu" else local_gpus()
            client = stack.enter_context(local_cluster(workers, pixels=pixels, gpus=gpus))
            count = len(client.nthreads())
            watcher.note(
                f"Started {count} worker{'s' * (count > 1)}. Dashboard: {client.dashboard_link}"
            )
        yield Pool(client, watcher.progress)
