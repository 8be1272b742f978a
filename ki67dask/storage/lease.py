"""One writer for a folder on an object store, which has no locks.

A run keeps rewriting a small object of its own. Another run watches it: if it changes, its owner
is alive; if it stays the same for `STALE_S`, its owner is gone. So clocks need not agree.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ki67dask.errors import StorageError, UsageError

if TYPE_CHECKING:
    from upath import UPath

LEASES = ".lease"
BEAT_S = 2.0
STALE_S = 20.0
_held: list["_Lease"] = []


def in_use_error(folder: object) -> UsageError:
    return UsageError(
        f"Another ki67dask run is writing to {folder}; wait for it, or choose another output."
    )


@contextmanager
def hold_lease(folder: "UPath", note: Callable[[str], None]) -> Iterator[None]:
    _wait_for_expiry(folder, note)
    lease, done = _Lease(folder), threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_S):
            with suppress(StorageError):  # If the failure persists, the next write raises.
                lease.renew()

    heartbeat = threading.Thread(target=beat, name="ki67dask lease", daemon=True)
    heartbeat.start()
    _held.append(lease)
    try:
        lease.renew()
        # Each run writes before it looks, so of two that start together at least one sees both.
        if lease.has_other_owner():
            raise in_use_error(folder)
        yield
    finally:
        _held.remove(lease)
        done.set()
        heartbeat.join()
        with suppress(StorageError):  # A lease that cannot be deleted expires.
            lease.path.unlink(missing_ok=True)


def check_leases(location: "UPath") -> None:
    """Raise if another run took over `location` while this one was suspended or disconnected."""
    for lease in list(_held):
        if lease.late and f"{location}/".startswith(f"{str(lease.folder).rstrip('/')}/"):
            lease.renew()


class _Lease:
    def __init__(self, folder: "UPath") -> None:
        self.folder, self.path = folder, folder / LEASES / uuid.uuid4().hex
        # The wall clock, as the monotonic one stops while a laptop sleeps.
        self._renewed, self._lost, self._lock = time.time(), False, threading.Lock()

    @property
    def late(self) -> bool:
        return self._lost or time.time() - self._renewed > STALE_S / 2

    def has_other_owner(self) -> bool:
        return any(path != self.path for path in _beats(self.folder))

    def renew(self) -> None:
        with self._lock:
            started = time.time()
            # A run that takes over deletes the stale lease, and may have finished since.
            self._lost = self._lost or (self.late and not self.path.exists())
            if not self._lost:
                self.path.fs.pipe_file(self.path.path, uuid.uuid4().hex.encode())
                self._lost = self.late and self.has_other_owner()
            if self._lost:
                raise StorageError(
                    f"Another ki67dask run took over {self.folder} while this one was stalled; "
                    "wait for it, then run the command again."
                )
            self._renewed = started


def _beats(folder: "UPath") -> dict["UPath", bytes]:
    beats = {}
    for name in folder.fs.find((folder / LEASES).path):
        with suppress(FileNotFoundError):
            path = folder / LEASES / name.rpartition("/")[2]
            beats[path] = path.read_bytes()
    return beats


def _wait_for_expiry(folder: "UPath", note: Callable[[str], None]) -> None:
    seen = _beats(folder)
    if seen:
        note(f"Waiting up to {STALE_S:g} s to see whether the last run on {folder} is alive.")
    deadline = time.monotonic() + STALE_S
    while seen and time.monotonic() < deadline:
        time.sleep(BEAT_S / 4)
        before, seen = seen, _beats(folder)
        if not seen.items() <= before.items():
            raise in_use_error(folder)
    for path in seen:
        path.unlink(missing_ok=True)
