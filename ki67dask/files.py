"""Writing files safely: whole or not at all, under harmless names, and one run at a time."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ki67dask.errors import UsageError


def replace_text(path: Path, text: str) -> None:
    replace_bytes(path, text.encode())


def replace_bytes(path: Path, content: bytes) -> None:
    """Write `path` whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def folder_name(name: str, *, taken: bool = False) -> str:
    """`name` if every system allows it and it is not `taken`; else a safe form with its hash."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ")
    safe = safe.encode()[:150].decode(errors="ignore")
    device = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    if safe == name and not (taken or device):
        return name
    return f"{safe}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def make_writable_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if folder.is_file() else (error.strerror or "").lower()
        raise UsageError(
            f"Cannot write to {folder} ({reason}); choose an output folder that you can write to."
        ) from error


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`. The lock goes with the process, however that ends."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise UsageError(
            f"Another ki67dask run is writing to {folder}; wait for it, or choose another output."
        ) from error
    try:
        yield
    finally:
        lock.release()
