"""A scheduler in this process, and workers in SLURM jobs that dask-jobqueue writes."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from distributed import Client, Scheduler, Security, SpecCluster

from ki67dask.cluster.dashboard import dashboard_url
from ki67dask.cluster.local import DASHBOARD
from ki67dask.cluster.recipe import SlurmCpuJobs, SlurmGpuJobs, SlurmRecipe, job_mib
from ki67dask.cluster.remote_worker import key_files, worker_environment, worker_options
from ki67dask.cluster.scaling import BatchJob, LaunchError
from ki67dask.cluster.signals import ctrl_c_kept, uninterrupted
from ki67dask.errors import UsageError

# Importing it makes Ctrl-C exit with status 0, as if the run had finished. This undoes that.
with ctrl_c_kept():
    from dask_jobqueue.slurm import SLURMJob

_COMMAND_SECONDS = 120
_LOG_LINES = 8
_START_AND_STOP_SECONDS = 10  # of a worker, outside its lifetime
_GOLDEN = 0.618034  # Its multiples' fractions are spread evenly, however many there are.


def lifetime_seconds(job: BatchJob, walltime_seconds: int) -> int:
    """From 70 to 90% of the walltime, so that jobs that start together do not end together.

    A job's workers share one lifetime. Staggered within the job, they would leave its cores idle.
    """
    share = 0.9 - 0.2 * (job.number * _GOLDEN % 1)
    return round(share * walltime_seconds) - _START_AND_STOP_SECONDS


def job_script(recipe: SlurmRecipe, job: BatchJob, *, scheduler: str, folder: Path) -> str:
    """The run's `folder` holds its keys and logs, and gives all its jobs their name."""
    pool = recipe.gpu if job.gpu and recipe.gpu else recipe.cpu
    environment = worker_environment(gpu=job.gpu)
    lifetime = lifetime_seconds(job, pool.walltime_seconds)
    # dask-jobqueue quotes nothing.
    script: str = SLURMJob(
        shlex.quote(scheduler),
        name=job.name,
        job_name=folder.name,
        queue=pool.partition or None,
        account=recipe.account or None,
        cores=pool.cores,
        processes=pool.workers,
        memory=f"{job_mib(pool)}MiB",
        job_mem=f"{job_mib(pool)}M",
        walltime=_walltime(pool),
        # sbatch refuses --mem beside --mem-per-cpu, which some sites ask for.
        job_directives_skip=["--mem="]
        if any(o.startswith("--mem-per") for o in pool.options)
        else [],
        job_extra_directives=[
            f'--output="{folder / job.name}.log"',
            f'--error="{folder / job.name}.log"',
            "--no-requeue",  # We replace a job that ends.
            *([f"--gres={pool.gres}"] if isinstance(pool, SlurmGpuJobs) else []),
            *pool.options,
        ],
        job_script_prologue=[
            *recipe.shell_lines,
            *pool.shell_lines,
            *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        ],
        python=f"exec {shlex.quote(recipe.python)}",
        interface=recipe.interface or None,
        worker_extra_args=[
            *map(shlex.quote, worker_options(folder, gpu=job.gpu)),
            f"--lifetime=$(({lifetime} - SECONDS))s",  # less what the shell lines took
        ],
    ).job_script()
    return script


class SlurmLauncher:
    """One run's jobs. They share a name, by which even one whose number we missed is cancelled."""

    def __init__(self, recipe: SlurmRecipe, scheduler: str, folder: Path) -> None:
        self._recipe, self._scheduler, self._folder = recipe, scheduler, folder
        self._ours = [f"--name={folder.name}", f"--user={os.getuid()}"]
        self._ids: dict[BatchJob, str] = {}

    def launch(self, job: BatchJob) -> None:
        script = job_script(self._recipe, job, scheduler=self._scheduler, folder=self._folder)
        pool = self._recipe.gpu if job.gpu and self._recipe.gpu else self._recipe.cpu
        # Variables such as SBATCH_PARTITION outrank a script, and the command line outranks them.
        options = {
            "job-name": self._folder.name,
            "partition": pool.partition,
            "account": self._recipe.account,
            "time": _walltime(pool),
        }
        given = [f"--{name}={value}" for name, value in options.items() if value]
        answer = _ask("sbatch", "--parsable", *given, stdin=script)
        self._ids[job] = answer.split()[-1].partition(";")[0]

    def cancel(self, job: BatchJob) -> None:
        _ask("scancel", self._ids[job])

    def cancel_all(self) -> None:
        _ask("scancel", *self._ours)

    def alive(self) -> set[BatchJob]:
        queue = self._queue()
        return {job for job, number in self._ids.items() if number in queue}

    def explain(self, job: BatchJob) -> str:
        title = f"{'GPU' if job.gpu else 'CPU'} job {self._ids[job]}"
        state, reason = self._queue().get(self._ids[job], ("", ""))
        if state == "PENDING":
            return f"{title} is pending, for SLURM's reason: {reason}."
        running = (
            (
                f"{title} is {state.lower()}. Its node must reach {self._scheduler}, which the "
                "recipe's host or interface decides. "
            )
            if state
            else ""
        )
        log = self._folder / f"{job.name}.log"
        if not log.exists():
            return (
                f"{running}{title} has written no log; see that it was not cancelled, and that "
                f"the nodes can write to the recipe's folder, {self._recipe.folder}."
            )
        lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return "\n  ".join([f"{running}The log of {title}, {log}, ends:", *(lines or ["(empty)"])])

    def _queue(self) -> dict[str, tuple[str, str]]:
        """Each job's state, and the reason for it."""
        listing = _ask("squeue", *self._ours, "--all", "--noheader", "--format=%i|%T|%r")
        rows = [line.split("|", 2) for line in listing.splitlines() if line.count("|") >= 2]
        return {number: (state, reason) for number, state, reason in rows}


@contextmanager
def slurm_scheduler(
    recipe: SlurmRecipe, *, note: Callable[[str], None]
) -> Iterator[tuple[Client, SlurmLauncher]]:
    if not shutil.which("sbatch"):
        raise UsageError("There is no sbatch here; run this on a machine that submits SLURM jobs.")
    security = Security.temporary()
    with (
        _run_folder(Path(recipe.folder), security) as folder,
        _listening(recipe, security) as cluster,
        Client(cluster.scheduler_address, security=security, set_as_default=False) as client,
    ):
        launcher = SlurmLauncher(recipe, cluster.scheduler_address, folder)
        note(
            f"Submitting SLURM jobs named {folder.name}, with logs in {folder}. "
            f"Dashboard: {dashboard_url(client)}"
        )
        try:
            yield client, launcher
        finally:
            try:
                with uninterrupted():
                    launcher.cancel_all()
            except LaunchError as error:
                note(f"{error}\nCancel what is left with: scancel --name={folder.name}")


def _walltime(pool: SlurmCpuJobs | SlurmGpuJobs) -> str:
    return f"{pool.walltime_seconds // 60}:{pool.walltime_seconds % 60:02}"


def _ask(*command: str, stdin: str = "") -> str:
    # A user's defaults for these would hide some of our jobs, or ask before cancelling them.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # out of Ctrl-C's reach
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LaunchError(f"Cannot run {command[0]}: {error}") from error
    if done.returncode:
        raise LaunchError(f"SLURM refused; check the recipe. {done.stderr.strip()}")
    return done.stdout


@contextmanager
def _run_folder(parent: Path, security: Security) -> Iterator[Path]:
    """A private folder with the keys in it. Only the jobs' logs outlast the run."""
    folder = parent / f"ki67dask-{uuid4().hex[:8]}"
    keys = {folder / name: text for name, text in key_files(security).items()}
    try:
        try:
            folder.mkdir(mode=0o700, parents=True)
            for path, text in keys.items():
                path.touch(mode=0o600)
                path.write_text(text)
        except OSError as error:
            raise UsageError(
                f"Cannot write to {parent} ({error.strerror}); set the recipe's folder to one "
                "that you and the nodes can write to."
            ) from error
        yield folder
    finally:
        with suppress(OSError):
            for path in keys:
                path.unlink(missing_ok=True)
            folder.rmdir()


def _listening(recipe: SlurmRecipe, security: Security) -> SpecCluster:
    host = recipe.host or ("" if recipe.interface else socket.gethostname())
    options = {
        **({"host": host} if host else {"interface": recipe.interface}),
        "port": recipe.port,
        "protocol": "tls",
        "security": security,
        "dashboard": True,
        "preload": [DASHBOARD],
        "dashboard_address": "127.0.0.1:0",
    }
    try:
        return SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        cause = error.__cause__ or error
        raise UsageError(
            f"The scheduler cannot listen on {host or recipe.interface} "
            f"({cause.__cause__ or cause}); check the recipe's host, interface and port."
        ) from error
