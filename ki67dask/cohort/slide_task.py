"""One slide's turn, as one task on a worker. What is wrong with the slide becomes its result."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from ki67dask.cluster.allocator import release_freed_memory
from ki67dask.cluster.tasks import computing_on
from ki67dask.cohort.records import file_hash
from ki67dask.errors import ClusterError, Ki67Error, WorkerCrashError, is_disk_full
from ki67dask.storage.files import clear_scratch, make_folder
from ki67dask.storage.locations import Location

Outcome = tuple[Location, dict[str, Any]] | str  # its files and record, or why it failed
_SECONDS_BETWEEN_EVENTS = 2
_LARGE_SLIDE_S = 10  # A quicker slide frees too little memory to repay faulting it in again.
_SHORTEST_STEP_S = 0.5  # A shorter step is not reported: a photograph has a dozen in this time.


class _CancelledError(Exception):
    """The client no longer waits for this slide."""


@dataclass(frozen=True)
class SlideTask:
    name: str
    run: Callable[[Location, Location | None], dict[str, Any]]
    scratch: Location
    stored: Location | None  # the folder of its measurements

    def run_here(self) -> Outcome:
        """What is raised is not known to be this slide's fault."""
        folder = self.scratch / uuid4().hex[:8]  # If a worker is lost, the next starts clean.
        try:
            make_folder(folder)
            record = self.run(folder, self.stored)
            files = [file for file in folder.iterdir() if file.is_file()] if folder.exists() else []
            return folder, record | {"sha256": {file.name: file_hash(file) for file in files}}
        except Exception as error:
            clear_scratch(folder)
            if isinstance(error, ClusterError | WorkerCrashError) or is_disk_full(error):
                raise
            if isinstance(error, Ki67Error):
                return str(error)
            return (
                f"{self.name} failed ({type(error).__name__}: {error}); run the same command "
                "again, and report this if it comes back."
            )

    def run_on_worker(
        self, run_id: str, gpu_resource: str, *, shared: bool, priority: int
    ) -> Outcome:
        """A `shared` slide gives up its thread, and has the whole cluster compute its steps."""
        from distributed import get_client, get_worker, secede

        from ki67dask.cluster.dashboard import TOPIC

        worker, began, last = get_worker(), time.monotonic(), ("", 0.0)
        state = worker.state.tasks[worker.get_current_task()]
        host = worker.address if worker.name == worker.address else f"{worker.name} ({worker.ip})"
        event = {"run": run_id, "slide": self.name, "host": host, "shared": shared}

        def progress(step: str, done: int, total: int) -> None:
            nonlocal last
            if state.state == "cancelled":  # Dask cannot stop a task that is running.
                raise _CancelledError
            seconds = time.monotonic() - began
            if step == last[0] and seconds - last[1] < _SECONDS_BETWEEN_EVENTS:
                return
            if step != last[0] and seconds > _LARGE_SLIDE_S:
                release_freed_memory()
            at_once, last = shared or not last[0], (step, seconds)
            if at_once:
                tell(step, done, total)
            else:
                later = worker.loop.call_later
                worker.loop.add_callback(later, _SHORTEST_STEP_S, tell, step, done, total)

        def tell(step: str, done: int, total: int) -> None:
            if step == last[0]:  # It is still under way.
                own = {"step": step, "done": done, "total": total}
                worker.log_event(TOPIC, event | own | {"seconds": time.monotonic() - began})

        client = get_client() if shared else None
        if shared:
            secede()
        try:
            with computing_on(client, progress, priority=priority, gpu_resource=gpu_resource):
                return self.run_here()
        finally:
            last = "", 0.0
            if state.state == "cancelled":
                clear_scratch(self.scratch)
