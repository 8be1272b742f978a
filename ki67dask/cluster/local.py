"""A cluster on this machine, sized to what this process may use."""

from __future__ import annotations

import logging
import os
import shutil
import socket
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ki67dask.cluster.resources import (
    GPU,
    GPU_THREADS,
    WORKER_BYTES,
    WORKER_ENVIRONMENT,
)
from ki67dask.cluster.signals import ctrl_c_put_off
from ki67dask.collector import GC_THRESHOLD

if TYPE_CHECKING:
    from distributed import Client

PIXELS_PER_WORKER = 4096**2  # on less than this, a worker costs more to start than it saves
DASHBOARD_PORT = 8787
DASHBOARD = "ki67dask.cluster.dashboard"  # for a scheduler to preload
# Ctrl-C reaches every process of a terminal. The client closes its workers, without tracebacks.
_DEAF_TO_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
# None of the libraries' objects needs collecting at exit.
_LESS_COLLECTING = (
    f"import atexit, gc\ngc.set_threshold({GC_THRESHOLD})\natexit.register(gc.freeze)\n"
)
start_method = ContextVar("start_method", default="spawn")  # `head_start` changes it


def worker_count(pixels: float, *, cores: int, memory_bytes: int) -> int:
    """One worker a core, as far as memory and the amount of work allow."""
    by_memory = int(memory_bytes / WORKER_BYTES) - 1  # the client needs as much as a worker
    return max(1, min(cores, by_memory, 1 + int(pixels / PIXELS_PER_WORKER)))


def is_worth_starting(pixels: float) -> bool:
    """A lone worker would only import everything again, unless `head_start` has done so."""
    return pixels >= PIXELS_PER_WORKER or start_method.get() != "spawn" or has_gpu_driver()


def has_gpu_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def local_gpus() -> list[str]:
    """The GPUs that PyTorch can use here, each as a value for CUDA_VISIBLE_DEVICES."""
    if not has_gpu_driver():
        return []  # Spare the import.
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    allotted = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (allotted.split(",") if allotted else [str(index) for index in range(count)])[:count]


@contextmanager
def local_cluster(
    workers: int | None = None, *, pixels: float = 1e12, gpus: Sequence[str] = ()
) -> Iterator[Client]:
    """Start one-thread worker processes on loopback, and stop them on leaving.

    `workers` defaults to what suits a job of `pixels`, within this process's CPU affinity and
    cgroup limits. Each of `gpus` gets one more worker, with several threads. All connections need
    a certificate that only this process and its workers have.
    """
    import dask.config
    from dask.system import CPU_COUNT
    from distributed import Client, Nanny, Scheduler, Security, SpecCluster
    from distributed.system import MEMORY_LIMIT

    if workers is None:
        workers = worker_count(pixels, cores=CPU_COUNT, memory_bytes=MEMORY_LIMIT)
    security = Security.temporary()
    private = {"host": "127.0.0.1", "protocol": "tls", "security": security}
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.worker.multiprocessing-method": start_method.get(),
        "distributed.worker.http.routes": [],
        "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
    }
    with (
        TemporaryDirectory(prefix="ki67dask-") as scratch,
        dask.config.set(settings),
        # Dask sets its workers' variables here too, where they would slow a later training.
        environment_kept(WORKER_ENVIRONMENT),
        ExitStack() as stack,
    ):

        def worker(gpu: str | None = None) -> dict[str, Any]:
            options = private | {
                "dashboard_address": "127.0.0.1:0",
                "nthreads": min(GPU_THREADS, CPU_COUNT) if gpu else 1,
                # Tasks hold a block each. An equal share of memory would only kill the one worker
                # that has to decode a large untiled picture.
                "memory_limit": 0,
                "resources": {GPU: 1} if gpu else None,
                "env": {"CUDA_VISIBLE_DEVICES": gpu or ""},
                "preload": [_DEAF_TO_CTRL_C + _LESS_COLLECTING],
                "local_directory": scratch,
                "silence_logs": logging.CRITICAL,
            }
            return {"cls": Nanny, "options": options}

        specs = {f"cpu-{index}": worker() for index in range(workers)}
        specs |= {f"gpu-{index}": worker(gpu) for index, gpu in enumerate(gpus)}
        scheduler = private | {
            "preload": [DASHBOARD],
            "port": 0,
            "dashboard": False,  # The preload starts it when it is first asked for.
            "dashboard_address": f"127.0.0.1:{_dashboard_port()}",
        }
        with _main_hidden(), ctrl_c_put_off():  # Dask cannot close a cluster that is half started.
            cluster = SpecCluster(
                specs,
                {"cls": Scheduler, "options": scheduler},
                security=security,
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        client.wait_for_workers(len(specs), timeout=120)
        yield client


def _dashboard_port() -> int:
    """Dask's usual port if it is free, and else any."""
    try:
        socket.create_server(("127.0.0.1", DASHBOARD_PORT)).close()
    except OSError:
        return 0
    return DASHBOARD_PORT


@contextmanager
def environment_kept(names: Collection[str]) -> Iterator[None]:
    absent = set(names) - os.environ.keys()
    before = {name: os.environ[name] for name in set(names) - absent}
    try:
        yield
    finally:
        os.environ.update(before)
        for name in absent:
            os.environ.pop(name, None)


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep new workers from running the user's script again, if it has no `__main__` guard."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
