"""An output folder's slides: a folder for each, with its status and its results.

A slide is worked on in a scratch folder and moved into place, its record last, so a run that is
killed leaves earlier results whole.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from ki67dask.analysis.file_names import REGISTRATION, THUMBNAIL
from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.records import (
    NAMING,
    RECORD,
    STATUS,
    Record,
    Status,
    keep_if_edited,
    read_record,
    read_status,
)
from ki67dask.errors import UsageError
from ki67dask.storage.files import (
    comparable_name,
    encodable,
    folder_name,
    make_folder,
    move,
    remove,
)
from ki67dask.storage.locations import Location, canonical
from ki67dask.storage.stamped import read_stamped, write_stamped
from ki67dask.storage.threads import map_in_threads


class SlideRow(Protocol):
    """A dataclass that starts as `SlideScore` does, and has its `message`, `mpp` and `folder`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def slide(self) -> str: ...

    @property
    def status(self) -> str: ...

    @property
    def message(self) -> str: ...


RowT = TypeVar("RowT", bound=SlideRow)


class ResultStore(Generic[RowT]):
    """One command's results. Making one only reads: hold `output_lock(out)` to call what writes."""

    def __init__(self, out: Location, command: str, row: type[RowT]) -> None:
        self.out, self._command, self.row = out, command, row
        self._statuses: dict[str, Status] = {}  # by slide
        self._folders: dict[str, str] = {}
        self._taken: set[str] = set()
        names = sorted(path.name for path in out.iterdir()) if out.is_dir() else []
        paths = [out / name for name in names]
        for path, status in zip(paths, map_in_threads(read_status, paths), strict=True):
            # A copy that the user made of a slide's folder is not that slide.
            if status and (path.name in _folder_names(status.slide) or not status.order):
                if status.command != command:
                    raise UsageError(
                        f"{out} holds the results of `ki67dask {status.command}`; those of "
                        f"`ki67dask {command}` go in a folder of their own."
                    )
                self._statuses[status.slide], self._folders[status.slide] = status, path.name
            if status or not self._is_free(path):
                self._taken.add(comparable_name(path.name))
        self._order = count(max((one.order for one in self._statuses.values()), default=0) + 1)

    def _is_free(self, path: Location) -> bool:
        """A folder that is empty, but for what a kill left of its first status."""
        if not path.is_dir() or (isinstance(path, Path) and not os.access(path, os.R_OK | os.X_OK)):
            return False
        if self._command == "he dataset" and read_stamped(path / REGISTRATION):
            return True  # A pair had no status in 0.2.0.
        return all(file.name.startswith(f".{STATUS}.") for file in path.iterdir())

    def __len__(self) -> int:
        return len(self._statuses)

    def __contains__(self, name: str) -> bool:
        return name in self._statuses

    def folder(self, name: str) -> Location:
        return self.out / self._folders[name]

    def patient(self, name: str) -> str:
        return self._statuses[name].patient

    def extras(self, name: str) -> tuple[tuple[str, str], ...]:
        return tuple(self._statuses[name].extras.items())

    def check_names(self, entries: Sequence[SlideEntry]) -> None:
        """Refuse to put another file's results in place of a slide's."""
        problems = [
            f"{self.out} already has results for another slide named {entry.name!r}; choose "
            f"another output folder, name {entry.path} otherwise in a manifest, "
            f"or delete {self.folder(entry.name)}."
            for entry in entries
            if (status := self._statuses.get(entry.name))
            and entry.content_hash not in (None, status.contents)
            and status.source != _digest(entry.path)
            and (self.folder(entry.name) / RECORD).exists()
        ]
        if problems:
            raise UsageError("\n".join(problems))

    def outdated(self, entries: Sequence[SlideEntry]) -> list[str]:
        """The slides whose figures `entries` will take out of the table, or replace."""
        changed = [
            entry.name
            for entry in entries
            if entry.name in self and self._statuses[entry.name].wanted != entry.fingerprint
        ]
        rows = {name: self._statuses[name].row for name in changed + self.dropped(entries)}
        return [n for n, row in rows.items() if row and row["status"] in ("scored", "predicted")]

    def dropped(self, entries: Sequence[SlideEntry]) -> list[str]:
        """Slides that leave the tables: they have new names, or their manifest omits them."""
        sources, names = {_digest(one.path) for one in entries}, {one.name for one in entries}
        listed = {  # each file of a manifest, by its path and by its contents
            (_digest(entry.manifest), file)
            for entry in entries
            if entry.manifest
            for file in (_digest(entry.path), entry.content_hash)
            if file
        }
        files = {file for _, file in listed}
        results = {entry.fingerprint for entry in entries if entry.manifest} | {None}

        # A DataFrame has no name, by which to tell an edited one from the next batch.
        manifests = {_digest(one) for one in {e.manifest for e in entries} if one and one.is_file()}

        def is_dropped(old: Status) -> bool:
            if not old.manifest:
                return old.source in sources
            if old.manifest in manifests:
                return True
            # Another manifest may list the file for another region, and a bare file has no patient.
            return bool({(old.manifest, old.source), (old.manifest, old.contents)} & listed) or (
                old.source in files and (old.by_file or old.wanted in results)
            )

        others = (old for old in self._statuses.values() if old.listed and old.slide not in names)
        return [old.slide for old in others if is_dropped(old)]

    def enter(self, entries: Sequence[SlideEntry], settled: Mapping[str, RowT]) -> None:
        """Give slides their folders and places in the table. Those not `settled` have no row."""
        for name in self.dropped(entries):
            self._update(name, row=None, listed=False)
        for entry in entries:
            if (name := entry.name) not in self:
                plain, hashed = _folder_names(name)
                like_a_table = name.lower().endswith((".csv", ".html"))
                folder = hashed if like_a_table or comparable_name(plain) in self._taken else plain
                self._taken.add(comparable_name(folder))
                self._folders[name] = folder
                order = next(self._order)
                self._statuses[name] = Status(slide=name, order=order, command=self._command)
                make_folder(self.folder(name))
            mapped = [one.columns() for one in entry.layout.positions] if entry.layout else []
            changes = {"positions": mapped} | self._result(name, settled.get(name))
            roi = entry.roi or (entry.he and entry.he.roi)
            changes["roi"] = roi and encodable(roi.name)
            first = not self._statuses[name].source
            # A file that does not open is not known to be the one with results here.
            if entry.content_hash or first:
                changes |= {"source": _digest(entry.path), "contents": entry.content_hash}
            if entry.manifest or first:  # With none, these stay as an earlier run gave them.
                changes["manifest"] = entry.manifest and _digest(entry.manifest)
                changes |= {"patient": entry.patient, "extras": dict(entry.extras)}
            if entry.layout:
                changes["patient"] = ""
            self._update(
                name, **changes, wanted=entry.fingerprint, by_file=entry.by_file, listed=True
            )

    def set_row(self, row: RowT) -> None:
        self._update(row.slide, **self._result(row.slide, row))

    def _result(self, name: str, row: RowT | None) -> dict[str, Any]:
        cells = row and {key: value for key, value in asdict(row).items() if key not in NAMING}
        result = {"row": cells, "pictured": bool(row) and (self.folder(name) / THUMBNAIL).exists()}
        if cells and cells.get("cores") and (record := read_stamped(self.folder(name) / RECORD)):
            return result | {"positions": record["array"]["cores"]}
        return result

    def _update(self, name: str, **changes: Any) -> None:
        status = self._statuses[name].model_copy(update=changes)
        if status != self._statuses[name]:
            write_stamped(self.folder(name) / STATUS, status.model_dump())
            self._statuses[name] = status

    def row_of(self, name: str) -> RowT:
        cells = self._cells(self._statuses[name])
        return self.row(**{key: cells[key] for key in cells.keys() & self.row.__dataclass_fields__})

    def rows(self) -> list[dict[str, Any]]:
        """Every slide in order, with its `extras`. One with no row yet has the status `waiting`."""
        blank = dict.fromkeys(column.name for column in fields(self.row))
        return [
            blank | self._cells(status)
            for status in sorted(self._statuses.values(), key=lambda status: status.order)
            if status.listed
        ]

    def _cells(self, status: Status) -> dict[str, Any]:
        row = status.row or {"status": "waiting", "message": ""}
        region = ", then ".join(filter(None, (status.roi, row.get("region")))) or None
        keys = "slide", "patient", "extras", "pictured", "wanted", "contents", "positions"
        own = {key: getattr(status, key) for key in keys}
        return row | own | {"folder": self._folders[status.slide], "region": region}

    def set_aside(self, name: str) -> Location | None:
        """Move all but the status out of a slide's folder, into `FOLDER-earlier-N`."""
        folder = self.folder(name)
        if not (files := [file.name for file in folder.iterdir() if file.name != STATUS]):
            return None
        others = (f"{folder.name}-earlier-{number}" for number in count(1))
        other = next(other for other in others if comparable_name(other) not in self._taken)
        self._taken.add(comparable_name(other))
        make_folder(self.out / other)
        for file in sorted(files, key=lambda file: file != RECORD):
            move(folder / file, self.out / other / file)
        return self.out / other

    def place(
        self,
        name: str,
        scratch: Location,
        record: dict[str, Any],
        *,
        files: Sequence[str],
        measured_files: Sequence[str],
        reuses: bool,
    ) -> None:
        """Move a slide's results from `scratch` into its folder. The user's work there stays."""
        make_folder(folder := self.folder(name))
        made = {file.name for file in scratch.iterdir()} if scratch.exists() else set()
        old, before = {file.name for file in folder.iterdir()}, read_record(folder)
        kept = old & {*measured_files} if reuses and made.isdisjoint(measured_files) else set()
        for file in old.intersection(files):
            keep_if_edited(folder / file, before)
        # If only the edits are new, a kill leaves a record of an earlier revision, which is redone.
        if not (kept and before and before.fingerprint == record["fingerprint"]):
            remove(folder / RECORD)
        for file in (*measured_files, *files):
            if file in old - kept:
                remove(folder / file)
            if file in made:
                move(scratch / file, folder / file)
        placed = [file for file in (*measured_files, *files) if file in made | kept]
        write_stamped(folder / RECORD, Record(**record, files=placed).model_dump())


def _folder_names(name: str) -> tuple[str, str]:
    return folder_name(name), folder_name(name, taken=True)


def _digest(source: Location) -> str:
    return hashlib.sha256(os.fsencode(canonical(source))).hexdigest()
