"""What another user of the machine can reach of a local cluster, and what its owner sees."""

import time
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest
from distributed import Security

import ki67dask
from ki67dask import UsageError
from ki67dask.cluster.dashboard import dashboard_url
from ki67dask.cluster.join import connected
from ki67dask.cluster.local import local_cluster
from tests.scenes import save


def fetch(url):
    try:
        with urlopen(url, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_scheduler_workers_and_nannies_refuse_a_stranger(client):
    stranger = Security.temporary()
    stranger.tls_ca_file = client.security.tls_ca_file
    workers = client.scheduler_info()["workers"]
    for address in (client.scheduler.address, *workers, *(w["nanny"] for w in workers.values())):
        with pytest.raises(UsageError, match="without TLS"):
            connected(address.replace("tls", "tcp"), Security(), 0)
        with pytest.raises(UsageError, match="refused our certificate"):
            connected(address, stranger, 0)


@pytest.fixture
def new_client():
    """The pages show the cluster's state, which earlier tests must have no part in."""
    with local_cluster(1) as client:
        yield client


def test_the_dashboard_needs_its_secret_and_workers_serve_no_page(new_client):
    client = new_client
    base, secret, _ = dashboard_url(client).rsplit("/", 2)
    for path in ("", "slides", "status", "info/main/workers.html", "json/identity.json"):
        assert fetch(f"{base}/{secret}/{path}")[0] == 200, path
        for guess in (path, f"{secret[:-1]}/{path}"):
            status, page = fetch(f"{base}/{guess}")
            assert (status, secret in page) == (403, False)
    for worker in client.scheduler_info()["workers"].values():
        address = f"http://127.0.0.1:{worker['services']['dashboard']}"
        assert {fetch(f"{address}/{path}")[0] for path in ("status", "metrics")} == {404}
    assert not any(secret in " ".join(child.cmdline()) for child in psutil.Process().children(True))


def test_the_dashboard_says_which_slide_is_where(scene, client, browser, tmp_path):
    def detector(tiles):
        while not go.exists():
            time.sleep(0.05)
        return [[]] * len(tiles)

    class Looker(ki67dask.Watcher):
        def progress(self, step, done, total):
            if not go.exists():
                page.goto(dashboard_url(client))
                seen.append(page.inner_text("main"))
                if "Inspecting" in seen[-1] or "Finding nuclei" in seen[-1]:
                    go.touch()

    go, seen, page = tmp_path / "go", [], browser.new_page()
    (tmp_path / "m.csv").write_text("path,slide\na.png,<i>case")
    save(tmp_path / "a.png", scene.rgb[:200, :200])
    options = {"mpp": 0.5, "detector": detector, "watcher": Looker(), "client": client}
    ki67dask.score(tmp_path / "m.csv", tmp_path / "out", **options)
    for words in ("ki67dask score: 0 of 1 done", "<i>case", "cpu-", "0:00:"):
        assert words in seen[-1]
    page.goto(dashboard_url(client))
    assert page.inner_text("main h2") == "ki67dask score: 1 of 1 done"
    page.click("a[href=status]")
    page.wait_for_selector(".bk-Figure")  # Dask's own pages work behind the secret.
    page.click("a[href=slides]")
    assert "<i>case" not in page.inner_text("main")
