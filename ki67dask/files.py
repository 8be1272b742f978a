"""Writing files so that an interrupted run leaves none half-written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ki67dask.errors import UsageError


def replace_text(path: Path, text: str) -> None:
    """Write `path` whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", newline="")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
