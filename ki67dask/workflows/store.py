"""The output folder's slides: a folder for each, with its status and its results.

A slide is worked on in a scratch folder and moved into place, its record last, so a run that is
killed leaves earlier results whole.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from ki67dask.errors import UsageError
from ki67dask.report.page import REPORT, THUMBNAIL
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT
from ki67dask.storage.files import comparable_name, folder_name, make_folder, move, remove
from ki67dask.storage.locations import Location, canonical
from ki67dask.storage.stamped import read_stamped, write_stamped
from ki67dask.storage.threads import map_in_threads

STATUS = "status.json"  # whose folder this is, and its row of the table
RECORD = "record.json"  # how the results beside it were made
PYRAMID = "pyramid.ome.zarr"
CLASSES = "stain_classes.ome.zarr"
PATCHES = "patches.csv"
PARTS = "parts.csv"
ANNOTATIONS = "annotations.geojson"
TUMOUR_AREA = "tumour_area.geojson"
EXPORT = "ki67dask-qupath.geojson"  # made on request, and removed with the results that it shows
WORKING = ".ki67dask-working"
# A user may have a file of such a name here, or save one over ours.
_GUARDED = (PARTS, ANNOTATIONS, TUMOUR_AREA)
RESULTS = (PYRAMID, CLASSES, PATCHES, COUNTED, LEFT_OUT, REPORT, THUMBNAIL, *_GUARDED, EXPORT)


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
    settings_id: str = ""
    folder: str = ""
    hotspot_positive: int | None = None
    hotspot_ci_low: float | None = None
    hotspot_ci_high: float | None = None
    guideline: str | None = None
    grade_spans: str | None = None  # as "G1 to G2", if the interval crosses a boundary
    flags: str | None = None  # their names, joined by "; "
    left_out_mm2: float | None = None
    all_cells_percent: float | None = None


COLUMNS = [column.name for column in fields(SlideScore)]
# These can change with no new work, so a result is stored without them.
_NAMING = ("slide", "patient", "folder")


class SlideRow(Protocol):
    """A dataclass that starts as `SlideScore` does, and has its `folder`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def slide(self) -> str: ...


Row = TypeVar("Row", bound=SlideRow)


@dataclass(frozen=True)
class Claim:
    """What a run knows of a slide before it is scored."""

    source: Location
    contents: str | None  # the hash of its files, if they open
    wanted: str | None  # of all that its results depend on
    by_file: bool  # named after its file, and not by the user
    manifest: Location | None  # With none, the next two stay as an earlier run gave them.
    patient: str
    extras: dict[str, str]


class SlideStore(Generic[Row]):
    """One command's results. Making one only reads: hold `output_lock(out)` to call what writes."""

    def __init__(self, out: Location, command: str, row: type[Row]) -> None:
        self.out, self._command, self._row = out, command, row
        self._statuses: dict[str, dict[str, Any]] = {}  # by slide
        self._folders: dict[str, str] = {}
        self._taken: set[str] = set()
        names = sorted(path.name for path in out.iterdir()) if out.is_dir() else []
        paths = [out / name for name in names]
        statuses = map_in_threads(read_stamped, [path / STATUS for path in paths])
        for path, status in zip(paths, statuses, strict=True):
            # A copy that the user made of a slide's folder is not that slide.
            if status and path.name in _folder_names(status["slide"]):
                if (other := status.get("command", "score")) != command:
                    raise UsageError(
                        f"{out} holds the results of `ki67dask {other}`; those of "
                        f"`ki67dask {command}` go in a folder of their own."
                    )
                self._statuses[status["slide"]] = status
                self._folders[status["slide"]] = path.name
            if status or not _vacant(path):
                self._taken.add(comparable_name(path.name))
        self._order = count(max((s["order"] for s in self._statuses.values()), default=0) + 1)

    def __len__(self) -> int:
        return len(self._statuses)

    def folder(self, name: str) -> Location:
        return self.out / self._folders[name]

    def check_names(self, claims: Mapping[str, Claim]) -> None:
        """Refuse to put another file's results in place of a slide's."""
        problems = [
            f"{self.out} already has results for another slide named {name!r}; choose another "
            f"output folder, name {claim.source} otherwise in a manifest, "
            f"or delete {self.folder(name)}."
            for name, claim in claims.items()
            if (status := self._statuses.get(name))
            and claim.contents not in (None, status["contents"])
            and status["source"] != _digest(claim.source)
            and (self.folder(name) / RECORD).exists()
        ]
        if problems:
            raise UsageError("\n".join(problems))

    def reusable(self, name: str, wanted: str | None, *, pyramid: bool) -> Row | None:
        """The stored score, if it came from the same input, settings, model and version."""
        record = read_stamped(self.folder(name) / RECORD) if name in self._folders else None
        if not record or record["fingerprint"] != wanted:
            return None
        needed = set(record["files"]) - {PYRAMID}
        if pyramid and record["analysis_mpp"]:
            needed.add(PYRAMID)
        if not needed <= {file.name for file in self.folder(name).iterdir()}:
            return None
        return self._row(**record["score"])

    def outdated(self, claims: Mapping[str, Claim]) -> list[str]:
        """The slides whose figures `claims` will take out of the table, or replace."""
        changed = [
            name
            for name, status in self._statuses.items()
            if name in claims and status["wanted"] != claims[name].wanted
        ]
        rows = {name: self._statuses[name]["row"] for name in changed + self._renamed(claims)}
        return [name for name, row in rows.items() if row and row["status"] == "scored"]

    def _renamed(self, claims: Mapping[str, Claim]) -> list[str]:
        """Old names of slides that have new ones. Both rows would count a slide twice."""
        sources = {_digest(claim.source) for claim in claims.values()}
        listed = {  # each file of a manifest, by its path and by its contents
            (_digest(claim.manifest), file)
            for claim in claims.values()
            if claim.manifest
            for file in (_digest(claim.source), claim.contents)
            if file
        }
        files = {file for _, file in listed}
        results = {claim.wanted for claim in claims.values() if claim.manifest} | {None}

        def renamed(status: dict[str, Any]) -> bool:
            manifest, source = status["manifest"], status["source"]
            if not manifest:
                return source in sources
            # Another manifest may list the file for another region, and a bare file has no patient.
            return bool({(manifest, source), (manifest, status["contents"])} & listed) or (
                source in files and (status["by_file"] or status["wanted"] in results)
            )

        return [name for name, old in self._statuses.items() if name not in claims and renamed(old)]

    def claim(self, claims: Mapping[str, Claim], settled: Mapping[str, Row]) -> None:
        """Give slides their folders and places in the table. Those not `settled` have no row."""
        for name in self._renamed(claims):
            self._update(name, row=None, listed=False)
        for name, claim in claims.items():
            if name not in self._folders:
                plain, hashed = _folder_names(name)
                like_a_table = name.lower().endswith((".csv", ".html"))
                folder = hashed if like_a_table or comparable_name(plain) in self._taken else plain
                self._taken.add(comparable_name(folder))
                self._folders[name] = folder
                self._statuses[name] = {"slide": name, "order": next(self._order), "listed": False}
                self._statuses[name]["command"] = self._command
                make_folder(self.folder(name))
            old = self._statuses[name]
            changes: dict[str, Any]
            if claim.contents or "source" not in old:
                # Paths are kept as hashes, since one may name a patient.
                changes = {"source": _digest(claim.source), "contents": claim.contents}
            else:  # A file that does not open is not known to be the one with results here.
                changes = {}
            if claim.manifest or "manifest" not in old:
                manifest = claim.manifest and _digest(claim.manifest)
                changes |= {"manifest": manifest, "patient": claim.patient, "extras": claim.extras}
            self._update(
                name,
                **changes,
                wanted=claim.wanted,
                by_file=claim.by_file,
                listed=True,
                **self._result(name, settled.get(name)),
            )

    def set_score(self, score: Row) -> None:
        self._update(score.slide, **self._result(score.slide, score))

    def _result(self, name: str, score: Row | None) -> dict[str, Any]:
        row = score and {key: value for key, value in asdict(score).items() if key not in _NAMING}
        return {"row": row, "pictured": bool(row) and (self.folder(name) / THUMBNAIL).exists()}

    def _update(self, name: str, **changes: Any) -> None:
        status = self._statuses[name] | changes
        if status != self._statuses[name]:
            write_stamped(self.folder(name) / STATUS, status)
            self._statuses[name] = status

    def score_of(self, name: str) -> Row:
        status = self._statuses[name]
        naming = zip(_NAMING, (name, status["patient"], self._folders[name]), strict=True)
        return self._row(**status["row"], **dict(naming))

    def rows(self) -> list[dict[str, Any]]:
        """Every slide in order, with its `extras`. One with no row yet has the status `waiting`."""
        blank = dict.fromkeys(column.name for column in fields(self._row))
        return [
            blank
            | (status["row"] or {"status": "waiting", "message": ""})
            | {key: status[key] for key in ("slide", "patient", "extras", "pictured", "wanted")}
            | {"folder": self._folders[status["slide"]]}
            for status in sorted(self._statuses.values(), key=lambda status: status["order"])
            if status["listed"]
        ]


class ResultStore(SlideStore[SlideScore]):
    def __init__(self, out: Location) -> None:
        super().__init__(out, "score", SlideScore)


def place_results(
    scratch: Location,
    folder: Location,
    record: dict[str, Any],
    results: Sequence[str] = RESULTS,
    guarded: Sequence[str] = _GUARDED,
) -> None:
    """Move a slide's results from `scratch` into its folder. Other files there stay."""
    made = {file.name for file in scratch.iterdir()}
    old = {file.name for file in folder.iterdir()}
    ours = (read_stamped(folder / RECORD) or {}).get("sha256", {})
    for file in old.intersection(guarded):
        if _sha256(folder / file) != ours.get(file):
            names = (file.replace(".", f"-earlier-{number}.") for number in count(1))
            move(folder / file, folder / next(name for name in names if name not in old))
    hashes = {file: _sha256(scratch / file) for file in guarded if file in made}
    remove(folder / RECORD)
    for file in results:
        if file in old:
            remove(folder / file)
        if file in made:
            move(scratch / file, folder / file)
    files = [file for file in results if file in made]
    write_stamped(folder / RECORD, record | {"files": files, "sha256": hashes})


def _sha256(path: Location) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _folder_names(name: str) -> tuple[str, str]:
    return folder_name(name), folder_name(name, taken=True)


def _vacant(path: Location) -> bool:
    """A folder that is empty, but for what a kill left of its first status."""
    if not path.is_dir() or (isinstance(path, Path) and not os.access(path, os.R_OK | os.X_OK)):
        return False
    return all(file.name.startswith(f".{STATUS}.") for file in path.iterdir())


def _digest(source: Location) -> str:
    return hashlib.sha256(os.fsencode(canonical(source))).hexdigest()
