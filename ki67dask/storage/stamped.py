"""JSON records that say which format version they are in."""

import json
from typing import Any

from ki67dask.errors import UsageError
from ki67dask.storage.files import replace_text
from ki67dask.storage.locations import Location

FORMAT_VERSION = 1


def write_stamped(path: Location, content: dict[str, Any]) -> None:
    replace_text(path, json.dumps({"ki67dask_format": FORMAT_VERSION} | content, indent=1) + "\n")


def read_stamped(path: Location) -> dict[str, Any] | None:
    """None if the file is absent, or is not ours."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content["ki67dask_format"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer ki67dask; upgrade, or choose another folder.")
    return content
