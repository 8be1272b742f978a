import re
import shlex
from pathlib import Path

import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

from ki67dask.cluster import kubernetes_objects
from ki67dask.cluster.recipe import read_recipe
from ki67dask.cluster.resources import WORKER_ENVIRONMENT
from ki67dask.cluster.scaling import BatchJob
from tests.deploy.schemas import errors, pod_errors

DEPLOY = Path(__file__).parents[2] / "deploy"
EVERY_KEY = """
[kubernetes]
image = "a"
service_account = "lab"
pull_secrets = ["registry"]
environment_secrets = ["s3"]
volumes = { "/in" = "slides", "/again" = "slides", "/out" = "results" }
[kubernetes.gpu]
node_selector = { "example.org/pool" = "a100" }
tolerate = ["spot"]
"""


def manifest(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def dask_options(command):
    """As Dask's own command line understands them, which refuses any that it does not know."""
    program = {"scheduler": dask_scheduler, "worker": dask_worker}[command[1]].main
    given = [re.sub("=/etc/ki67dask/.*", f"={__file__}", word) for word in command[2:]]
    return program.make_context("dask", given).params


def found(key, content):
    """Every value of `key`, at any depth."""
    if isinstance(content, dict):
        yield from [content[key]] if key in content else []
        content = list(content.values())
    for part in content if isinstance(content, list) else []:
        yield from found(key, part)


@pytest.fixture(params=["deployed", "generated"])
def objects(request, tmp_path):
    if request.param == "deployed":
        return [manifest(f"kubernetes/{name}.yaml") for name in ("cluster", "gpu-workers")]
    (tmp_path / "recipe.toml").write_text(EVERY_KEY)
    recipe = read_recipe(tmp_path / "recipe.toml")
    owner = {"apiVersion": "v1", "kind": "DaskCluster", "metadata": {"name": "a", "uid": "1"}}
    return [
        kubernetes_objects.dask_job(recipe, "a", timeout=60),
        *(
            kubernetes_objects.worker_group(recipe, owner, BatchJob(0, gpu))
            for gpu in (False, True)
        ),
    ]


def test_the_objects_fit_the_operators_schemas(objects):
    assert [errors(each) for each in objects] == [[]] * len(objects)


def test_the_clients_pod_fits_the_schema_of_a_pod():
    assert pod_errors(manifest("kubernetes/score.yaml")["spec"]["template"]["spec"]) == []


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("readOnly", "readonly", "'readonly' was unexpected"),
        ("replicas: 4", "replicas: four", "not of type 'integer'"),
        ("- name: worker\n          image", "- image", "'name' is a required property"),
    ],
)
def test_the_schemas_catch_a_mistake(right, wrong, complaint):
    text = (DEPLOY / "kubernetes/cluster.yaml").read_text().replace(right, wrong)
    assert complaint in " ".join(errors(yaml.safe_load(text)))


def test_kubernetes_exposes_nothing_but_mutual_tls(objects):
    commands = [command for command in found("command", objects) if command[0] == "dask"]
    assert {command[1] for command in commands} == {"scheduler", "worker"}
    for options in map(dask_options, commands):
        assert all(options[f"tls_{part}"] for part in ("ca_file", "cert", "key"))
        assert options["protocol"] == "tls" or options["scheduler"].startswith("tls://")
        assert options["dashboard_address"].startswith("127.0.0.1:")
    [service] = found("service", objects)
    assert (service["type"], list(found("port", service))) == ("ClusterIP", [8786])


def test_a_worker_declares_a_gpu_only_if_its_pod_has_one(objects):
    kinds = {
        (
            dask_options(each["command"])["resources"],
            each["resources"]["limits"].get("nvidia.com/gpu"),
        )
        for containers in found("containers", objects)
        for each in containers
        if each["name"] == "worker"
    }
    assert kinds == {(None, None), ("GPU=1", "1")}


def test_compose_needs_tls_and_publishes_only_the_dashboard_on_loopback():
    services = manifest("compose.yaml")["services"]
    assert list(found("ports", services)) == [["127.0.0.1:8787:8787"]]
    for service in services.values():
        assert service["environment"]["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"
    for options in (dask_options(shlex.split(line)) for line in found("command", services)):
        assert options["protocol"] == "tls" or options["scheduler"].startswith("tls://")


@pytest.mark.parametrize("name", ["Dockerfile", "slurm/allocation.sbatch"])
def test_workers_started_by_hand_have_the_environment_of_ours(name):
    words = set((DEPLOY / name).read_text().split())
    assert {f"{variable}={value}" for variable, value in WORKER_ENVIRONMENT.items()} <= words
