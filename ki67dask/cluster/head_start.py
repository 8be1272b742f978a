"""Have local workers' libraries load while the program loads its own and reads its input.

Importing takes longer than scoring a photograph. So Python's fork server is started first of all,
imports what the workers need once, and they are forked from it and share that memory. A process has
only one fork server, which keeps the environment that it began with: this is for the `ki67dask`
program, and not for a user's own.
"""

import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from ki67dask.cluster.local import environment_kept, has_gpu_driver, start_method
from ki67dask.cluster.resources import WORKER_ENVIRONMENT

_MODULES = "KI67DASK_HEAD_START"


@contextmanager
def head_start(modules: Sequence[str]) -> Iterator[None]:
    # Forking is not safe with macOS's libraries, nor once anything has touched CUDA.
    if not modules or sys.platform != "linux" or has_gpu_driver():
        yield
        return
    from multiprocessing import forkserver

    ours = {
        _MODULES: " ".join(["distributed", *modules]),
        # The server would look for modules in the current folder first.
        "PYTHONSAFEPATH": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    forkserver.set_forkserver_preload([__name__])
    method = "spawn"
    # Its socket cannot be made if TMPDIR has a very long name.
    with environment_kept([*ours, *WORKER_ENVIRONMENT]), suppress(OSError):
        os.environ.update(WORKER_ENVIRONMENT | dict(os.environ) | ours)
        forkserver.ensure_running()
        method = "forkserver"
    before = start_method.set(method)
    try:
        yield
    finally:
        start_method.reset(before)
        _stop_server()


def _stop_server() -> None:
    """If the command ends early, the server would go on importing, and hold its output open."""
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "multiprocessing.forkserver" in " ".join(child.cmdline()):
                child.kill()


def _load(modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()  # Importing makes many objects and no garbage.
    for name in modules:
        with suppress(Exception):  # The task that needs it will tell what is wrong.
            import_module(name)
    gc.freeze()  # The collector would otherwise write to every shared page.
    gc.enable()


if _MODULES in os.environ:  # This is the fork server.
    _load(os.environ.pop(_MODULES).split())
