"""A recipe: the TOML file that says what cluster to start."""

from __future__ import annotations

import os.path
import re
import socket
import sys
import tomllib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from ki67dask.cluster.local import WORKER_BYTES
from ki67dask.cluster.recipe_table import LINE, Form, Table
from ki67dask.errors import UsageError

_EXTRAS = {"slurm": "dask_jobqueue", "kubernetes": "kr8s"}
_NANNY_GIB = 0.25  # the process that restarts a job's workers
_GPU_WORKER_GIB = 4.0  # CUDA's libraries take host memory too

_WORD = Form(r"\w[\w.,:@+-]*", "a name without spaces or quotes")
_OPTION = Form(r"--\w[^\x00-\x1f]*", 'a long option of sbatch, like "--qos=short"')
_WALLTIME = Form(r"(\d+-)?\d+:[0-5]\d:[0-5]\d", 'in quotes, as "HH:MM:SS" or "DAYS-HH:MM:SS"')
_SHELL = Form(r"[^\x00]*", "text")
_OBJECT = Form(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a Kubernetes name, in lower case")
_IMAGE = Form(r"\S+", "the name of a container image")
_MOUNT = Form(r"/[^\x00-\x1f:]+", "an absolute path")


@dataclass(frozen=True)
class WorkerPool:
    """Jobs of one kind. On Kubernetes a job is a pod."""

    gpu: bool
    minimum: int  # jobs
    maximum: int
    workers: int  # in each job, with a thread each
    worker_gib: float

    @property
    def job_mib(self) -> int:
        return round((self.workers * self.worker_gib + _NANNY_GIB) * 1024)


@dataclass(frozen=True)
class SlurmPool(WorkerPool):
    partition: str
    walltime_seconds: int
    options: tuple[str, ...]  # of sbatch
    shell_lines: tuple[str, ...]


@dataclass(frozen=True)
class KubernetesPool(WorkerPool):
    image: str
    node_selector: dict[str, str]
    tolerate: tuple[str, ...]  # the keys of taints


Pool = TypeVar("Pool", bound=WorkerPool, covariant=True)


@dataclass(frozen=True)
class _Pools(Generic[Pool]):
    cpu: Pool
    gpu: Pool | None
    timeout: float  # seconds for the first workers to join
    poll_seconds: float

    @property
    def has_gpus(self) -> bool:
        return self.gpu is not None

    @property
    def most_threads(self) -> int:
        """CPU threads at full scale."""
        return self.cpu.maximum * self.cpu.workers

    def pool(self, *, gpu: bool) -> Pool:
        return self.gpu if gpu and self.gpu else self.cpu


@dataclass(frozen=True)
class SlurmRecipe(_Pools[SlurmPool]):
    account: str
    folder: Path  # for keys and logs; the nodes must see it
    host: str  # where the scheduler listens, unless on `interface`
    interface: str
    port: int
    python: str


@dataclass(frozen=True)
class KubernetesRecipe(_Pools[KubernetesPool]):
    image: str
    context: str
    namespace: str
    service_account: str
    pull_secrets: tuple[str, ...]
    environment_secrets: tuple[str, ...]
    volumes: dict[str, str]  # from a path in the pods to a PersistentVolumeClaim
    user: int
    group: int


Recipe = SlurmRecipe | KubernetesRecipe


def read_recipe(path: Path) -> Recipe:
    """Read and check a recipe. The error lists every problem in it."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(
            f"Cannot read the recipe {path} ({error.strerror}); check --cluster."
        ) from error
    except ValueError as error:
        raise UsageError(
            f"{path} is not TOML ({error}); deploy/recipes has examples of recipes."
        ) from error
    kinds = [kind for kind in _EXTRAS if kind in content]
    if len(kinds) != 1:
        raise UsageError(
            f"{path} must have either a [slurm] or a [kubernetes] table; deploy/recipes has "
            "examples."
        )
    [kind] = kinds
    root = Table(content)
    table = root.table(kind)
    recipe = _slurm(table, path.parent) if kind == "slurm" else _kubernetes(table)
    problems = root.problems()
    if not (find_spec(_EXTRAS[kind]) and find_spec("cryptography")):
        problems.append(
            f"The {kind} extra is not installed; run pip install '.[{kind}]' in ki67dask's folder."
        )
    if problems:
        raise UsageError("\n  ".join([f"Cannot use the recipe {path}:", *problems]))
    return recipe


def _pace(table: Table) -> dict[str, Any]:
    return {
        "timeout": table.number("timeout", 900, least=1, most=30 * 86400),
        "poll_seconds": table.number("poll_seconds", 10, least=0.1, most=30),
    }


def _size(table: Table, *, gpu: bool) -> dict[str, Any]:
    minimum = table.count("minimum", 1, most=10_000)
    maximum = table.count("maximum", minimum, most=10_000)
    if maximum < minimum:
        table.refuse("maximum", f"must be at least the minimum, {minimum}")
    usual_gib = _GPU_WORKER_GIB if gpu else WORKER_BYTES / 2**30
    return {
        "gpu": gpu,
        "minimum": minimum,
        "maximum": maximum,
        "workers": 1 if gpu else table.count("workers", 1, most=512),
        "worker_gib": table.number("worker_gib", usual_gib, least=0.5, most=4096),
    }


def _slurm(table: Table, beside: Path) -> SlurmRecipe:
    shared_lines = table.texts("shell_lines", _SHELL)

    def pool(part: Table, *, gpu: bool) -> SlurmPool:
        fields = re.split("[-:]", part.text("walltime", _WALLTIME, "01:00:00"))
        seconds = sum(
            int(n) * unit for n, unit in zip(fields[::-1], (1, 60, 3600, 86400), strict=False)
        )
        if seconds < 60:
            part.refuse("walltime", "must be at least a minute")
        gres = [f"--gres={part.text('gres', _WORD, 'gpu:1')}"] if gpu else []
        options = part.texts("options", _OPTION)
        if ours := [o for o in options if re.match(r"--(job-name|output|error|time|array)[= ]", o)]:
            part.refuse("options", f"cannot hold {ours[0]}, which ki67dask decides")
        return SlurmPool(
            **_size(part, gpu=gpu),
            partition=part.text("partition", _WORD),
            walltime_seconds=seconds,
            options=(*gres, *options),
            shell_lines=shared_lines + part.texts("shell_lines", _SHELL),
        )

    named = table.text("folder", LINE, "~/.cache/ki67dask/jobs")
    folder = (beside / os.path.expanduser(named)).absolute()  # noqa: PTH111 (pathlib's can raise)
    if re.search(r'["%\\\x00-\x1f]', str(folder)):
        table.refuse("folder", f'is {folder}, but sbatch cannot take a path with ", % or \\')
    interface = table.text("interface", _WORD)
    return SlurmRecipe(
        cpu=pool(table.table("cpu"), gpu=False),
        gpu=pool(table.table("gpu"), gpu=True) if "gpu" in table else None,
        **_pace(table),
        account=table.text("account", _WORD),
        folder=folder,
        host=table.text("host", _WORD, "" if interface else socket.gethostname()),
        interface=interface,
        port=table.count("port", 0, least=0, most=65535),
        python=table.text("python", LINE, sys.executable),
    )


def _kubernetes(table: Table) -> KubernetesRecipe:
    image = table.text("image", _IMAGE)
    if "image" not in table:
        table.refuse("image", "is missing; build one from deploy/Dockerfile")

    def pool(part: Table, *, gpu: bool) -> KubernetesPool:
        return KubernetesPool(
            **_size(part, gpu=gpu),
            image=part.text("image", _IMAGE, image),
            node_selector=part.pairs("node_selector", LINE, LINE),
            tolerate=part.texts("tolerate", LINE),
        )

    return KubernetesRecipe(
        cpu=pool(table.table("cpu"), gpu=False),
        gpu=pool(table.table("gpu"), gpu=True) if "gpu" in table else None,
        **_pace(table),
        image=image,
        context=table.text("context", LINE),
        namespace=table.text("namespace", _OBJECT),
        service_account=table.text("service_account", _OBJECT),
        pull_secrets=table.texts("pull_secrets", _OBJECT),
        environment_secrets=table.texts("environment_secrets", _OBJECT),
        volumes=table.pairs("volumes", _MOUNT, _OBJECT),
        user=table.count("user", 1000, most=2**31 - 1),
        group=table.count("group", 1000, least=0, most=2**31 - 1),
    )
