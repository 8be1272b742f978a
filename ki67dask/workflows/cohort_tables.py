"""scores.csv, patients.csv and index.html, built from the slides' statuses.

A file that is not as we last wrote it is the user's, and is copied aside before it is replaced.
"""

import hashlib
import time
from contextlib import suppress
from itertools import count
from typing import Any

from ki67dask.errors import UsageError
from ki67dask.files import replace_bytes
from ki67dask.locations import Location
from ki67dask.report.cohort_page import cohort_page
from ki67dask.scoring import patients
from ki67dask.tables import csv_text
from ki67dask.workflows.store import COLUMNS, ResultStore, read_stamped, write_stamped

SCORES, PATIENTS, INDEX = FILES = "scores.csv", "patients.csv", "index.html"
_LEDGER = ".ki67dask-tables.json"  # the hashes of the files as we wrote them
_SHARE_OF_TIME = 0.05  # the most that goes on rewriting them, however long they grow


def flat_rows(store: ResultStore) -> tuple[list[dict[str, Any]], list[str]]:
    """The store's rows with the manifest's extra columns among their own, and those columns."""
    rows = store.rows()
    titles: dict[str, str] = {}
    taken = {*COLUMNS, "extras", "pictured", "wanted", "flags"}
    for given in dict.fromkeys(title for row in rows for title in row["extras"]):
        title = given
        while title.casefold() in taken or title in titles.values():
            title = f"manifest_{title}"
        titles[given] = title
    flat = [row | {titles[key]: cell for key, cell in row["extras"].items()} for row in rows]
    return flat, list(titles.values())


class CohortTables:
    def __init__(self, store: ResultStore, inputs: list[Location]) -> None:
        """Only reads, and refuses a folder in which another file has one of our names."""
        self._store, self._out = store, store.out
        ledger = read_stamped(self._out / _LEDGER)
        self._hashes: dict[str, list[str]] = ledger["hashes"] if ledger else {}
        self._due = 0.0
        for path in (self._out / name for name in FILES):
            if path.exists() and (path in inputs or path.is_dir() or not (ledger or len(store))):
                raise UsageError(
                    f"{path} exists, and is not from earlier results; choose another output "
                    "folder, or move it away."
                )

    def set_aside(self, name: str) -> Location | None:
        """Copy one of the files to `NAME-earlier-N`, unless there is such a copy already."""
        path = self._out / name
        if not path.exists():
            return None
        content = path.read_bytes()
        copies = (self._out / f"{path.stem}-earlier-{number}{path.suffix}" for number in count(1))
        copy = next(copy for copy in copies if not copy.exists() or copy.read_bytes() == content)
        replace_bytes(copy, content)
        return copy

    def write_if_due(self) -> bool:
        if time.monotonic() >= self._due:
            with suppress(PermissionError):  # Excel on Windows locks the file that it shows.
                self.write()
                return True
        return False

    def write(self) -> None:
        began = time.monotonic()
        rows, extras = flat_rows(self._store)
        people = patients.patient_rows(rows)
        contents = {
            SCORES: csv_text(COLUMNS + extras, [row for row in rows if row["status"] != "waiting"]),
            PATIENTS: csv_text(patients.COLUMNS, people),
            INDEX: cohort_page(rows, people, extras),
        }
        changed = {}
        for name, text in contents.items():
            old = None
            with suppress(FileNotFoundError):
                old = _hash((self._out / name).read_bytes())
            if old and old not in self._hashes.get(name, ()):
                self.set_aside(name)
            if old != (new := _hash(text.encode())):
                changed[name] = text.encode()
            # Both are ours, since a kill may come between the ledger and the file.
            self._hashes[name] = [old or new, new]
        write_stamped(self._out / _LEDGER, {"hashes": self._hashes})
        for name, content in changed.items():
            replace_bytes(self._out / name, content)
        self._due = began + (time.monotonic() - began) / _SHARE_OF_TIME


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
