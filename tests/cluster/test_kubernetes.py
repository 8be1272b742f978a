import json
import socket
from time import sleep
from types import SimpleNamespace

import pytest
from distributed.utils import LoopRunner

from ki67dask.cluster.recipe import read_recipe
from ki67dask.cluster.start import started_cluster
from ki67dask.errors import UsageError
from tests.cluster.fake_kubernetes import FakeKubernetes
from tests.cluster.waiting import until, worker_names


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start a recipe on the API server at `url`, and on no other."""

    def run(url, text="", *, wanted=lambda: 1, timeout=120):
        name = tmp_path.name  # kr8s keeps one connection for each name of a context.
        config = {
            "current-context": name,
            "contexts": [
                {"name": name, "context": {"cluster": "a", "user": "a", "namespace": "lab"}}
            ],
            "clusters": [{"name": "a", "cluster": {"server": url}}],
            "users": [{"name": "a", "user": {"token": "a"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        head = f"[kubernetes]\nimage = 'a'\ncontext = '{name}'\npoll_seconds = 0.2\n"
        (tmp_path / "recipe.toml").write_text(head + text)
        recipe = read_recipe(tmp_path / "recipe.toml")
        return started_cluster(recipe, wanted=wanted, gpus=True, timeout=timeout, note=len)

    return run


@pytest.fixture
def site(tmp_path):
    runner, site = LoopRunner(), FakeKubernetes(tmp_path)
    runner.start()
    site.url = runner.run_sync(site.start)
    yield site
    runner.run_sync(site.stop)
    runner.stop()


def kinds(site):
    return sorted(plural for plural, _ in list(site.objects) if plural != "pods")


def test_a_cluster_grows_shrinks_and_leaves_nothing(site, start):
    threads = [1]
    with start(site.url, "cpu.maximum = 2", wanted=lambda: threads[0]) as client:
        assert client.submit(bytes, 300_000).result() == bytes(300_000)
        assert kinds(site) == [
            *("daskclusters", "daskjobs", "daskworkergroups", "networkpolicies", "secrets")
        ]
        threads[0] = 50
        until(lambda: worker_names(client) == {"cpu-0", "cpu-1"})
        threads[0] = 0
        until(lambda: kinds(site).count("daskworkergroups") == 1)
        assert worker_names(client) == {"cpu-0"}
    assert not site.objects


def test_a_pod_without_a_node_is_explained(site, start, monkeypatch):
    # The time-out falls when the workers have been asked for, however long the scheduler took.
    clock = SimpleNamespace(
        monotonic=lambda: 1e6 * ("daskworkergroups" in kinds(site)), sleep=sleep
    )
    monkeypatch.setattr("ki67dask.cluster.start.time", clock)
    with (
        pytest.raises(UsageError, match=r"gpu-1:\n  Pending\n  Insufficient nvidia.com/gpu"),
        start(site.url, "[kubernetes.gpu]"),
    ):
        pass
    assert not site.objects


@pytest.mark.parametrize(
    ("refused", "complaint"),
    [
        ({}, "no pod. See that the Dask operator is running"),
        ({"daskjobs": 404}, "the Dask operator is installed"),
        ({"secrets": 403}, "would not create a Secret in lab: no secrets"),
    ],
)
def test_a_cluster_that_does_not_start_says_why(site, start, refused, complaint):
    site.operator, site.refused = False, refused
    with pytest.raises(UsageError, match=complaint), start(site.url, timeout=0):
        pass
    assert not site.objects


def test_an_api_server_that_is_down_is_no_traceback(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UsageError, match="Cannot use Kubernetes"), start(url):
            pass
