"""The cluster that a job runs on, and how the job tells of its progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ki67dask.cluster.checks import check_shared_storage, check_versions
from ki67dask.cluster.local import local_cluster, local_gpus
from ki67dask.cluster.pool import Pool, workers_of
from ki67dask.errors import UsageError
from ki67dask.inference.routing import DeviceChoice, require_gpu
from ki67dask.storage.files import make_writable_folder, replace_bytes
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.workflows.remote import Remote

if TYPE_CHECKING:
    from distributed import Client

    from ki67dask.workflows.regions.row import SlideRegions
    from ki67dask.workflows.store import SlideScore

MAX_WORKERS = 512


@dataclass(frozen=True)
class Pace:
    """How far a run has come with the slides that needed work."""

    done: int
    total: int
    pixels: int = 0  # of those done, at full resolution
    seconds: float = 0
    seconds_left: float | None = None


class Watcher:
    """Told what a job is doing, in the caller's thread. Override what you want to hear."""

    def note(self, text: str) -> None:
        """The dashboard's address, the room that a job needs, and the like.

        A cluster that the job has started may call this from another thread.
        """

    def progress(self, step: str, done: int, total: int) -> None:
        """The tasks of one step; in a cohort, of the slide that has been in flight longest."""

    def slide_done(self, score: SlideScore) -> None: ...

    def regions_done(self, row: SlideRegions) -> None: ...

    def pace(self, pace: Pace) -> None: ...


def check_cluster(
    workers: int | None, client: Client | Remote | None, device: DeviceChoice
) -> None:
    """Refuse what cannot work, before anything starts."""
    if workers is not None and client:
        raise UsageError("--workers is for a cluster on this machine; leave it out with another.")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}.")
    if isinstance(client, Remote):
        if (recipe := client.recipe) and device == "gpu" and not recipe.gpu:
            raise UsageError(
                f"A GPU was asked for, but {client.cluster} has no GPU pool; add one, or leave "
                "out --device."
            )
    elif device == "gpu" and (client or not local_gpus()):
        require_gpu(Pool(client))


@contextmanager
def working_pool(
    workers: int | None,
    client: Client | Remote | None,
    watcher: Watcher,
    *,
    pixels: float,
    device: DeviceChoice = "cpu",
    wanted: Callable[[], int] = lambda: 1,
    files: tuple[Sequence[Location], Location] | None = None,
) -> Iterator[Pool]:
    """A pool on `client`, or on a local cluster. A cluster that this starts ends with the `with`.

    `wanted` tells how many workers the work that is left could use. `files` are the inputs and
    the scratch folder, which other machines' workers are checked for.
    """
    with ExitStack() as stack:
        if client is None:
            gpus = [] if device == "cpu" else local_gpus()
            client = stack.enter_context(local_cluster(workers, pixels=pixels, gpus=gpus))
            started = len(client.nthreads())
            watcher.note(
                f"Started {started} worker{'s' if started > 1 else ''}. "
                f"Dashboard: {client.dashboard_link}"
            )
        else:
            remote = None
            if isinstance(client, Remote):
                remote = client
                joining = remote.connect(wanted=wanted, gpus=device != "cpu", note=watcher.note)
                client = stack.enter_context(joining)
                if remote.scheduler:
                    watcher.note(f"Joined {workers_of(client).threads:,} worker threads.")
            check_versions(client)
            if files:
                check_shared_storage(client, *files)
            if remote and device == "gpu":
                require_gpu(Pool(client))
        yield Pool(client, watcher.progress)


def reported(
    path: AnyPath | None, watcher: Watcher
) -> Callable[[Pool], AbstractContextManager[None]]:
    """Check `path` now, and give a `with` that saves Dask's performance report there."""
    if path is None:
        return lambda _: nullcontext()
    first = locate(path)
    others = (first.with_name(f"{first.stem}-{number}{first.suffix}") for number in count(2))
    target = next(free for free in chain([first], others) if not free.exists())
    make_writable_folder(target.parent)

    @contextmanager
    def reporting(pool: Pool) -> Iterator[None]:
        from distributed import performance_report

        assert pool.client
        with TemporaryDirectory(prefix="ki67dask-") as folder, pool.client.as_current():
            page = Path(folder, "report.html")
            report = performance_report(str(page), mode="inline")
            report.__enter__()
            yield
            # Not in a `with`: after Ctrl-C or a lost scheduler, there is no report to wait for.
            report.__exit__(None, None, None)
            replace_bytes(target, page.read_bytes())
        watcher.note(f"Performance report: {target}")

    return reporting
