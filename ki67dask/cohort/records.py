"""The two JSON files in each slide's folder, as this release and earlier ones wrote them."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ki67dask.storage.files import earlier_names, move, replace_bytes
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped, write_stamped

STATUS, RECORD = "status.json", "record.json"
PREDICTION = "prediction.json"  # what `he predict` wrote in place of both, in 0.2.0
NAMING = ("slide", "patient", "folder")  # These can change with no new work.
ModelT = TypeVar("ModelT", bound=BaseModel)


class Status(BaseModel):
    """Whose folder this is, and its row. Paths are kept as hashes, since one may name a patient."""

    slide: str
    order: int
    command: str = "score"
    listed: bool = False  # It has a place in the tables.
    source: str = ""
    contents: str | None = None  # the content hash of its files
    manifest: str | None = None
    patient: str = ""
    roi: str | None = None  # the name of the region's file
    extras: dict[str, str] = {}
    wanted: str | None = None  # the fingerprint of the results that the row is, or will be, of
    by_file: bool = False  # named after its file, and not by the user
    row: dict[str, Any] | None = None  # without `NAMING`; None while it waits
    pictured: bool = False
    positions: list[dict[str, Any]] = []  # of a microarray, with their figures once it has any


class Record(BaseModel):
    """How the results beside it were made. Each command adds facts of its own."""

    model_config = {"extra": "allow"}

    fingerprint: str
    score: dict[str, Any]
    files: list[str]
    sha256: dict[str, str] = {}  # of the files, as they were written
    measurements: str = ""
    revision: str = ""  # of the reviewer's edits that they include


def read_record(folder: Location) -> Record | None:
    return _parsed(Record, read_stamped(folder / RECORD))


def file_hash(path: Location) -> str:
    file: Any
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def keep_if_edited(path: Location, record: Record | None) -> None:
    """Before a result is replaced: rename it `NAME-earlier-N`, unless it is as we wrote it."""
    if not path.is_file():
        return
    if record and path.name in record.sha256:
        if file_hash(path) == record.sha256[path.name]:
            return
    # 0.2.0 kept few hashes.
    elif record and path.name in record.files and not _is_newer(path, path.with_name(RECORD)):
        return
    move(path, next(other for other in earlier_names(path) if not other.exists()))


def rewrite_result(path: Location, change: Callable[[bytes], bytes]) -> None:
    """Change a result in place. One that the user has edited still counts as edited."""
    if not (path.is_file() and (record := read_record(path.parent))):
        return
    unedited = record.sha256.get(path.name) == file_hash(path)
    if (content := change(old := path.read_bytes())) != old:
        replace_bytes(path, content)
        if unedited:
            record.sha256[path.name] = file_hash(path)
            write_stamped(path.with_name(RECORD), record.model_dump())


def _is_newer(path: Location, other: Location) -> bool:
    return bool(path.stat().st_mtime > other.stat().st_mtime)


def read_status(folder: Location) -> Status | None:
    if status := _parsed(Status, read_stamped(folder / STATUS)):
        return status
    if (old := read_stamped(folder / PREDICTION)) and old["row"]["folder"] == folder.name:
        row = {name: value for name, value in old["row"].items() if name not in NAMING}
        named = {name: old["row"][name] for name in ("slide", "patient")}
        wanted = old["fingerprint"]
        return Status(**named, order=0, command="he predict", listed=True, wanted=wanted, row=row)
    return None


def _parsed(model: type[ModelT], content: dict[str, Any] | None) -> ModelT | None:
    try:
        known = {key: value for key, value in (content or {}).items() if key != "ki67dask_format"}
        return model.model_validate(known)
    except ValidationError:
        return None
