"""The files that sum up an output folder, built from its slides' statuses.

A file that is not as we last wrote it is the user's, and is copied aside before it is replaced.
"""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.method import Rows, Writers
from ki67dask.cohort.store import ResultStore
from ki67dask.errors import Ki67Error, UsageError
from ki67dask.storage.files import earlier_names, replace_bytes
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped, write_stamped
from ki67dask.storage.tables import csv_text

LEDGER = ".ki67dask-tables.json"  # the hashes of the files as we wrote them
_SHARE_OF_TIME = 0.05  # the most that goes on rewriting them, however long they grow


class LockedTableError(Ki67Error):
    """Excel on Windows locks the file that it shows."""


def flat_rows(store: ResultStore[Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """The store's rows with the manifest's extra columns among their own, and those columns."""
    rows = store.rows()
    titles: dict[str, str] = {}
    taken = {key for row in rows[:1] for key in row}
    for given in dict.fromkeys(title for row in rows for title in row["extras"]):
        if given == "marker" and given in taken:  # It fills that column, even for a failed slide.
            continue
        title = given
        while title.casefold() in taken or title in titles.values():
            title = f"manifest_{title}"
        titles[given] = title
    flat = [
        row | {titles.get(key, key): cell for key, cell in row["extras"].items()} for row in rows
    ]
    return flat, list(titles.values())


def slides_table(row: Any, rows: Rows, extras: list[str]) -> str:
    """The CSV of the slides that have a `row`, which is a dataclass."""
    columns = [column.name for column in fields(row)] + extras
    return csv_text(columns, [one for one in rows if one["status"] != "waiting"])


def rows_as_frame(store: ResultStore[Any], names: Sequence[str]) -> pd.DataFrame:
    rows, extras = flat_rows(store)
    by_name, columns = {row["slide"]: row for row in rows}, [one.name for one in fields(store.row)]
    return pd.DataFrame([by_name[name] for name in names], columns=columns + extras)


class Tables:
    def __init__(
        self, writers: Writers, store: ResultStore[Any], entries: Sequence[SlideEntry] = ()
    ) -> None:
        """Only reads, and refuses a folder in which another file has one of our names."""
        self._store, self._out, self._writers = store, store.out, writers
        inputs = {entry.manifest for entry in entries}
        ledger = read_stamped(self._out / LEDGER)
        self._hashes: dict[str, list[str]] = ledger["hashes"] if ledger else {}
        self._due = 0.0
        for path in (self._out / name for name in writers):
            if path.exists() and (path in inputs or path.is_dir() or not (ledger or len(store))):
                raise UsageError(
                    f"{path} exists, and is not from earlier results; choose another output "
                    "folder, or move it."
                )

    def set_aside(self, name: str = "") -> Location | None:
        """Copy one of the files to `NAME-earlier-N`, unless there is such a copy already."""
        path = self._out / (name or next(iter(self._writers)))
        if not path.exists():
            return None
        content = path.read_bytes()
        copies = earlier_names(path)
        copy = next(copy for copy in copies if not copy.exists() or copy.read_bytes() == content)
        replace_bytes(copy, content)
        return copy

    def write_if_due(self) -> bool:
        if time.monotonic() >= self._due:
            with suppress(LockedTableError):  # It may be closed by the end.
                self.write()
                return True
        return False

    def write(self) -> None:
        try:
            if self._writers:
                self._write()
        except PermissionError as error:
            name = Path(error.filename2 or error.filename or "a table").name
            raise LockedTableError(
                f"Cannot update {name} in {self._out}, which is open in a program such as Excel, "
                "or is read-only. Close it and run the same command again; no result is lost."
            ) from error

    def _write(self) -> None:
        began = time.monotonic()
        changed, (rows, extras) = {}, flat_rows(self._store)
        for name, writer in self._writers.items():
            text, old = writer(rows, extras), None
            with suppress(FileNotFoundError):
                old = _hash((self._out / name).read_bytes())
            if not text and not (old and name in self._hashes):
                continue  # A table that this folder has no use for.
            if old and old not in self._hashes.get(name, ()):
                self.set_aside(name)
            if old != (new := _hash(text.encode())):
                changed[name] = text.encode()
            # Both are ours, since a kill may come between the ledger and the file.
            self._hashes[name] = [old or new, new]
        write_stamped(self._out / LEDGER, {"hashes": self._hashes})
        for name, content in changed.items():
            replace_bytes(self._out / name, content)
        self._due = began + (time.monotonic() - began) / _SHARE_OF_TIME


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
