"""Keep as many jobs as the remaining work can use, and replace those that end.

`SLURMCluster.adapt` cannot do this: it never looks at the queue, so it waits for ever on a job that
failed before its workers joined, and cannot say why a job is pending. It also scales only one kind
of job, and the Kubernetes operator's scaling cannot speak TLS.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ki67dask.cluster.recipe import CpuJobs, GpuJobs
from ki67dask.errors import Ki67Error

if TYPE_CHECKING:
    from distributed import Client

SURPLUS_POLLS = 3  # A job was slow to get, so it is not given up at the first lull.
MOST_POLLS_BETWEEN_TRIES = 64


class LaunchError(Ki67Error):
    """SLURM or Kubernetes refused a request, or a job ended before any of its workers joined."""


@dataclass(frozen=True)
class BatchJob:
    number: int
    gpu: bool

    @property
    def name(self) -> str:
        """Its worker's name too. Dask names several `cpu-3-0`, `cpu-3-1` and so on."""
        return f"{'gpu' if self.gpu else 'cpu'}-{self.number}"


class Launcher(Protocol):
    """Whatever runs jobs. Each method may raise `LaunchError`."""

    def launch(self, job: BatchJob) -> None: ...

    def cancel(self, job: BatchJob) -> None: ...

    def alive(self) -> set[BatchJob]:
        """Those that are waiting or running."""

    def explain(self, job: BatchJob) -> str:
        """Why it has no worker, in sentences."""


def jobs_wanted(pool: CpuJobs | GpuJobs, cpu: CpuJobs | GpuJobs, threads: int) -> int:
    """CPU jobs enough for `threads`; GPU jobs at the same share of their maximum."""
    cpu_jobs = math.ceil(threads / cpu.workers)
    return max(pool.minimum, min(pool.maximum, math.ceil(cpu_jobs * pool.maximum / cpu.maximum)))


class Scaler:
    """`pools` are the CPU pool, and the GPU pool if one is to run."""

    def __init__(
        self,
        client: Client,
        launcher: Launcher,
        pools: Sequence[CpuJobs | GpuJobs],
        wanted: Callable[[], int],
    ) -> None:
        self._client, self._launcher, self._pools, self._wanted = client, launcher, pools, wanted
        self._numbers = itertools.count()
        self._jobs: list[BatchJob] = []
        self._joined: set[BatchJob] = set()
        self._surplus_polls = dict.fromkeys((False, True), 0)
        self._failures = dict.fromkeys((False, True), 0)  # in a row
        self._polls_to_skip = dict.fromkeys((False, True), 0)

    def ready(self) -> bool:
        """Whether every pool has a worker."""
        return len({job.gpu for job in self._workers()}) == len(self._pools)

    def delay(self) -> str:
        """What the first job of each pool without a worker is doing."""
        served = {job.gpu for job in self._workers()}
        first = {job.gpu: job for job in reversed(self._jobs) if job.gpu not in served}
        return "\n".join(self._launcher.explain(job) for job in first.values())

    def adjust(self) -> list[str]:
        """One round of launching and cancelling. Gives what went wrong, to be tried again later."""
        workers = self._workers()
        alive = self._launcher.alive()
        problems = []
        for pool in self._pools:
            try:
                self._forget_ended(pool, alive)
                self._resize(pool, workers)
            except LaunchError as error:
                problems.append(str(error))
                self._failures[pool.gpu] += 1
                pause = min(2 ** self._failures[pool.gpu], MOST_POLLS_BETWEEN_TRIES)
                self._polls_to_skip[pool.gpu] = pause
        return problems

    def _workers(self) -> dict[BatchJob, list[str]]:
        """The addresses of each job's workers."""
        named = {job.name: job for job in self._jobs}
        workers = defaultdict(list)
        for address, worker in self._client.scheduler_info(n_workers=-1)["workers"].items():
            if job := named.get("-".join(str(worker["name"]).split("-")[:2])):
                workers[job].append(address)
        for job in workers.keys() - self._joined:
            self._joined.add(job)
            self._failures[job.gpu] = 0
        return workers

    def _forget_ended(self, pool: CpuJobs | GpuJobs, alive: set[BatchJob]) -> None:
        ended = [job for job in self._jobs if job.gpu == pool.gpu and job not in alive]
        self._jobs = [job for job in self._jobs if job not in ended]
        if failed := [job for job in ended if job not in self._joined]:
            raise LaunchError(
                f"A job ended before any of its workers joined. {self._launcher.explain(failed[0])}"
            )

    def _resize(self, pool: CpuJobs | GpuJobs, workers: dict[BatchJob, list[str]]) -> None:
        jobs = [job for job in self._jobs if job.gpu == pool.gpu]
        surplus = len(jobs) - jobs_wanted(pool, self._pools[0], self._wanted())
        self._surplus_polls[pool.gpu] = self._surplus_polls[pool.gpu] + 1 if surplus > 0 else 0
        if self._polls_to_skip[pool.gpu]:
            self._polls_to_skip[pool.gpu] -= 1
        elif surplus < 0:
            # After a failure, one job shows whether the rest are worth submitting.
            for _ in range(1 if self._failures[pool.gpu] else -surplus):
                job = BatchJob(next(self._numbers), pool.gpu)
                self._launcher.launch(job)
                self._jobs.append(job)
        elif self._surplus_polls[pool.gpu] >= SURPLUS_POLLS:
            busy = {address for address, tasks in self._client.processing().items() if tasks}
            idle = [job for job in reversed(jobs) if busy.isdisjoint(workers.get(job, ()))]
            for job in sorted(idle, key=workers.__contains__)[:surplus]:  # those waiting go first
                self._give_up(job, workers.get(job, []))

    def _give_up(self, job: BatchJob, addresses: list[str]) -> None:
        # Dask moves a worker's results to others, and keeps the worker if it cannot.
        if not addresses or len(self._client.retire_workers(addresses)) == len(addresses):
            self._launcher.cancel(job)
            self._jobs.remove(job)
