"""Give a user's own Dask workers the allocator settings that ours start with."""

import ctypes
import os
import platform
from functools import cache

from ki67dask.cluster.resources import WORKER_ENVIRONMENT

_DASKS_DEFAULT = "65536"
_PARAMETERS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # of glibc's mallopt


@cache
def keep_freed_memory() -> None:
    """With Dask's default, every array is faulted in anew, which more than doubles a slide's time.

    A process in which the user has chosen another value is left alone.
    """
    trim, mapped = map(os.environ.get, _PARAMETERS)
    if trim == _DASKS_DEFAULT and not mapped and platform.libc_ver()[0] == "glibc":
        for name, parameter in _PARAMETERS.items():
            ctypes.CDLL(None).mallopt(parameter, int(WORKER_ENVIRONMENT[name]))
