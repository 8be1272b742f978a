"""Start the cluster of a recipe, keep it at the size that the work needs, and take it down."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from ki67dask.cluster.recipe import CpuJobs, GpuJobs, Recipe, SlurmRecipe
from ki67dask.cluster.scaling import Launcher, LaunchError, Scaler
from ki67dask.cluster.signals import unwinding_on_termination
from ki67dask.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_BETWEEN_NOTES = 60
_PAUSE_SECONDS = 0.2


@contextmanager
def started_cluster(
    recipe: Recipe,
    *,
    wanted: Callable[[], int],
    gpus: bool,
    timeout: float | None,
    note: Callable[[str], None],
) -> Iterator[Client]:
    """A client of a new cluster, once each of its pools has a worker. Leaving ends every job.

    Parameters
    ----------
    wanted : How many one-thread CPU workers the remaining work could keep busy.
    gpus : Whether to start the recipe's GPU pool, if it has one.
    timeout : Seconds for the first workers to join. None takes the recipe's.
    note : Told of the dashboard, of delays and of jobs that fail.

    `wanted` and `note` are also called from another thread.
    """
    timeout = recipe.timeout if timeout is None else timeout
    deadline = time.monotonic() + timeout
    pools: list[CpuJobs | GpuJobs] = [recipe.cpu, *([recipe.gpu] if gpus and recipe.gpu else [])]
    with (
        unwinding_on_termination(),
        _scheduler(recipe, timeout=timeout, note=note) as (client, launcher),
    ):
        scaler = Scaler(client, launcher, pools, wanted)
        try:
            _await_workers(scaler, recipe.poll_seconds, deadline, note)
        except LaunchError as error:
            raise UsageError(f"The cluster did not start. {error}") from error
        with _kept_scaled(scaler, recipe.poll_seconds, note):
            yield client


def _scheduler(
    recipe: Recipe, *, timeout: float, note: Callable[[str], None]
) -> AbstractContextManager[tuple[Client, Launcher]]:
    # Each of these needs an extra of its own.
    if isinstance(recipe, SlurmRecipe):
        from ki67dask.cluster.slurm import slurm_scheduler

        return slurm_scheduler(recipe, note=note)
    from ki67dask.cluster.kubernetes import kubernetes_scheduler

    return kubernetes_scheduler(recipe, timeout=timeout, note=note)


def _await_workers(
    scaler: Scaler, poll_seconds: float, deadline: float, note: Callable[[str], None]
) -> None:
    next_poll = time.monotonic()
    next_note = next_poll + _SECONDS_BETWEEN_NOTES
    while not scaler.ready():
        now = time.monotonic()
        if now >= next_poll:
            next_poll = now + poll_seconds
            if problems := scaler.adjust():
                raise LaunchError("\n".join(problems))
        if now > deadline and (delay := scaler.delay()):
            raise LaunchError(
                f"No worker joined in time; put right what follows, or wait longer with "
                f"--timeout.\n{delay}"
            )
        if now >= next_note:
            next_note = now + _SECONDS_BETWEEN_NOTES
            note(f"Waiting for workers. {scaler.delay()}")
        time.sleep(_PAUSE_SECONDS)


@contextmanager
def _kept_scaled(
    scaler: Scaler, poll_seconds: float, note: Callable[[str], None]
) -> Iterator[None]:
    leaving = threading.Event()

    def keep() -> None:
        last: list[str] = []
        while not leaving.wait(poll_seconds):
            try:
                problems = scaler.adjust()
            except Exception as error:  # If this thread ended, no job would be replaced again.
                problems = [str(error) or repr(error)]
            if problems != last and not leaving.is_set():
                for problem in problems:
                    note(f"Trouble with the cluster, which will be tried again. {problem}")
            last = problems

    thread = threading.Thread(target=keep, name="scaler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()  # It may be submitting a job, which must exist before it can be cancelled.
