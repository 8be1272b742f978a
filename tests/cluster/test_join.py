import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import dask.config
import pytest
from distributed import Scheduler, Security, SpecCluster, Worker, default_client

from ki67dask.cluster.join import Tls, joined_cluster
from ki67dask.cluster.keeper import keep
from ki67dask.errors import UsageError

MAKE_KEYS = Path(__file__).parents[2] / "deploy" / "make-keys.sh"
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def new_keys(folder):
    subprocess.run([MAKE_KEYS, folder], check=True, capture_output=True)
    return Tls(folder / "tls.crt", folder / "tls.crt", folder / "tls.key")


@contextmanager
def running(tls=None, *, workers=1, **scheduler):
    shared = dict(LOOPBACK)
    if tls:
        files = {
            f"tls_{role}_{part}": str(getattr(tls, part))
            for role in ("scheduler", "worker", "client")
            for part in ("cert", "key")
        }
        shared |= {"security": Security(tls_ca_file=str(tls.ca_file), **files), "protocol": "tls"}
    with SpecCluster(
        {n: {"cls": Worker, "options": shared | {"nthreads": 1}} for n in range(workers)},
        {"cls": Scheduler, "options": shared | scheduler},
        security=shared.get("security"),
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("join")


@pytest.fixture(scope="module")
def ours(folder):
    return new_keys(folder / "ours")


@pytest.fixture(scope="module")
def theirs(folder):
    return new_keys(folder / "theirs")


@pytest.fixture(scope="module")
def address(ours, folder):
    with running(ours, scheduler_file=str(folder / "scheduler.json")) as cluster:
        yield cluster.scheduler_address


def refusal(scheduler, tls=None, timeout=0.0):
    with (
        pytest.raises(UsageError) as caught,
        joined_cluster(str(scheduler), tls=tls, timeout=timeout),
    ):
        pass
    return str(caught.value)


def test_a_cluster_is_joined_by_address_or_file_and_left_running(address, ours, folder):
    for scheduler in (address, address.removeprefix("tls://"), str(folder / "scheduler.json")):
        with joined_cluster(scheduler, tls=ours, timeout=60) as client:
            assert client.submit(abs, -3).result() == 3
            with pytest.raises(ValueError, match="No clients"):
                default_client()


def test_certificates_may_come_from_dasks_own_configuration(address, ours):
    files = {"ca-file": ours.ca_file, "client.cert": ours.cert, "client.key": ours.key}
    with (
        dask.config.set({f"distributed.comm.tls.{key}": str(path) for key, path in files.items()}),
        joined_cluster(address, tls=None, timeout=60) as client,
    ):
        assert client.submit(abs, -3).result() == 3


def test_each_mistake_with_certificates_has_its_own_remedy(address, ours, theirs):
    plain = address.replace("tls", "tcp")
    assert "needs certificates" in refusal(address)
    assert "not signed by the authority" in refusal(address, theirs, 60)
    assert "refused our certificate" in refusal(
        address, Tls(ours.ca_file, theirs.cert, theirs.key), 60
    )
    assert "the certificate's own" in refusal(address, Tls(ours.ca_file, ours.cert, theirs.key))
    assert "no file gone.pem" in refusal(address, Tls(Path("gone.pem"), ours.cert, ours.key))
    assert "is not encrypted" in refusal(plain, ours)
    assert "give its tls:// address" in refusal(plain, timeout=60)


def test_a_scheduler_without_workers_times_out():
    with running(workers=0) as cluster:
        assert "has had no worker" in refusal(cluster.scheduler_address)


def test_a_port_that_is_closed_or_silent_is_no_scheduler(monkeypatch):
    monkeypatch.setattr("ki67dask.cluster.join._GREETING_SECONDS", 0.5)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        assert "No scheduler answers" in refusal(address)
        port.listen()
        assert "does not answer as a Dask scheduler" in refusal(address)


@pytest.mark.parametrize("given", ["", "http://127.0.0.1:8787", "127.0.0.1:port", "tcp://"])
def test_what_is_no_address_is_refused(given):
    assert "is not a scheduler's address" in refusal(given)


def test_a_scheduler_file_must_exist_and_hold_an_address(tmp_path):
    path = tmp_path / "scheduler.json"
    assert "No scheduler has written" in refusal(path)
    path.write_text("[]")
    assert "Cannot read an address" in refusal(path)


def test_the_keeper_stays_as_long_as_a_client_and_a_little_longer(address, ours, monkeypatch):
    now = 0

    def pause(seconds):
        nonlocal now
        now += seconds
        if now == 1000:
            client.close()

    clock = SimpleNamespace(monotonic=lambda: now, sleep=pause, time=time.time)
    monkeypatch.setattr("ki67dask.cluster.keeper.time", clock)
    with joined_cluster(address, tls=ours, timeout=60) as client:
        keep(address, ours.cert.parent, first_seconds=10, later_seconds=800)
    assert 1700 <= now <= 1800
