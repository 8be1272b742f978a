import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ki67dask.cluster.join import joined_cluster
from ki67dask.cluster.recipe import read_recipe
from ki67dask.cluster.scaling import BatchJob
from ki67dask.cluster.slurm import job_script, lifetime_seconds
from ki67dask.cluster.start import started_cluster
from ki67dask.errors import UsageError
from tests.cluster import fake_slurm
from tests.cluster.waiting import until, worker_names

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fake SLURM reads /proc")

FOLDER = "my $(touch ran) 'jobs'"
CLIENT = """
import pathlib, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts deaf to it.
from ki67dask.cluster.recipe import read_recipe
from ki67dask.cluster.start import started_cluster
recipe = read_recipe(pathlib.Path("recipe.toml"))
with started_cluster(recipe, wanted=lambda: 1, gpus=False, timeout=None, note=len):
    print("started", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """The folder of a fake SLURM, whose programs are on the PATH."""
    state = tmp_path / "slurm"
    state.mkdir()
    for program in ("sbatch", "squeue", "scancel"):
        command = shlex.join([sys.executable, "-S", fake_slurm.__file__, str(state), program])
        (state / program).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (state / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{state}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    yield state
    fake_slurm.scancel(state, list(fake_slurm.queue(state)))


@pytest.fixture
def recipe(tmp_path):
    def write(text=""):
        head = '[slurm]\nhost = "127.0.0.1"\ninterface = "lo"\npoll_seconds = 0.3\n'
        (tmp_path / "recipe.toml").write_text(f'{head}folder = "{FOLDER}"\n{text}')
        return read_recipe(tmp_path / "recipe.toml")

    return write


def start(recipe, *, wanted=lambda: 1, gpus=True, timeout=120, note=len):
    return started_cluster(recipe, wanted=wanted, gpus=gpus, timeout=timeout, note=note)


def test_a_cluster_with_a_gpu_pool_is_private_follows_the_work_and_leaves_only_logs(
    slurm, recipe, tmp_path
):
    threads = [1]
    plan = recipe("cpu.maximum = 2\ngpu.shell_lines = ['export POOL=gpu', 'SECONDS=1000']")
    with start(plan, wanted=lambda: threads[0]) as client:
        assert worker_names(client) == {"cpu-0", "gpu-1"}
        assert client.submit(os.getenv, "POOL", resources={"GPU": 1}).result() == "gpu"
        assert set(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {"268435456"}
        assert sorted(client.nthreads().values()) == [1, 8]

        [key] = (tmp_path / FOLDER).glob("*/tls.key")
        assert [path.stat().st_mode & 0o777 for path in (key, key.parent)] == [0o600, 0o700]
        assert not any("PRIVATE KEY" in path.read_text() for path in slurm.glob("*.sh"))
        for pid in [os.getpid(), *client.run(os.getpid).values()]:
            ports = psutil.Process(pid).net_connections()
            assert {port.laddr.ip for port in ports if port.status == "LISTEN"} == {"127.0.0.1"}
        plain = client.scheduler.address.replace("tls://", "tcp://")
        with (
            pytest.raises(UsageError, match="without TLS"),
            joined_cluster(plain, tls=None, timeout=9),
        ):
            pass

        # Of an hour's walltime, the GPU job's shell lines claim to have taken 1,000 s.
        lifetimes = client.run(lambda dask_worker: (dask_worker.name, dask_worker.lifetime))
        assert dict(lifetimes.values()) == pytest.approx({"cpu-0": 3230, "gpu-1": 1785}, abs=60)

        threads[0] = 100
        until(lambda: worker_names(client) == {"cpu-0", "gpu-1", "cpu-2"})
        threads[0] = 0
        client.run(  # what the end of its lifetime does
            lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully),
            workers=[address for address, (name, _) in lifetimes.items() if name == "gpu-1"],
        )
        until(lambda: worker_names(client) == {"cpu-0", "gpu-3"})
        until(lambda: len(fake_slurm.queue(slurm)) == 2)
    assert not fake_slurm.queue(slurm)
    assert {path.suffix for path in key.parent.iterdir()} == {".log"}
    assert not (tmp_path / "ran").exists()


def test_jobs_that_start_together_end_apart_and_inside_the_walltime():
    minutes = sorted(lifetime_seconds(BatchJob(n, False), 3600) // 60 for n in range(8))
    assert len(set(minutes)) == 8
    assert 41 <= minutes[0] < minutes[-1] < 54


def test_a_job_asks_for_what_the_recipe_says(recipe, tmp_path):
    plan = recipe(
        "account = 'lab'\n[slurm.cpu]\nworkers = 8\nwalltime = '02:00:30'\n"
        "[slurm.gpu]\npartition = 'a100'\ngres = 'gpu:a100:1'\noptions = ['--mem-per-gpu=9G']"
    )
    cpu, gpu = (
        {line.removeprefix("#SBATCH ") for line in script.splitlines()}
        for kind in (False, True)
        for script in [job_script(plan, BatchJob(0, kind), scheduler="tls://a:1", folder=tmp_path)]
    )
    assert {"-A lab", "--cpus-per-task=8", "--mem=10496M", "-t 120:30"} <= cpu
    assert {"-p a100", "--gres=gpu:a100:1", "--mem-per-gpu=9G", "--cpus-per-task=8"} <= gpu
    assert not [line for line in gpu if line.startswith("--mem=")]
    assert "export CUDA_VISIBLE_DEVICES=''" in cpu - gpu


@pytest.mark.parametrize(
    ("text", "timeout", "complaint"),
    [
        ("[slurm.cpu]\npartition = 'closed'", 0.5, "CPU job 1 is pending.*PartitionDown"),
        ("cpu.partition = 'closed'\ngpu.partition = 'unknown'", 120, "invalid partition"),
        ("python = '/no; touch ran'", 120, "ended before any.*\n.*touch ran: No such file"),
        ("shell_lines = ['sleep 600']", 0.5, "running. Its node must reach tls://127.0.0.1"),
    ],
)
def test_a_cluster_that_does_not_start_says_why(slurm, recipe, tmp_path, text, timeout, complaint):
    with pytest.raises(UsageError, match=complaint), start(recipe(text), timeout=timeout):
        pass
    assert not fake_slurm.queue(slurm)
    assert not [*tmp_path.rglob("tls.*"), *tmp_path.rglob("ran")]


def test_a_port_in_use_is_the_recipes_fault(slurm, recipe, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        plan = recipe(f"port = {taken.getsockname()[1]}")
        with pytest.raises(UsageError, match=r"cannot listen.*already in use"), start(plan):
            pass
    assert not list(Path(plan.folder).iterdir())


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -2), (signal.SIGTERM, 143)])
def test_a_signal_cancels_the_jobs_and_removes_the_keys(slurm, recipe, number, status):
    plan = recipe("[slurm.cpu]\npartition = 'closed'")
    with subprocess.Popen([sys.executable, "-c", CLIENT], stderr=subprocess.DEVNULL) as client:
        until(lambda: fake_slurm.queue(slurm))
        client.send_signal(number)
    assert client.returncode == status
    assert not fake_slurm.queue(slurm)
    assert not list(Path(plan.folder).iterdir())


def test_workers_end_by_themselves_when_the_client_is_killed(slurm, recipe):
    recipe("[slurm.gpu]")
    with subprocess.Popen([sys.executable, "-c", CLIENT], stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"started\n"
        jobs = len(fake_slurm.queue(slurm))
        client.kill()
    assert jobs == 1  # No GPU was asked for.
    until(lambda: not fake_slurm.queue(slurm))
