"""A scheduler and workers in pods of the Dask operator, reached through a forwarded port."""

from __future__ import annotations

import logging
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

import httpx
import kr8s
from distributed import Client, Security
from kr8s.objects import NetworkPolicy, Pod, Secret, new_class

from ki67dask.cluster import kubernetes_objects as objects
from ki67dask.cluster.dashboard import dashboard_url
from ki67dask.cluster.join import SCHEDULER_PORT, connected
from ki67dask.cluster.kubernetes_objects import CLUSTER_LABEL, DASK_API, Object
from ki67dask.cluster.local import DASHBOARD_PORT
from ki67dask.cluster.recipe import KubernetesRecipe
from ki67dask.cluster.remote_worker import key_files
from ki67dask.cluster.scaling import BatchJob, LaunchError
from ki67dask.cluster.signals import uninterrupted
from ki67dask.errors import UsageError

_REQUEST_SECONDS = 30
_LOG_LINES = 8
_SCHEDULER = "dask.org/component=scheduler"
_KINDS: dict[str, Any] = {
    "Pod": Pod,
    "Secret": Secret,
    "NetworkPolicy": NetworkPolicy,
    **{
        kind: new_class(kind, DASK_API, asyncio=False)
        for kind in ("DaskJob", "DaskCluster", "DaskWorkerGroup")
    },
}


class KubernetesLauncher:
    """One run's objects. All belong to its `DaskJob`, and go when that does."""

    def __init__(self, recipe: KubernetesRecipe, api: Any, name: str) -> None:
        self._recipe, self._api, self._name = recipe, api, name
        self._namespace = recipe.namespace or api.namespace
        self._jobs: dict[str, BatchJob] = {}  # by the name of the worker group

    def start_scheduler(self, security: Security, *, timeout: float) -> Any:
        """The scheduler's pod, once it listens."""
        deadline = time.monotonic() + timeout
        job = objects.dask_job(self._recipe, self._name, timeout=timeout)
        with uninterrupted():  # A request that Ctrl-C cut short could arrive after our deletion.
            owner = self._create(job)
            # No pod can start without the keys, so none runs without the policy.
            self._create(objects.network_policy(owner))
            self._create(objects.key_secret(owner, key_files(security)))
        while True:
            pods = self._list("Pod", _SCHEDULER)
            if ready := [pod for pod in pods if _is_ready(pod.raw)]:
                return ready[0]
            if time.monotonic() > deadline:
                raise LaunchError(
                    "The scheduler was not ready in time; put right what follows, or wait longer "
                    f"with --timeout.\n{self._account('The scheduler', pods)}"
                )
            time.sleep(min(self._recipe.poll_seconds, 1))

    def launch(self, job: BatchJob) -> None:
        clusters = self._list("DaskCluster")
        if not clusters:
            raise LaunchError(f"The DaskCluster {self._name} has been deleted.")
        group = self._create(objects.worker_group(self._recipe, clusters[0].raw.to_dict(), job))
        self._jobs[group["metadata"]["name"]] = job

    def cancel(self, job: BatchJob) -> None:
        self._delete("DaskWorkerGroup", f"{self._name}-{job.name}")

    def cancel_all(self) -> None:
        self._delete("DaskJob", self._name)

    def alive(self) -> set[BatchJob]:
        names = {group.name for group in self._list("DaskWorkerGroup")}
        return {job for name, job in self._jobs.items() if name in names}

    def explain(self, job: BatchJob) -> str:
        pods = self._list("Pod", f"dask.org/workergroup-name={self._name}-{job.name}")
        return self._account(f"The worker {job.name}", pods)

    def _account(self, title: str, pods: list[Any]) -> str:
        if not pods:
            return (
                f"{title} has no pod. See that the Dask operator is running and watches the "
                f"namespace {self._namespace}, and look for a quota or a policy in "
                f"`kubectl get events -n {self._namespace}`."
            )
        return "\n  ".join([f"{title} has the pod {pods[0].name}:", *_troubles(pods[0].raw)])

    def _create(self, content: Object) -> Object:
        with _asking(f"create a {content['kind']} in {self._namespace}"):
            made = _KINDS[content["kind"]](content, namespace=self._namespace, api=self._api)
            made.create()
            return dict(made.raw.to_dict())

    def _list(self, kind: str, *labels: str) -> list[Any]:
        selector = ",".join([f"{CLUSTER_LABEL}={self._name}", *labels])
        with _asking(f"list each {kind} in {self._namespace}"):
            return list(
                self._api.get(_KINDS[kind], namespace=self._namespace, label_selector=selector)
            )

    def _delete(self, kind: str, name: str) -> None:
        with (
            _asking(f"delete the {kind} {name} in {self._namespace}"),
            suppress(kr8s.NotFoundError),
        ):
            target = _KINDS[kind](name, namespace=self._namespace, api=self._api)
            target.delete(propagation_policy="Background")


@contextmanager
def kubernetes_scheduler(
    recipe: KubernetesRecipe, *, timeout: float, note: Callable[[str], None]
) -> Iterator[tuple[Client, KubernetesLauncher]]:
    name = f"ki67dask-{uuid4().hex[:8]}"
    security = Security.temporary()
    launcher = KubernetesLauncher(recipe, _api(recipe.context), name)
    try:
        with ExitStack() as stack:
            note(f"Starting the DaskJob {name} on Kubernetes.")
            try:
                pod = launcher.start_scheduler(security, timeout=timeout)
            except LaunchError as error:
                raise UsageError(f"The cluster did not start. {error}") from error
            # A forwarded connection that is cut is logged with a traceback, even as we close it.
            stack.enter_context(_silenced("asyncio"))
            port = stack.enter_context(pod.portforward(SCHEDULER_PORT, _free_port()))
            dashboard = stack.enter_context(pod.portforward(DASHBOARD_PORT, _free_port()))
            try:
                client = connected(f"tls://127.0.0.1:{port}", security, time.monotonic())
            except UsageError as error:
                raise UsageError(
                    f"Cannot reach the scheduler through a port forwarded to {pod.name}; see that "
                    "you may use pods/portforward, as in deploy/kubernetes/role.yaml."
                ) from error
            stack.enter_context(client)
            note(f"Dashboard: {dashboard_url(client, dashboard)}")
            yield client, launcher
    finally:
        try:
            with uninterrupted():
                launcher.cancel_all()
        except LaunchError as error:
            note(f"{error}\nIf it exists, remove it with: kubectl delete daskjob {name}")


def _api(context: str) -> Any:
    try:
        with _asking("answer"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a Kubernetes newer than kr8s was tested on
            api = kr8s.api(context=context or None)
    except (LaunchError, ValueError, LookupError) as error:
        raise UsageError(
            f"Cannot use Kubernetes; see that `kubectl get pods` works here, with the recipe's "
            f"context if it has one. {error}"
        ) from error
    api.timeout = _REQUEST_SECONDS
    return api


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except kr8s.ServerError as error:
        missing = error.response is not None and error.response.status_code == 404
        hint = (
            " See that the namespace exists, and that the Dask operator is installed."
            if missing
            else ""
        )
        raise LaunchError(f"Kubernetes would not {what}: {error}.{hint}") from error
    except (httpx.HTTPError, kr8s.APITimeoutError, OSError) as error:
        raise LaunchError(f"Kubernetes did not {what}: {str(error) or repr(error)}.") from error


@contextmanager
def _silenced(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _is_ready(pod: Object) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def _troubles(pod: Object) -> list[str]:
    """Why it is not placed on a node, why it waits, and how its last attempt ended."""
    status = pod.get("status", {})
    lines = [status.get("phase", "Pending")]
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] != "True":
            lines.append(condition.get("message", "It has no node."))
    for container in status.get("containerStatuses", []):
        for state in (container.get("state", {}), container.get("lastState", {})):
            if trouble := state.get("waiting") or state.get("terminated"):
                lines.append(trouble.get("reason", ""))
                lines += trouble.get("message", "").splitlines()[-_LOG_LINES:]
    return lines
