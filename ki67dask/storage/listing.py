"""What a folder holds, and whether a file has changed, in few requests to an object store."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ki67dask.storage.locations import Location

FileVersion = tuple[int, int | str]  # a file's size, and its time or ETag


def file_version(file: Location) -> FileVersion:
    if isinstance(file, Path):
        stat = file.stat()
        return stat.st_size, stat.st_mtime_ns
    return _remote_version(file.fs.info(file.path))


def first_bytes(file: Location, count: int) -> bytes:
    options: dict[str, Any] = {} if isinstance(file, Path) else {"cache_type": "none"}
    with file.open("rb", **options) as stream:
        return bytes(stream.read(count))


def files_in(folder: Location) -> dict[Location, FileVersion]:
    """The files directly in `folder`, in order of name."""
    if isinstance(folder, Path):
        return {file: file_version(file) for file in sorted(folder.iterdir()) if file.is_file()}
    prefix = folder.path.rstrip("/") + "/"
    files = {info["name"]: info for info in folder.fs.ls(folder.path) if info["type"] == "file"}
    named = {name.removeprefix(prefix).rstrip("/"): info for name, info in files.items()}
    # Some tools mark a folder with an empty object named after it, which is left out.
    names = sorted(name for name in named if name and "/" not in name)
    return {folder / name: _remote_version(named[name]) for name in names}


def files_below(folder: Location) -> dict[Location, FileVersion]:
    """The files at any depth in `folder`, in order of name."""
    if isinstance(folder, Path):
        return {file: file_version(file) for file in sorted(folder.rglob("*")) if file.is_file()}
    prefix = folder.path.rstrip("/") + "/"
    return {
        folder / name.removeprefix(prefix): _remote_version(info)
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


def _remote_version(info: dict[str, Any]) -> FileVersion:
    # S3 has "ETag", and the other stores have "etag".
    version = info["ETag" if "ETag" in info else "etag"]
    return int(info["size"]), str(version).strip('"')
