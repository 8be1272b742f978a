"""From slides, folders and manifests to a list of named slides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from os import PathLike
from typing import Any, TypeAlias

import pandas as pd

from ki67dask.analysis.file_names import CLASSES, PYRAMID
from ki67dask.cohort.given_mpp import share_mpp
from ki67dask.cohort.he_columns import HE_COLUMNS, HeSlide, read_he_columns
from ki67dask.cohort.other_columns import check_other_columns
from ki67dask.cohort.records import PREDICTION, RECORD, STATUS
from ki67dask.cohort.study_columns import STUDY_COLUMNS, extra_columns
from ki67dask.cohort.table_cells import exists, given_mpp, named_beside
from ki67dask.errors import Ki67Error, SlideError, UsageError
from ki67dask.he.dataset import read_stamp
from ki67dask.slides.discovery import find_slides, named_like_slide, slide_name
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.pixel_size import check_not_magnification
from ki67dask.slides.reader_choice import is_zarr
from ki67dask.slides.readers.dicom_series import listing_once, series_of
from ki67dask.slides.region import read_region
from ki67dask.storage import tables
from ki67dask.storage.files import encodable
from ki67dask.storage.locations import AnyPath, Location, canonical, locate
from ki67dask.storage.stamped import read_stamped
from ki67dask.storage.threads import map_in_threads
from ki67dask.tma.layout import ArrayMap

Input: TypeAlias = "AnyPath | Slide | pd.DataFrame"
Inputs: TypeAlias = "Input | Sequence[Input]"
_RESULT_IMAGES = PYRAMID, CLASSES, "patches.zarr", "contact_sheet.png"


@dataclass(frozen=True)
class SlideEntry:
    """A slide to work on."""

    path: Location
    name: str = ""
    patient: str = ""
    mpp: float | None = None
    roi: Location | None = None
    by_file: bool = False  # named after its file, and not by the user
    manifest: Location | None = None  # that lists it
    extras: tuple[tuple[str, str], ...] = ()  # the manifest's other columns
    content_hash: str | None = None  # The plan fills these in, if the slide opens.
    fingerprint: str | None = None  # of all that its results depend on
    folder: Location | None = None  # of its earlier results
    he: HeSlide | None = None
    tma: str = ""  # the path of a microarray's map, as the manifest has it
    placing: str = ""
    layout: ArrayMap | None = None  # that map, once `with_maps` has read it


def gather(
    inputs: Inputs, *, mpp: float | None = None, roi: AnyPath | None = None, he_roi: bool = False
) -> list[SlideEntry]:
    """Every slide of `inputs`, each with a name of its own.

    `mpp` and `roi` are for slides that the manifest gives none; see also `share_mpp`.
    `he_roi` says that the command can use an outline that was drawn on H&E.
    """
    if mpp is not None:
        check_not_magnification(mpp)
    if region := locate(roi) if roi else None:
        read_region(region)
    with listing_once():
        entries = _all_entries(inputs)
        if not he_roi and (drawn := next((e for e in entries if e.he and e.he.roi), None)):
            raise UsageError(
                f"{drawn.manifest} has outlines in he_roi, which only `score` carries; use "
                "`ki67dask carry`, and give the results in the column roi."
            )
        sizes = iter(share_mpp([entry.path for entry in entries if not entry.mpp], mpp))
        entries = [replace(e, mpp=e.mpp or next(sizes), roi=e.roi or region) for e in entries]
        entries = [replace(e, roi=None) if e.he and e.he.roi else e for e in entries]
        return _named(_without_repeats(entries))


def _all_entries(inputs: Inputs) -> list[SlideEntry]:
    entries: list[SlideEntry] = []
    problems = []
    one = isinstance(inputs, str | PathLike | Slide | pd.DataFrame) or hasattr(inputs, "protocol")
    given: Any
    for given in [inputs] if one else inputs:  # type: ignore[union-attr]
        try:
            if isinstance(given, Slide):
                entries.append(SlideEntry(given.path, mpp=given.given_mpp))
            elif isinstance(given, pd.DataFrame):
                entries += read_manifest(given)
            else:
                entries += _entries_of(locate(given))
        except UsageError as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    if not entries:
        raise UsageError("No slide was given; give a slide, a folder or a manifest.")
    return entries


def _entries_of(path: Location) -> Iterator[SlideEntry]:
    if not path.exists():
        raise UsageError(f"There is no file or folder at {path}; check the path.")
    if path.is_dir():
        try:
            files = list(find_slides(path))
            found = list(compress(files, map_in_threads(lambda one: not is_result(one), files)))
        except OSError as error:
            raise UsageError(
                f"Cannot search {error.filename} ({error.strerror}); give folders you can read."
            ) from error
        if not found:
            raise UsageError(f"There is no slide in {path} or below it; check the folder.")
        yield from map(SlideEntry, found)
    elif path.suffix.lower() in tables.SUFFIXES:
        yield from read_manifest(path)
    else:
        if not named_like_slide(path):  # If it is not an image either, the command is mistaken.
            try:
                open_slide(path)
            except SlideError as error:
                raise UsageError(str(error)) from error
        yield SlideEntry(path)


def is_result(path: Location) -> bool:
    """Our own pictures and stores, and any figure saved in a slide's own folder of results."""
    folder, picture = path.parent, path.suffix in (".png", ".jpg")
    if not picture and path.name not in _RESULT_IMAGES:
        return False
    if folder.name == "overlays":
        return _has_any(folder.parent, STATUS, "evaluation.json")
    in_dataset = path.name in _RESULT_IMAGES and bool(read_stamp(folder))
    return in_dataset or _has_any(folder, STATUS, RECORD, PREDICTION)


def _has_any(folder: Location, *records: str) -> bool:
    return any(read_stamped(folder / record) for record in records)


def read_manifest(table: Location | pd.DataFrame) -> list[SlideEntry]:
    """Check every row, and report all problems at once."""
    entries = []
    problems: list[tuple[int, str]] = []
    first_rows: dict[str, int] = {}
    unnamed: dict[str, tuple[int, SlideEntry]] = {}  # by file
    optional = ["slide", "patient", "mpp", "roi", "tma", "placing", *STUDY_COLUMNS]
    manifest = tables.place_of(table)
    rows = tables.read_table(table, ["path"], [*optional, *HE_COLUMNS], problems=problems)
    rows, he_slides = read_he_columns(manifest, rows, problems)
    check_other_columns(manifest, rows)

    def path_of(row: tables.Row) -> Location | None:
        path = None
        try:
            if not row.text("path"):
                raise UsageError("the path is empty")
            if not exists(path := named_beside(manifest, row.text("path"))):
                raise UsageError(f"there is no file at {path}")
        except Ki67Error as error:
            problems.append((row.number, str(error)))
        return path

    paths = map_in_threads(path_of, rows)
    for row, path, others in zip(rows, paths, extra_columns(rows, problems), strict=True):
        name, mpp, roi = row.name("slide"), None, None
        if name and first_rows.setdefault(name, row.number) != row.number:
            problems.append((row.number, f"the name {name!r} is taken by row {first_rows[name]}"))
        try:
            mpp = given_mpp(row, "mpp")
        except (ValueError, UsageError) as error:
            problems.append((row.number, str(error)))
        try:
            if row.given("roi"):
                read_region(roi := named_beside(manifest, row.text("roi")))
        except Ki67Error as error:
            problems.append((row.number, str(error)))
        if path is None:
            continue
        extras = tuple(others.items())
        entry = SlideEntry(path, name, row.name("patient"), mpp, roi, False, manifest, extras)
        entry = replace(entry, he=he_slides.get(row.number))
        tma, placing = (row.text(name) if row.given(name) else "" for name in ("tma", "placing"))
        entry = replace(entry, tma=tma, placing=placing)
        if not name:
            number, first = unnamed.setdefault(canonical(path), (row.number, entry))
            if replace(first, path=path) != entry:
                problem = f"row {number} has the same file; name each in the slide column"
                problems.append((row.number, problem))
        entries.append(entry)
    tables.refuse_rows(manifest, problems)
    if not entries:
        raise UsageError(f"{manifest} lists no slide; add a row for each under its header.")
    return entries


def _without_repeats(entries: list[SlideEntry]) -> list[SlideEntry]:
    """A slide given twice counts once: by two paths, by two files of its DICOM series, or by a
    manifest and its folder."""

    def file_of(path: Location) -> str:
        with suppress(SlideError, OSError):  # It fails later, in a row of its own.
            if path.suffix.lower() == ".dcm" or (path.is_dir() and not is_zarr(path)):
                path = series_of(path)[0].path
        return canonical(path)

    files = map_in_threads(file_of, [entry.path for entry in entries])
    listed = {file for file, entry in zip(files, entries, strict=True) if entry.manifest}
    kept: dict[object, SlideEntry] = {}
    for file, entry in zip(files, entries, strict=True):
        if entry.manifest or file not in listed:
            kept.setdefault(
                (file, entry.name, entry.patient, entry.mpp, entry.roi, entry.he, entry.tma), entry
            )
    return list(kept.values())


def _named(entries: list[SlideEntry]) -> list[SlideEntry]:
    """Where file names clash, add folders until they do not; in one folder, keep the suffixes."""
    twins = Counter((e.path.parent, slide_name(e.path)) for e in entries if not e.name)

    def name(entry: SlideEntry, depth: int) -> str:
        path = entry.path
        own = path.name if twins[path.parent, slide_name(path)] > 1 else slide_name(path)
        folders = path.parent.parts[1:][-depth:] if depth else ()
        return entry.name or encodable("_".join([*folders, own]))

    depths = [0] * len(entries)
    for _ in range(max(len(entry.path.parts) for entry in entries)):
        names = [name(entry, depth) for entry, depth in zip(entries, depths, strict=True)]
        uses = Counter(names)
        if max(uses.values()) == 1:
            return [
                replace(e, name=name, by_file=not e.name)
                for e, name in zip(entries, names, strict=True)
            ]
        depths = [depth + (uses[name] > 1) for name, depth in zip(names, depths, strict=True)]
    clash = next(entry for entry, name in zip(entries, names, strict=True) if uses[name] > 1)
    raise UsageError(
        f"{clash.path} would have the same name as another entry; give each a name of its own in "
        "a manifest's slide column."
    )
