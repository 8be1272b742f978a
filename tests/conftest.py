import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

import ki67dask
from ki67dask.cluster.local import local_cluster
from ki67dask.cluster.remote_worker import key_files
from tests.scenes import render
from tests.storage.seaweedfs import started

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def any_dashboard_port():
    """Tests run side by side, and would race for Dask's usual one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ki67dask.cluster.local._dashboard_port", lambda: 0)
        yield


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def seaweedfs(request, tmp_path_factory):
    """Started first, if any test needs it, so that it warms up while other tests run."""
    if shutil.which("weed") and any("s3" in test.fixturenames for test in request.session.items):
        with started(tmp_path_factory.mktemp("seaweedfs")) as server:
            yield server
    else:
        yield None


@pytest.fixture(scope="session")
def data():
    """The folder of real test data."""
    if not os.environ.get("KI67DASK_TEST_DATA"):
        pytest.skip("KI67DASK_TEST_DATA is not set")
    return Path(os.environ["KI67DASK_TEST_DATA"])


@pytest.fixture(scope="session")
def client():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="session")
def keys(client, tmp_path_factory):
    """The arguments of a `Remote` that joins the suite's cluster."""
    folder = tmp_path_factory.mktemp("keys")
    for name, text in key_files(client.security).items():
        (folder / name).write_text(text)
    cert, key = str(folder / "tls.crt"), str(folder / "tls.key")
    return {
        "scheduler": client.scheduler.address,
        "tls_ca_file": cert,
        "tls_cert": cert,
        "tls_key": key,
    }


@pytest.fixture(scope="module")
def threads():
    """A user's own cluster in this process, so that its tasks see what a test has patched."""
    options = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def no_new_cluster(client, monkeypatch):
    """Commands and scripts get the suite's workers in place of the ones that they would start."""
    monkeypatch.setattr(
        "ki67dask.cohort.workers.local_cluster", lambda *_, **__: nullcontext(client)
    )


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Its driver runs an event loop, which must not outlast a test file."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield started
        started.close()


@pytest.fixture
def score(client, tmp_path):
    """Score one slide into `tmp_path`/out, and give its row."""

    def run(path, *, mpp=None, roi=None, out="out", **settings):
        chosen = ki67dask.Settings(**settings)
        rows = ki67dask.score(
            path, tmp_path / out, mpp=mpp, roi=roi, settings=chosen, client=client
        )
        assert len(rows) == 1
        return rows.iloc[0]

    return run


@pytest.fixture(scope="session")
def scene():
    """Rendered tissue of an odd size at 0.5 µm/px, and its tumour nuclei."""
    return render((777, 1101))
