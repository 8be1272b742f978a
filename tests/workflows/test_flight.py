import threading
from typing import NamedTuple

import pytest

from ki67dask import Watcher
from ki67dask.cluster.pool import Pool
from ki67dask.errors import WorkerCrashError
from ki67dask.workflows.flight import fly, has_room


class Job(NamedTuple):
    name: str
    breadth: int = 1


@pytest.mark.parametrize(("breadth", "together"), [(1, 4), (100, 2)])
def test_enough_slides_are_in_flight_and_no_more(breadth, together, client):
    jobs, flying, most = [Job(str(number), breadth) for number in range(200)], set(), []
    all_here = threading.Barrier(together, timeout=60)

    def run(job, pool):
        flying.add(job)
        all_here.wait()
        most.append(len(flying))
        flying.remove(job)

    ended = [job for tick in fly(jobs, run, Pool(client), Watcher()) for job, _ in tick]
    assert sorted(ended) == sorted(jobs)
    assert max(most) == together


def test_large_slides_in_flight_do_not_grow_with_the_cluster():
    assert has_room([36] * 20, threads=10_000)
    assert not has_room([36] * 30, threads=10_000)


def test_a_slide_blamed_for_a_crash_has_another_turn_alone(client):
    turns = []

    def run(job, pool):
        turns.append(job.name)
        if job.name == "guilty" or (job.name == "beside" and turns.count("beside") == 1):
            raise WorkerCrashError
        return "done"

    jobs = list(map(Job, ["guilty", "beside", "other"]))
    ended = {job.name: end for tick in fly(jobs, run, Pool(client), Watcher()) for job, end in tick}
    assert isinstance(ended.pop("guilty"), WorkerCrashError)
    assert ended == {"beside": "done", "other": "done"}
    assert sorted(turns[3:]) == ["beside", "guilty"]
