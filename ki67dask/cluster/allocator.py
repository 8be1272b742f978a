"""When glibc hands freed memory back: not after each array, but now and then in a long run."""

import ctypes
import os
import platform
import time
from functools import cache, lru_cache

from ki67dask.cluster.resources import WORKER_ENVIRONMENT

_DASKS_DEFAULT = "65536"
_PARAMETERS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # of glibc's mallopt
_SECONDS_BETWEEN_TRIMS = 5


@cache
def _glibc() -> ctypes.CDLL | None:
    """With Dask's default, every array is faulted in anew, which more than doubles a slide's time.

    So a user's workers get the settings that ours start with, unless the user has chosen others.
    """
    if platform.libc_ver()[0] != "glibc":
        return None
    library, (trim, mapped) = ctypes.CDLL(None), map(os.environ.get, _PARAMETERS)
    if trim == _DASKS_DEFAULT and not mapped:
        for name, parameter in _PARAMETERS.items():
            library.mallopt(parameter, int(WORKER_ENVIRONMENT[name]))
    return library


def keep_freed_memory() -> None:
    """For each task that reads pixels. Results that wait to be gathered fragment the heap."""
    if _glibc():
        _release_once(int(time.monotonic() // _SECONDS_BETWEEN_TRIMS))


@lru_cache(maxsize=1)
def _release_once(period: int) -> None:
    release_freed_memory()


def release_freed_memory() -> None:
    """What one thread has freed is of no use to the others."""
    if library := _glibc():
        library.malloc_trim(0)
