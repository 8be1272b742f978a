"""Writing files safely: atomically, under portable names, and one run at a time."""

import hashlib
import re
import shutil
import tempfile
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ki67dask.errors import StorageError, UsageError
from ki67dask.storage.lease import check_leases, hold_lease, in_use_error
from ki67dask.storage.locations import Location

WORKING = ".ki67dask-working"  # the scratch folder of a run, in its output folder
_COPIES_AT_ONCE = 10
_LOCK_WAIT_S = 2  # The viewer holds the lock for about this long after an edit.


def replace_text(path: Location, text: str) -> None:
    replace_bytes(path, text.encode())


def replace_bytes(path: Location, content: bytes) -> None:
    """Write `path` atomically."""
    if not isinstance(path, Path):
        check_leases(path)
        path.fs.pipe_file(path.path, content)
        return
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staged(path: Location) -> Iterator[Path]:
    """A local file to write to: `path` itself, or a temporary one that is uploaded at the end."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="ki67dask-") as folder:
        local = Path(folder, "upload")
        yield local
        check_leases(path)
        path.fs.put_file(str(local), path.path)


def folder_name(name: str, *, taken: bool = False) -> str:
    """`name` if every system allows it and it is not `taken`; else a safe form with its hash."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ")
    safe = safe.encode()[:150].decode(errors="ignore")
    device = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    if safe == name and not (taken or device):
        return name
    return f"{safe}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def earlier_names(path: Location) -> Iterator[Location]:
    """`NAME-earlier-1.csv`, `NAME-earlier-2.csv` and so on, for a file that is set aside."""
    return (path.with_name(f"{path.stem}-earlier-{number}{path.suffix}") for number in count(1))


def comparable_name(name: str) -> str:
    """The same for file names that Windows and macOS do not tell apart."""
    return unicodedata.normalize("NFC", name).casefold()


def encodable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, so that the name can be written."""
    return text.encode(errors="backslashreplace").decode()


def make_folder(folder: Location) -> None:
    """Create a local folder and its parents. On an object store, do nothing: it has no folders."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)


def make_writable_folder(folder: Location) -> None:
    try:
        if isinstance(folder, Path):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        elif folder.is_file():
            raise NotADirectoryError
        else:
            probe = folder / f".{uuid.uuid4().hex}.partial"
            replace_bytes(probe, b"")
            probe.unlink()
    except StorageError as error:
        raise UsageError(f"Cannot write to {folder}. {error}") from error
    except OSError as error:
        reason = "it is a file" if folder.is_file() else (error.strerror or "").lower()
        raise UsageError(
            f"Cannot write to {folder} ({reason}); choose an output folder that you can write to."
        ) from error


def remove(location: Location) -> None:
    """Delete a file, or a folder with all that it holds, if it is there. A link is not followed."""
    with suppress(FileNotFoundError):
        if not isinstance(location, Path):
            check_leases(location)
            location.fs.rm(location.path, recursive=True)
        elif location.is_dir() and not location.is_symlink():
            shutil.rmtree(location)
        else:
            location.unlink()


def clear_scratch(folder: Location) -> None:
    """`remove`, ignoring errors, since a cancelled task may still be writing."""
    with suppress(OSError, StorageError):
        remove(folder)


def move(source: Location, target: Location) -> None:
    """Move a file or folder to an absent `target` on the same disk or store.

    An object store copies file by file, and the source is deleted only when all have arrived.
    """
    if isinstance(source, Path) and isinstance(target, Path):
        source.rename(target)
        return
    assert not isinstance(source, Path), "both are local, or neither"
    assert not isinstance(target, Path), "both are local, or neither"
    check_leases(target)
    names = source.fs.find(source.path)
    if not names:
        raise FileNotFoundError(2, "No such file or directory", str(source))
    copies = [target.path + name.removeprefix(source.path) for name in names]
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
        list(threads.map(source.fs.cp_file, names, copies))
    remove(source)


def free_bytes(location: Location) -> int | None:
    """The free space on the disk for `location`, which need not exist; None on an object store."""
    if not isinstance(location, Path):
        return None
    folder = next(folder for folder in (location, *location.parents) if folder.exists())
    return shutil.disk_usage(folder).free


@contextmanager
def output_lock(folder: Location, note: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    """Keep other runs out of `folder`.

    A local lock is released when the process ends, even by a crash. On an object store, this waits
    for the lease of a killed run to expire, and reports that through `note`.
    """
    if not isinstance(folder, Path):
        with hold_lease(folder, note):
            yield
        return
    try:
        held = FileLock(folder / ".lock", timeout=_LOCK_WAIT_S).acquire()
    except Timeout as error:
        raise in_use_error(folder) from error
    with held:
        yield
