"""What a folder holds, and whether a file has changed, in few requests to an object store."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ki67dask.storage.locations import Location

if TYPE_CHECKING:
    from upath import UPath

Stamp = tuple[int, int | str]  # a file's size, and its time or ETag


def stamp_of(file: Location) -> Stamp:
    if isinstance(file, Path):
        stat = file.stat()
        return stat.st_size, stat.st_mtime_ns
    return _stamp(file.fs.info(file.path))


def first_bytes(file: Location, count: int) -> bytes:
    options: dict[str, Any] = {} if isinstance(file, Path) else {"cache_type": "none"}
    with file.open("rb", **options) as stream:
        return bytes(stream.read(count))


def files_in(folder: Location) -> dict[Location, Stamp]:
    """The files directly in `folder`, in order of name."""
    if isinstance(folder, Path):
        return {file: stamp_of(file) for file in sorted(folder.iterdir()) if file.is_file()}
    return {folder / name: _stamp(info) for name, info in _entries(folder, "file").items()}


def files_below(folder: Location) -> dict[Location, Stamp]:
    """The files at any depth in `folder`, in order of name."""
    if isinstance(folder, Path):
        return {file: stamp_of(file) for file in sorted(folder.rglob("*")) if file.is_file()}
    prefix = folder.path.rstrip("/") + "/"
    return {
        folder / name.removeprefix(prefix): _stamp(info)
        for name, info in sorted(folder.fs.find(folder.path, detail=True).items())
    }


def walk(folder: Location) -> Iterator[tuple[Location, list[str], list[str]]]:
    """As `os.walk`, but it follows links, and raises for a folder that cannot be read."""
    if isinstance(folder, Path):
        for place, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
            yield Path(place), folders, files
        return
    top = folder.path.rstrip("/")
    for place, folders, files in folder.fs.walk(top, on_error="raise"):
        yield folder / place.removeprefix(top).strip("/"), folders, files


def _refuse(error: OSError) -> None:
    raise error


def _entries(folder: "UPath", kind: str) -> dict[str, dict[str, Any]]:
    """By name. Some tools mark a folder with an empty object named after it, which is left out."""
    prefix = folder.path.rstrip("/") + "/"
    listed = {info["name"]: info for info in folder.fs.ls(folder.path) if info["type"] == kind}
    named = {name.removeprefix(prefix).rstrip("/"): info for name, info in listed.items()}
    return {name: named[name] for name in sorted(named) if name and "/" not in name}


def _stamp(info: dict[str, Any]) -> Stamp:
    # S3 spells it one way, and the others the other.
    version = info["ETag" if "ETag" in info else "etag"]
    return int(info["size"]), str(version).strip('"')
