"""A recipe: the TOML file that says what cluster to start."""

import os.path
import re
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pydantic
from pydantic import BaseModel, ValidationError, ValidationInfo, field_validator

from ki67dask.cluster.resources import GPU_THREADS, WORKER_BYTES
from ki67dask.errors import UsageError
from ki67dask.validation import list_problems

_EXTRAS = {"slurm": "dask_jobqueue", "kubernetes": "kr8s"}
_NANNY_GIB = 0.25  # the process that restarts a job's workers


def _text(pattern: str, description: str) -> Any:
    return pydantic.Field(pattern=f"^(?:{pattern})$", description=description)


def _whole(least: int, most: int) -> Any:
    return pydantic.Field(ge=least, le=most, description=f"a whole number from {least} to {most}")


def _number(least: float, most: float) -> Any:
    return pydantic.Field(ge=least, le=most, description=f"a number from {least} to {most}")


def _described(description: str) -> Any:
    return pydantic.Field(description=description)


Line = Annotated[str, _text(r"[^\x00-\x1f]+", "one line of text")]
Word = Annotated[str, _text(r"\w[\w.,:@+-]*", "a name without spaces or quotes")]
Name = Annotated[str, _text(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a Kubernetes name, in lower case")]
Names = Annotated[list[Name], _described("a list of Kubernetes names, in lower case")]
Image = Annotated[str, _text(r"\S+", "the name of a container image, from deploy/Dockerfile")]
ShellLines = Annotated[list[Annotated[str, _text(r"[^\x00]*", "")]], _described("a list of texts")]
Gibibytes = Annotated[float, _number(0.5, 4096)]


class _Table(BaseModel):
    model_config = {"strict": True, "frozen": True, "extra": "forbid", "defer_build": True}


class Jobs(_Table):
    """A pool of jobs of one kind. On Kubernetes a job is a pod."""

    minimum: Annotated[int, _whole(1, 10_000)] = 1
    maximum: Annotated[int, _whole(1, 10_000)] = pydantic.Field(
        default_factory=lambda given: given.get("minimum", 1)
    )

    @field_validator("maximum")
    @classmethod
    def _at_least_the_minimum(cls, maximum: int, info: ValidationInfo) -> int:
        if maximum < info.data.get("minimum", 1):
            raise ValueError(f"must be at least the minimum, {info.data['minimum']}")
        return maximum


class CpuJobs(Jobs):
    gpu: ClassVar[bool] = False
    workers: Annotated[int, _whole(1, 512)] = 1  # in each job, with a thread each
    worker_gib: Gibibytes = WORKER_BYTES / 2**30

    @property
    def cores(self) -> int:
        return self.workers


class GpuJobs(Jobs):
    gpu: ClassVar[bool] = True
    workers: ClassVar[int] = 1
    cores: Annotated[int, _whole(1, 512)] = GPU_THREADS
    worker_gib: Gibibytes = 8.0  # CUDA's libraries take host memory too


def job_mib(jobs: CpuJobs | GpuJobs) -> int:
    return round((jobs.workers * jobs.worker_gib + _NANNY_GIB) * 1024)


class _OnSlurm(_Table):
    partition: Word = ""
    walltime: Annotated[
        str, _text(r"(\d+-)?\d+:[0-5]\d:[0-5]\d", 'in quotes, as "HH:MM:SS" or "DAYS-HH:MM:SS"')
    ] = "01:00:00"
    options: Annotated[
        list[Annotated[str, _text(r"--\w[^\x00-\x1f]*", "")]],
        _described('a list of long options of sbatch, like "--qos=short"'),
    ] = []
    shell_lines: ShellLines = []

    @property
    def walltime_seconds(self) -> int:
        parts = map(int, re.split("[-:]", self.walltime)[::-1])
        return sum(n * unit for n, unit in zip(parts, (1, 60, 3600, 86400), strict=False))

    @field_validator("walltime")
    @classmethod
    def _at_least_a_minute(cls, walltime: str) -> str:
        if not walltime[:-2].strip("0-:"):
            raise ValueError("must be at least a minute")
        return walltime

    @field_validator("options")
    @classmethod
    def _none_of_ours(cls, options: list[str]) -> list[str]:
        if ours := [o for o in options if re.match(r"--(job-name|output|error|time|array)[= ]", o)]:
            raise ValueError(f"cannot hold {ours[0]}, which ki67dask decides")
        return options


class _OnKubernetes(_Table):
    image: Image = ""
    node_selector: Annotated[dict[Line, Line], _described("a table of labels")] = {}
    tolerate: Annotated[list[Line], _described("a list of the keys of taints")] = []


class SlurmCpuJobs(CpuJobs, _OnSlurm):
    pass


class SlurmGpuJobs(GpuJobs, _OnSlurm):
    gres: Word = "gpu:1"


class CpuPods(CpuJobs, _OnKubernetes):
    pass


class GpuPods(GpuJobs, _OnKubernetes):
    pass


class _Timing(_Table):
    timeout: Annotated[float, _number(1, 30 * 86400)] = 900  # for the first workers to join
    poll_seconds: Annotated[float, _number(0.1, 30)] = 10


class SlurmRecipe(_Timing):
    cpu: SlurmCpuJobs = pydantic.Field(default_factory=SlurmCpuJobs)
    gpu: SlurmGpuJobs | None = None
    account: Word = ""
    # For keys and logs. The nodes must see it.
    folder: Line = pydantic.Field("~/.cache/ki67dask/jobs", validate_default=True)
    host: Word = ""  # where the scheduler listens, unless on `interface`
    interface: Word = ""
    port: Annotated[int, _whole(0, 65535)] = 0
    python: Line = sys.executable
    shell_lines: ShellLines = []

    @field_validator("folder")
    @classmethod
    def _beside_the_recipe(cls, named: str, info: ValidationInfo) -> str:
        assert info.context
        # pathlib's `expanduser` can raise.
        folder = str((info.context["path"].parent / os.path.expanduser(named)).absolute())  # noqa: PTH111
        if re.search(r'["%\\\x00-\x1f]', folder):
            raise ValueError(f'is {folder}, but sbatch cannot take a path with ", % or \\')
        return folder


class KubernetesRecipe(_Timing):
    cpu: CpuPods = pydantic.Field(default_factory=CpuPods)
    gpu: GpuPods | None = None
    image: Image
    context: Line = ""
    namespace: Name = ""
    service_account: Name = ""
    pull_secrets: Names = []
    environment_secrets: Names = []
    volumes: Annotated[
        dict[Annotated[str, _text(r"/[^\x00-\x1f:]+", "")], Name],
        _described("a table from an absolute path in the pods to a PersistentVolumeClaim"),
    ] = {}
    user: Annotated[int, _whole(1, 2**31 - 1)] = 1000
    group: Annotated[int, _whole(0, 2**31 - 1)] = 1000


class _RecipeFile(_Table):
    slurm: SlurmRecipe | None = None
    kubernetes: KubernetesRecipe | None = None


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
    [kind], problems = kinds, []
    try:
        recipe: Recipe = getattr(_RecipeFile.model_validate(content, context={"path": path}), kind)
    except ValidationError as error:
        problems = [" ".join(problem) for problem in list_problems(error, _RecipeFile).items()]
    if not find_spec(_EXTRAS[kind]):
        problems.append(
            f"The {kind} extra is not installed; run pip install '.[{kind}]' in ki67dask's folder."
        )
    if problems:
        raise UsageError("\n  ".join([f"Cannot use the recipe {path}:", *problems]))
    return recipe
