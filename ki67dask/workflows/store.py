"""The output folder: a folder for each slide, and scores.csv built from them.

A slide is worked on in a scratch folder and moved into place, its record last, so a run that is
killed leaves earlier results whole.
"""

import hashlib
import json
import os
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any, Literal

from ki67dask.errors import UsageError
from ki67dask.files import folder_name, make_writable_folder, replace_text, sole_writer
from ki67dask.report.page import REPORT
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT
from ki67dask.tables import csv_text

FORMAT_VERSION = 1
SCORES = "scores.csv"
STATUS = "status.json"  # whose folder this is, and its row of the table
RECORD = "record.json"  # how the results beside it were made
PYRAMID = "pyramid.ome.zarr"
PATCHES = "patches.csv"
WORKING = ".ki67dask-working"
_RESULTS = (PYRAMID, PATCHES, COUNTED, LEFT_OUT, REPORT)


@dataclass(frozen=True)
class SlideScore:
    """A row of scores.csv. Percentages run from 0 to 100."""

    slide: str
    patient: str
    status: Literal["scored", "no_score", "failed"]
    message: str = ""
    mpp: float | None = None
    positive: int | None = None
    negative: int | None = None
    ki67_percent: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    pixel_percent: float | None = None
    hotspot_percent: float | None = None
    hotspot_cells: int | None = None
    grade: str | None = None
    brown_of_tissue_percent: float | None = None
    folder: str = ""


COLUMNS = [column.name for column in fields(SlideScore)]


@contextmanager
def open_store(out: Path) -> Iterator["ResultStore"]:
    make_writable_folder(out)
    with sole_writer(out):
        try:
            yield ResultStore(out)
        finally:
            shutil.rmtree(out / WORKING, ignore_errors=True)


class ResultStore:
    def __init__(self, out: Path) -> None:
        self.out = out
        self._statuses: dict[str, dict[str, Any]] = {}  # by slide
        self._folders: dict[str, str] = {}
        for path in sorted(out.glob(f"*/{STATUS}")):
            if status := _read(path):
                self._statuses[status["slide"]] = status
                self._folders[status["slide"]] = path.parent.name
        self._taken = {
            _comparable(path.name)
            for path in out.iterdir()
            if not path.is_dir() or (os.access(path, os.R_OK) and any(path.iterdir()))
        }
        self._next_order = count(max((s["order"] for s in self._statuses.values()), default=0) + 1)
        self._spare_edited_table()

    def _spare_edited_table(self) -> None:
        table = self.out / SCORES
        if not table.exists():
            return
        lines = set(table.read_bytes().splitlines()) if table.is_file() else {b"?"}
        if lines <= set(self._table_text().encode().splitlines()):
            return
        if not self._statuses:
            raise UsageError(
                f"{table} exists, and is not from the results beside it; choose another output "
                "folder, or move it away."
            )
        copies = (self.out / f"scores-earlier-{number}.csv" for number in count(1))
        shutil.copy2(table, next(copy for copy in copies if not copy.exists()))

    def check_name(self, name: str, source: Path, fingerprint: str | None) -> None:
        """Refuse to put another file's results in place of a slide's."""
        status = self._statuses.get(name)
        if not status or not (self.folder(name) / RECORD).exists():
            return
        if status["source"] != _digest(source) and status["fingerprint"] != fingerprint:
            raise UsageError(
                f"{self.out} already has results for another slide named {name!r}; choose another "
                f"output folder, name {source} otherwise in a manifest, "
                f"or delete {self.folder(name)}."
            )

    def drop_renamed(self, sources: dict[str, Path]) -> None:
        """Take out the old row of a slide whose name has gained or lost its folders."""
        names = {_digest(source): name for name, source in sources.items()}
        for name, status in self._statuses.items():
            if status["by_file"] and names.get(status["source"], name) != name:
                self._write_status(name, None)

    def claim(self, name: str, source: Path, fingerprint: str | None, *, by_file: bool) -> None:
        """Give a slide a folder, and its place in the table."""
        if name not in self._folders:
            like_a_table = name.lower().endswith((".csv", ".html"))
            folder = folder_name(name, taken=like_a_table or _comparable(name) in self._taken)
            self._taken.add(_comparable(folder))
            self._folders[name] = folder
            self._statuses[name] = {"slide": name, "order": next(self._next_order), "row": None}
        status = self._statuses[name]
        # The source is kept as a hash, since its path may name a patient.
        status |= {
            "by_file": by_file,
            "source": _digest(source),
            "fingerprint": fingerprint or status.get("fingerprint"),
        }

    def folder(self, name: str) -> Path:
        return self.out / self._folders[name]

    def reusable(self, name: str, fingerprint: str) -> SlideScore | None:
        """The stored score, if it came from the same input, settings, model and version."""
        record = _read(self.folder(name) / RECORD)
        if not record or record["fingerprint"] != fingerprint:
            return None
        if not all((self.folder(name) / file).exists() for file in record["files"]):
            return None
        return SlideScore(**record["score"])

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        folder = self.out / WORKING / self._folders[name]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, name: str, scratch: Path, record: dict[str, Any]) -> None:
        """Move a slide's results into place. Other files in its folder stay."""
        folder = self.folder(name)
        self._write_status(name, None)
        (folder / RECORD).unlink(missing_ok=True)
        for file in _RESULTS:
            if (folder / file).exists():
                (folder / file).rename(scratch / f"old-{file}")
            if (scratch / file).exists():
                (scratch / file).rename(folder / file)
        _write(folder / RECORD, record | {"files": [f for f in _RESULTS if (folder / f).exists()]})

    def set_score(self, score: SlideScore) -> None:
        self._write_status(score.slide, asdict(score))

    def _write_status(self, name: str, row: dict[str, Any] | None) -> None:
        self._statuses[name]["row"] = row
        self.folder(name).mkdir(exist_ok=True)
        _write(self.folder(name) / STATUS, self._statuses[name])

    def write_table(self) -> None:
        replace_text(self.out / SCORES, self._table_text())

    def _table_text(self) -> str:
        statuses = sorted(self._statuses.values(), key=lambda status: status["order"])
        return csv_text(COLUMNS, [status["row"] for status in statuses if status["row"]])


def _comparable(name: str) -> str:
    """Windows and macOS do not tell some names apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _digest(source: Path) -> str:
    return hashlib.sha256(os.fsencode(source.resolve())).hexdigest()


def _write(path: Path, content: dict[str, Any]) -> None:
    replace_text(path, json.dumps({"ki67dask_format": FORMAT_VERSION} | content, indent=1) + "\n")


def _read(path: Path) -> dict[str, Any] | None:
    """None if the file is absent, or is not ours."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content["ki67dask_format"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer ki67dask; upgrade, or choose another folder.")
    return content
