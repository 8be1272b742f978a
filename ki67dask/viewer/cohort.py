"""An output folder, opened for the viewer: its rows, and the few slides that are open."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ki67dask.cohort.inputs import Inputs
from ki67dask.cohort.results import open_scores
from ki67dask.cohort.sources import Sources
from ki67dask.cohort.tables import LEDGER
from ki67dask.errors import UsageError
from ki67dask.scoring import review
from ki67dask.scoring.row import COLUMNS
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import make_writable_folder
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import hash_of
from ki67dask.storage.threads import map_in_threads
from ki67dask.viewer.companions import Companions, Image
from ki67dask.viewer.results import format_percents, version_of
from ki67dask.viewer.slide import ShownSlide
from ki67dask.viewer.teacher import Teacher
from ki67dask.viewer.updater import Updater
from ki67dask.workflows.update import Row, current_record, is_behind

_OPEN_AT_ONCE = 3  # slides, each with its nuclei in memory
_READ_ONLY = "This folder cannot be written to, so it is read-only. To review it, open a copy."


def _unscored(image: Image) -> Row:
    own = {"slide": image.name, "contents": image.content_hash, "folder": image.content_hash}
    return (
        dict.fromkeys((*COLUMNS, "wanted", "pictured"))
        | own
        | {"patient": "", "status": "unscored", "positions": []}
    )


class ShownCohort:
    """Any thread may use it."""

    def __init__(self, folders: Sequence[Location], inputs: Inputs) -> None:
        self._companions = Companions(folders)
        self.out = out = self._companions.scored or folders[0]
        self.closed, self._lock = False, threading.Lock()
        self._shown: dict[str, ShownSlide] = {}  # the last one used comes last
        self._sources, self._read_only = Sources(out, inputs, folders), ""
        self.rows()
        try:
            if self._companions.scored:
                make_writable_folder(out)
        except UsageError:
            self._read_only = _READ_ONLY
        self.updater = Updater(out, self._find)
        self.teacher = Teacher(out, self.rows, self._find, self.updater.add)

    def catch_up(self) -> None:
        """A viewer that was killed may have left edits that the tables do not show."""
        rows = [] if self._read_only else list(self._rows.values())
        behind = map_in_threads(is_behind, [self.out / row["folder"] for row in rows])
        for row in (row for row, is_late in zip(rows, behind, strict=True) if is_late):
            self.updater.add(row["slide"])

    def close(self) -> None:
        self.closed = True
        while self._shown:
            self._shown.popitem()[1].close()
        self.teacher.close()
        self.updater.close()

    def require_writable(self) -> None:
        if self._read_only:
            raise UsageError(self._read_only)

    def rows(self) -> list[Row]:
        version, scored = version_of(self.out / LEDGER), self._companions.scored
        rows = (
            open_scores(scored).rows() if scored else list(map(_unscored, self._companions.images))
        )
        self._rows = {hash_of(row["slide"], row["contents"])[:20]: row for row in rows}
        self._version = version
        return rows

    def row(self, key: str, *, refresh: bool) -> Row | None:
        if refresh and version_of(self.out / LEDGER) != self._version:
            self.rows()
        return self._rows.get(key)

    def describe(self) -> dict[str, Any]:
        self.rows()
        slides = [
            format_percents({name: row[name] for name in (*COLUMNS, "pictured")})
            | {"id": key, "doubts": review.doubts(row), "reviewable": review.can_be_reviewed(row)}
            | {"done": review.is_reviewed(row)}
            for key, row in self._rows.items()
        ]
        own = {"folder": self.out.name, "read_only": self._read_only, "list": self._version}
        return own | {"slides": slides}

    def changes(self) -> dict[str, Any]:
        return {"list": self._version, **self.updater.describe()}

    def result_file(self, row: Row, name: str) -> bytes | None:
        path = self.out / row["folder"] / name
        linked = isinstance(path, Path) and path.is_symlink()
        if linked or not (path.is_file() and current_record(path.parent, row)):
            return None
        return bytes(path.read_bytes())

    def _find(self, row: Row) -> Slide:
        record = current_record(self.out / row["folder"], row) or {}
        file_name = record.get("slide", {}).get("file", "")
        return self._sources.find(row["slide"], row["contents"], file_name)[0]

    def open(self, key: str, *, check: bool = True, again: bool = False) -> ShownSlide:
        """With `check`, one that has changed is opened anew; with `again`, one that was missing."""
        with self._lock:
            slide, row = self._shown.pop(key, None), self._rows[key]
            if slide and ((check and not slide.follow(row)) or (again and not slide.image)):
                slide.close()
                slide = None
            self._shown[key] = slide = slide or ShownSlide(
                self.out, row, self._sources, self._companions
            )
            if len(self._shown) > _OPEN_AT_ONCE:
                self._shown.pop(next(iter(self._shown))).close()
            return slide
