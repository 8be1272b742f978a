"""A slide's edits, in `edits/` in its folder. Nothing there is ever changed or deleted.

Each edit is a file of its own, so two viewers need no lock, and an object store can hold them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from ki67dask.analysis.edits import Edit, Review, Undo
from ki67dask.analysis.file_names import EDITS
from ki67dask.errors import SlideError
from ki67dask.slides.drawn_on import hashes_of
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import make_folder, replace_text
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import FORMAT_VERSION, hash_of, read_stamped
from ki67dask.storage.threads import map_in_threads

_FILE = re.compile(r"([0-9]{6,}-[0-9a-f]{8})\.json")
T = TypeVar("T")


class Entry(BaseModel):
    ki67dask_format: int = FORMAT_VERSION
    id: str
    time: datetime
    slide: list[str]  # the hashes of the image that it was made on
    edit: Edit


@dataclass(frozen=True, eq=False)
class History:
    entries: tuple[Entry, ...] = ()  # oldest first
    hashes: frozenset[str] = frozenset()  # of the slide's image, as it is now
    out: Location = Path()  # the output folder, which holds the classifiers that were taught

    @cached_property
    def own(self) -> list[Entry]:
        """Without those that were made on an image that has since been replaced."""
        return [entry for entry in self.entries if not self.hashes.isdisjoint(entry.slide)]

    @cached_property
    def undone_by(self) -> dict[str, str]:
        """The id of the `Undo` that holds for each undone entry."""
        undone: dict[str, str] = {}
        for entry in reversed(self.own):
            if isinstance(entry.edit, Undo) and entry.id not in undone:
                undone[entry.edit.of] = entry.id
        return undone

    @cached_property
    def in_force(self) -> list[Entry]:
        held = (entry for entry in self.own if entry.id not in self.undone_by)
        return [entry for entry in held if not isinstance(entry.edit, Undo)]

    def of_kind(self, kind: Any) -> list[Any]:
        """The edits in force of a class, or of a union of classes."""
        return [entry.edit for entry in self.in_force if isinstance(entry.edit, kind)]

    def last(self, kind: type[T]) -> T | None:
        return next(reversed(self.of_kind(kind)), None)

    @property
    def changes_figures(self) -> bool:
        return len(self.in_force) > len(self.of_kind(Review))

    @property
    def revision(self) -> str:
        return _revision([entry.id for entry in self.entries])

    def with_unsaved(self, edit: Edit, out: Location) -> History:
        """For a trial. `out` holds the classifier, if the edit names one."""
        entry = Entry(id="unsaved", time=datetime.now(UTC), slide=["any"], edit=edit)
        return History((*self.entries, entry), self.hashes | {"any"}, out)


def stored_revision(folder: Location) -> str:
    """The `revision` of the history in a slide's folder, which is not read for this."""
    return _revision(_ids_in(folder))


def read_history(folder: Location, slide: Slide, known: History | None = None) -> History:
    """`known` is an earlier reading, whose entries need not be read again."""
    ids, before = _ids_in(folder), known or History()
    entries = {entry.id: entry for entry in before.entries}
    if ids == list(entries):
        return before
    new = [folder / EDITS / f"{one}.json" for one in ids if one not in entries]
    entries |= {entry.id: entry for entry in map_in_threads(_read_entry, new)}
    hashes = before.hashes or hashes_of(slide)
    return History(tuple(entries[one] for one in ids), hashes, folder.parent)


def save_edit(folder: Location, slide: Slide, edit: Edit) -> None:
    number = max((int(one.partition("-")[0]) for one in _ids_in(folder)), default=0) + 1
    name, hashes = f"{number:06}-{uuid4().hex[:8]}", sorted(hashes_of(slide))
    entry = Entry(id=name, time=datetime.now(UTC), slide=hashes, edit=edit)
    make_folder(folder / EDITS)
    replace_text(folder / EDITS / f"{name}.json", entry.model_dump_json())


def _ids_in(folder: Location) -> list[str]:
    names = [file.name for file in (folder / EDITS).iterdir()] if (folder / EDITS).is_dir() else []
    return sorted(found[1] for name in names if (found := _FILE.fullmatch(name)))


def _revision(ids: list[str]) -> str:
    return hash_of(ids)[:16] if ids else ""


def _read_entry(path: Location) -> Entry:
    try:
        return Entry.model_validate((read_stamped(path) or {}) | {"id": path.stem})
    except ValidationError as error:
        raise SlideError(
            f"The edit {path} is damaged; restore it, or delete it to go on without it."
        ) from error
