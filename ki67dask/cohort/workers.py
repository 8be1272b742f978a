"""The cluster that a command runs on. It starts when there is work, and ends with the `with`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ki67dask.cluster.checks import check_shared_storage, check_versions
from ki67dask.cluster.local import local_cluster, local_gpus
from ki67dask.cluster.tasks import computing_on, list_workers
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.watcher import Watcher
from ki67dask.errors import UsageError
from ki67dask.inference.routing import NO_GPU, DeviceChoice, check_gpus, gpu_resource
from ki67dask.storage.files import make_writable_folder, replace_bytes
from ki67dask.storage.locations import AnyPath, Location, locate

if TYPE_CHECKING:
    from distributed import Client

MAX_WORKERS = 512
SharedFiles = tuple[Sequence[Location], Location]  # inputs, and a scratch folder


class Workers(ExitStack):
    """Making one refuses what cannot work, before anything starts."""

    def __init__(
        self,
        count: int | None,
        client: Client | Remote | None,
        watcher: Watcher | None,
        device: DeviceChoice = "cpu",
        *,
        pytorch: bool = True,
        performance_report: AnyPath | None = None,
    ) -> None:
        super().__init__()
        self.watcher, self.is_local = watcher or Watcher(), client is None
        self.is_default = self.is_local and count is None and not performance_report
        self.gpu_resource = ""  # that the network's tasks ask for, if they do
        self.wanted = 1  # how many workers the work that is left could use
        self._count, self._given, self._device, self._pytorch = count, client, device, pytorch
        self._client: Client | None = None
        if count is not None and client:
            raise UsageError(
                "--workers is for a cluster on this machine; leave it out with another."
            )
        if count is not None and not 1 <= count <= MAX_WORKERS:
            raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}.")
        if device == "gpu":
            if not isinstance(client, Remote):
                if not (
                    check_gpus(client, device, self.watcher.note, pytorch=pytorch)
                    if client
                    else local_gpus()
                ):
                    raise UsageError(NO_GPU)
            elif client.recipe and not client.recipe.gpu:
                raise UsageError(
                    f"A GPU was asked for, but {client.cluster} has no GPU pool; add one, or "
                    "leave out --device."
                )
        self._report = _free_name(locate(performance_report)) if performance_report else None

    @property
    def has_started(self) -> bool:
        return self._client is not None

    def start(self, *, pixels: float, files: SharedFiles | None = None) -> Client:
        """A local cluster is sized for `pixels`. Another's workers are checked for the `files`."""
        if not self._client:
            self._client = client = self._connect(pixels)
            if not self.is_local:
                check_versions(client)
            if check_gpus(client, self._device, self.watcher.note, pytorch=self._pytorch):
                self.gpu_resource = gpu_resource(pytorch=self._pytorch)
            if self._report:
                self.enter_context(_reporting(client, self._report, self.watcher.note))
        if files and not self.is_local:
            check_shared_storage(self._client, *files)
        return self._client

    @contextmanager
    def computing(self, *, pixels: float, files: SharedFiles | None = None) -> Iterator[None]:
        """Steps inside this run on the cluster."""
        with self:
            client = self.start(pixels=pixels, files=files)
            with computing_on(client, self.watcher.progress, gpu_resource=self.gpu_resource):
                yield

    def _connect(self, pixels: float) -> Client:
        from ki67dask.cluster.dashboard import dashboard_url

        given, note, gpus = self._given, self.watcher.note, self._device != "cpu"
        if given is None:
            cards = local_gpus() if gpus else []
            client = self.enter_context(local_cluster(self._count, pixels=pixels, gpus=cards))
            started = len(list_workers(client))
            note(
                f"Started {started} worker{'s' if started > 1 else ''}. "
                f"Dashboard: {dashboard_url(client)}"
            )
            return client
        if not isinstance(given, Remote):
            return given
        client = self.enter_context(given.connect(wanted=lambda: self.wanted, gpus=gpus, note=note))
        if given.scheduler:
            threads = sum(worker["nthreads"] for worker in list_workers(client).values())
            url = dashboard_url(client)
            where = f" Dashboard, on the scheduler's machine: {url}" if url else ""
            note(f"Joined {threads:,} worker threads.{where}")
        return client


def _free_name(first: Location) -> Location:
    others = (first.with_name(f"{first.stem}-{number}{first.suffix}") for number in count(2))
    make_writable_folder(first.parent)
    return next(free for free in chain([first], others) if not free.exists())


@contextmanager
def _reporting(client: Client, target: Location, note: Callable[[str], None]) -> Iterator[None]:
    from distributed import performance_report

    with TemporaryDirectory(prefix="ki67dask-") as folder, client.as_current():
        page = Path(folder, "report.html")
        report = performance_report(str(page), mode="inline")
        report.__enter__()
        yield
        # Not in a `with`: after Ctrl-C or a lost scheduler, there is no report to wait for.
        report.__exit__(None, None, None)
        replace_bytes(target, page.read_bytes())
    note(f"Performance report: {target}")
