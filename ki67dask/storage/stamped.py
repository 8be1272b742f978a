"""JSON records that say which format version they are in, and what made them."""

import hashlib
import json
import platform
from functools import cache
from importlib.metadata import version
from typing import Any

from ki67dask.errors import UsageError
from ki67dask.storage.files import replace_text
from ki67dask.storage.locations import Location

FORMAT_VERSION = 1
_LIBRARIES = ("ki67dask", "dask", "dask-ml", "scikit-learn", "torch", "zarr", "tiffslide", "numpy")


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


def hash_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def fingerprint_of(*facts: Any) -> str:
    """A hash of `facts` and of ki67dask's version."""
    return hash_of(*facts, versions()["ki67dask"])


def write_stamped(path: Location, content: dict[str, Any]) -> None:
    replace_text(path, json.dumps({"ki67dask_format": FORMAT_VERSION} | content, indent=1) + "\n")


def read_stamped(path: Location) -> dict[str, Any] | None:
    """None if the file is absent, or was not written by ki67dask."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        stamp = content["ki67dask_format"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if stamp > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer ki67dask; upgrade, or choose another folder.")
    return content
