import pytest

from ki67dask.cluster.recipe import CpuJobs, GpuJobs
from ki67dask.cluster.scaling import BatchJob, LaunchError, Scaler, jobs_wanted

CPU = CpuJobs(maximum=10, workers=8)
GPU = GpuJobs(maximum=2)


class Site:
    """Stands for both the queue and the scheduler. A worker's address is its name."""

    def __init__(self):
        self.jobs, self.workers, self.busy = set(), set(), set()
        self.tries, self.refusing, self.threads = 0, False, 0
        self.scaler = Scaler(self, self, [CPU], lambda: self.threads)

    def poll(self, times=1):
        return [problem for _ in range(times) for problem in self.scaler.adjust()]

    def numbers(self):
        return {job.number for job in self.jobs}

    def launch(self, job):
        self.tries += 1
        if self.refusing:
            raise LaunchError("refused")
        self.jobs.add(job)

    def cancel(self, job):
        self.jobs.remove(job)

    def alive(self):
        return set(self.jobs)

    def explain(self, job):
        return f"log of {job.name}"

    def scheduler_info(self, n_workers):
        return {"workers": {name: {"name": name} for name in self.workers}}

    def processing(self):
        return {name: ["task"] * (name in self.busy) for name in self.workers}

    def retire_workers(self, addresses):
        self.workers -= set(addresses)
        return addresses


@pytest.mark.parametrize(
    ("threads", "cpu", "gpu"), [(0, 1, 1), (8, 1, 1), (9, 2, 1), (41, 6, 2), (10**9, 10, 2)]
)
def test_the_pools_follow_the_work_within_their_limits(threads, cpu, gpu):
    assert (jobs_wanted(CPU, CPU, threads), jobs_wanted(GPU, CPU, threads)) == (cpu, gpu)


def test_waiting_jobs_go_first_then_idle_ones_and_never_a_busy_one():
    site = Site()
    site.threads = 32
    site.poll()
    site.workers = {"cpu-1-0", "cpu-2-0", "cpu-2-1", "cpu-3-0"}
    site.busy = {"cpu-2-1", "cpu-3-0"}
    site.threads = 24
    site.poll()
    assert site.numbers() == {0, 1, 2, 3}  # It may be a lull.
    site.poll(5)
    assert site.numbers() == {1, 2, 3}
    site.threads = 0
    site.poll(5)
    assert site.numbers() == {2, 3}


def test_a_refusing_queue_is_asked_less_and_less_and_used_again_when_it_recovers():
    site = Site()
    site.threads, site.refusing = 80, True
    assert set(site.poll(200)) == {"refused"}
    assert site.tries < 10
    site.refusing = False
    while not site.jobs:
        site.poll()
    site.workers = {f"{job.name}-0" for job in site.jobs}
    site.poll()
    assert len(site.jobs) == 10


def test_only_a_job_that_ends_without_a_worker_is_a_problem():
    site = Site()
    site.threads = 16
    site.poll()
    site.workers = {"cpu-0-0"}
    site.poll()
    site.workers.clear()
    site.jobs.remove(BatchJob(0, False))
    assert (site.poll(), site.numbers()) == ([], {1, 2})
    site.jobs.remove(BatchJob(1, False))
    assert site.poll() == ["A job ended before any of its workers joined. log of cpu-1"]
