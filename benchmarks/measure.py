"""The time and memory of a command, with all the processes that it starts."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

KI67DASK = (sys.executable, "-m", "ki67dask")


@dataclass(frozen=True)
class Run:
    seconds: float
    gib: float  # at the peak. A page that processes share counts once.
    printed: str


def measure(*words: object, cores: int | None = None) -> Run:
    command, peak, bound = list(map(str, words)), 0, 0
    confine = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    began = time.monotonic()
    pipe = subprocess.PIPE
    with psutil.Popen(command, stdout=pipe, stderr=pipe, text=True, preexec_fn=confine) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                printed, errors = process.communicate(timeout=0.25)
                break
            # Sharing out the pages takes time from the command, so it is done only after growth.
            if (resident := _total(process, lambda one: one.memory_info().rss)) > 1.02 * bound:
                bound = resident
                peak = max(peak, _total(process, lambda one: one.memory_full_info().pss))
    if process.returncode:
        sys.exit(f"{errors}\nThis failed: {' '.join(command)}")
    return Run(time.monotonic() - began, peak / 2**30, printed)


def _total(root: psutil.Process, size: Callable[[psutil.Process], int]) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += size(process)
    return total


def measured_run(*words: str) -> None:
    """Run a command of ki67dask, and print what it says and takes."""
    run = measure(*KI67DASK, *words)
    print(f"{run.printed}{run.seconds:.1f} s, {run.gib:.2f} GiB at most")
