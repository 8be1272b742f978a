"""What we ask the Dask operator for, as plain dictionaries.

dask-kubernetes' `KubeCluster` and the operator's own scaling and idle time-out reach the scheduler
without TLS, so they cannot be used. Instead each job is a worker group of one pod, deleted whole,
and the cluster belongs to a `DaskJob` that ends when the client has gone.
"""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any

from ki67dask.cluster.join import SCHEDULER_PORT
from ki67dask.cluster.local import DASHBOARD, DASHBOARD_PORT
from ki67dask.cluster.recipe import KubernetesRecipe, job_mib
from ki67dask.cluster.remote_worker import (
    tls_options,
    worker_environment,
    worker_options,
)
from ki67dask.cluster.scaling import BatchJob

Object = dict[str, Any]

DASK_API = "kubernetes.dask.org/v1"
CLUSTER_LABEL = "dask.org/cluster-name"  # The operator puts it on every pod of a cluster.
KEYS = PurePosixPath("/etc/ki67dask")
ABANDONED_SECONDS = 120  # A cluster without a client for this long is deleted.
_NOT_EVICTED = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}


def dask_job(recipe: KubernetesRecipe, name: str, *, timeout: float) -> Object:
    """The scheduler, and the pod that waits `timeout` seconds for a client and then outlasts it."""
    scheduler = _container(
        "scheduler",
        recipe.image,
        [
            *("dask", "scheduler", "--protocol=tls", *tls_options(KEYS)),
            # The workers come to the pod's address, and a forwarded port to its loopback.
            "--host=0.0.0.0",
            f"--port={SCHEDULER_PORT}",
            f"--dashboard-address=127.0.0.1:{DASHBOARD_PORT}",
            f"--preload={DASHBOARD}",
        ],
        {},
        cpu="1",
        mib=2048,
    )
    scheduler["ports"] = [{"name": "tcp-comm", "containerPort": SCHEDULER_PORT}]
    scheduler["startupProbe"] = {
        "tcpSocket": {"port": "tcp-comm"},  # The operator's schema takes no number here.
        "periodSeconds": 2,
        "failureThreshold": 150,
    }
    keeper = _container(
        "keeper",
        recipe.image,
        [
            *("python", "-m", "ki67dask.cluster.keeper", _address(name), str(KEYS)),
            *(str(timeout + ABANDONED_SECONDS), str(ABANDONED_SECONDS)),
        ],
        {},
        cpu="50m",
        mib=512,
    )
    service = {
        "type": "ClusterIP",
        "selector": {CLUSTER_LABEL: name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": SCHEDULER_PORT}],
    }
    cluster = {
        "scheduler": {
            "metadata": _NOT_EVICTED,
            "spec": _pod(recipe, name, scheduler),
            "service": service,
        },
        # The operator insists on a default group.
        "worker": {"replicas": 0, "spec": _worker_pod(recipe, name, BatchJob(0, gpu=False))},
    }
    return {
        "apiVersion": DASK_API,
        "kind": "DaskJob",
        "metadata": _metadata(name),
        "spec": {
            "job": {
                "metadata": _NOT_EVICTED,
                "spec": _pod(recipe, name, keeper) | {"restartPolicy": "Never"},
            },
            "cluster": {"spec": cluster},
        },
    }


def worker_group(recipe: KubernetesRecipe, cluster: Object, job: BatchJob) -> Object:
    name = cluster["metadata"]["name"]
    metadata = _metadata(f"{name}-{job.name}", owner=cluster)
    metadata["labels"][CLUSTER_LABEL] = name
    return {
        "apiVersion": DASK_API,
        "kind": "DaskWorkerGroup",
        "metadata": metadata,
        "spec": {
            "cluster": name,
            "worker": {"replicas": 1, "spec": _worker_pod(recipe, name, job)},
        },
    }


def key_secret(owner: Object, files: dict[str, str]) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": _metadata(owner["metadata"]["name"], owner=owner),
        "type": "kubernetes.io/tls",
        "stringData": files,
    }


def network_policy(owner: Object) -> Object:
    """Only the cluster's own pods may connect to its pods."""
    name = owner["metadata"]["name"]
    ours = {"podSelector": {"matchLabels": {CLUSTER_LABEL: name}}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": _metadata(name, owner=owner),
        "spec": {**ours, "policyTypes": ["Ingress"], "ingress": [{"from": [ours]}]},
    }


def _address(name: str) -> str:
    return f"tls://{name}-scheduler:{SCHEDULER_PORT}"


def _metadata(name: str, *, owner: Object | None = None) -> Object:
    """Kubernetes deletes an object when its `owner` goes."""
    metadata: Object = {"name": name, "labels": {"app.kubernetes.io/managed-by": "ki67dask"}}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [reference]
    return metadata


def _worker_pod(recipe: KubernetesRecipe, name: str, job: BatchJob) -> Object:
    pool = recipe.gpu if job.gpu and recipe.gpu else recipe.cpu
    container = _container(
        "worker",
        pool.image or recipe.image,
        [
            *("dask", "worker", _address(name), f"--name={job.name}"),
            *(f"--nworkers={pool.workers}", f"--nthreads={pool.cores // pool.workers}"),
            *worker_options(KEYS, gpu=job.gpu),
        ],
        worker_environment(gpu=job.gpu),
        cpu=str(pool.cores),
        mib=job_mib(pool),
    )
    container["envFrom"] = [{"secretRef": {"name": each}} for each in recipe.environment_secrets]
    tolerated = list(pool.tolerate)
    if job.gpu:
        container["resources"]["limits"]["nvidia.com/gpu"] = "1"
        tolerated.append("nvidia.com/gpu")
    pod = _pod(recipe, name, container)
    claims = list(dict.fromkeys(recipe.volumes.values()))  # A claim listed twice stalls its pod.
    for number, claim in enumerate(claims):
        volume = {"name": f"data-{number}", "persistentVolumeClaim": {"claimName": claim}}
        pod["volumes"].append(volume)
    for path, claim in recipe.volumes.items():
        container["volumeMounts"].append({"name": f"data-{claims.index(claim)}", "mountPath": path})
    if recipe.service_account:
        pod["serviceAccountName"] = recipe.service_account
    return pod | {
        "nodeSelector": pool.node_selector,
        "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated],
    }


def _container(
    name: str, image: str, command: list[str], environment: dict[str, str], *, cpu: str, mib: int
) -> Object:
    # The recipe's user need not be one that the image knows.
    environment = {"HOME": "/tmp", "USER": "ki67dask", **environment}
    return {
        "name": name,
        "image": image,
        "command": command,
        "env": [{"name": key, "value": value} for key, value in environment.items()],
        "resources": {
            "requests": {"cpu": cpu, "memory": f"{mib}Mi"},
            "limits": {"memory": f"{mib}Mi"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",  # which a time-out then quotes
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "keys", "mountPath": str(KEYS), "readOnly": True}],
    }


def _pod(recipe: KubernetesRecipe, name: str, container: Object) -> Object:
    return {
        "containers": [container],
        "volumes": [{"name": "keys", "secret": {"secretName": name}}],
        "imagePullSecrets": [{"name": each} for each in recipe.pull_secrets],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # No fsGroup: it would change the owner of every file on the slides' volume.
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": recipe.user,
            "runAsGroup": recipe.group,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
