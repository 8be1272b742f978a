"""Sort the DICOM files of a folder into slides, by their headers. No patient tag is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from threading import Lock
from typing import TYPE_CHECKING

from ki67dask.errors import SlideError, StorageError, no_hidden_failure
from ki67dask.slides.header import damaged
from ki67dask.slides.readers.quiet import quietly
from ki67dask.storage.listing import FileVersion, file_version, files_in, first_bytes
from ki67dask.storage.locations import Location
from ki67dask.storage.threads import map_in_threads

if TYPE_CHECKING:
    from pydicom import Dataset

_TAGS = [
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "PyramidUID", "ImageType"),
    *("TotalPixelMatrixColumns", "TotalPixelMatrixRows", "TotalPixelMatrixOriginSequence"),
    *("SharedFunctionalGroupsSequence", "NumberOfFrames", "DimensionOrganizationType"),
    *("PhotometricInterpretation", "SamplesPerPixel", "BitsStored"),
]
_MOST_FILES = 2**17  # to cache, since each slide of a folder needs all headers in it


@dataclass(frozen=True)
class Instance:
    """One file of a whole-slide series."""

    path: Location
    uid: str
    series: tuple[str, str]
    is_level: bool  # not a label, overview or thumbnail
    resampled: bool
    size: tuple[int, int]
    origin_mm: tuple[float, ...]
    mpp: tuple[float, float] | None
    frames: int
    fully_tiled: bool
    syntax: str
    photometric: str
    samples: int
    bits: int


@dataclass(frozen=True)
class _Folder:
    slides: list[list[Instance]]  # the levels of each, largest first
    by_series: dict[str, list[list[Instance]]]  # A series may hold several pyramids.
    unreadable: list[Location]


@lru_cache(_MOST_FILES)
def _is_dicom(path: Location, version: FileVersion) -> bool:
    return first_bytes(path, 132)[128:] == b"DICM"


@lru_cache(_MOST_FILES)
def _read_instance(path: Location, version: FileVersion) -> Instance | None:
    """None for a DICOM file that is not a whole-slide image."""
    import pydicom  # Every folder is searched for DICOM, and most have none.
    from pydicom.uid import VLWholeSlideMicroscopyImageStorage

    try:
        with no_hidden_failure(), path.open("rb") as file, quietly():
            tags = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=_TAGS)
            if tags.file_meta.MediaStorageSOPClassUID != VLWholeSlideMicroscopyImageStorage:
                return None
            return Instance(
                path,
                uid=str(tags.SOPInstanceUID),
                series=(str(tags.SeriesInstanceUID), str(tags.get("PyramidUID", ""))),
                is_level=tags.ImageType[2] == "VOLUME",
                resampled="RESAMPLED" in tags.ImageType,
                size=(int(tags.TotalPixelMatrixColumns), int(tags.TotalPixelMatrixRows)),
                origin_mm=tuple(
                    round(float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0), 1)
                    for origin in tags.get("TotalPixelMatrixOriginSequence", [])
                    for axis in "XY"
                ),
                mpp=_mpp(tags),
                frames=int(tags.get("NumberOfFrames", 1)),
                fully_tiled=tags.get("DimensionOrganizationType") == "TILED_FULL",
                syntax=str(tags.file_meta.TransferSyntaxUID),
                photometric=str(tags.get("PhotometricInterpretation")),
                samples=int(tags.get("SamplesPerPixel", 3)),
                bits=int(tags.get("BitsStored", 8)),
            )
    except StorageError:
        raise
    except Exception as error:
        raise damaged(path, "its DICOM header cannot be read") from error


def _mpp(tags: "Dataset") -> tuple[float, float] | None:
    try:
        # In millimetres, and the distance between rows comes first.
        y, x = tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
    return 1000 * float(x), 1000 * float(y)


def _sort_folder(folder: Location) -> _Folder:
    files = {file: version for file, version in files_in(folder).items() if file.name[0] != "."}

    def starts_as_dicom(path: Location) -> bool:
        with suppress(PermissionError):
            return _is_dicom(path, files[path])
        return False

    unsure = [path for path in files if path.suffix.lower() != ".dcm"]
    for path, is_dicom in zip(unsure, map_in_threads(starts_as_dicom, unsure), strict=True):
        if not is_dicom:
            del files[path]
    pyramids: dict[tuple[str, str], dict[str, Instance]] = {}
    found = _Folder([], {}, [])
    for path, version in files.items():
        try:
            instance = _read_instance(path, version)
        except SlideError:
            found.unreadable.append(path)
        else:
            if instance and instance.is_level:
                pyramids.setdefault(instance.series, {}).setdefault(instance.uid, instance)
    for (series, _), instances in pyramids.items():
        levels = sorted(instances.values(), key=lambda file: -file.size[0])
        found.slides.append(levels)
        found.by_series.setdefault(series, []).append(levels)
    return found


_folder_reader: ContextVar[Callable[[Location], _Folder]] = ContextVar(
    "folder_reader", default=_sort_folder
)


@contextmanager
def listing_once() -> Iterator[None]:
    """Inside this, a folder is listed once, and not again for each of its slides."""
    sort, lock_of = cache(_sort_folder), dict[Location, Lock]()

    def look(folder: Location) -> _Folder:
        with lock_of.setdefault(folder, Lock()):
            return sort(folder)

    token = _folder_reader.set(look)
    try:
        yield
    finally:
        _folder_reader.reset(token)


def find_series(folder: Location) -> tuple[list[list[Instance]], list[Location]]:
    """The levels of each slide in `folder`, largest first, and the files that cannot be read."""
    found = _folder_reader.get()(folder)
    return found.slides, found.unreadable


def series_of(path: Location) -> list[Instance]:
    """The levels of the slide that `path`, a folder or any one of its files, stands for."""
    is_file = path.is_file()
    folder = _folder_reader.get()(path.parent if is_file else path)
    found, unreadable = folder.slides, folder.unreadable
    if is_file:
        own = _read_instance(path, file_version(path))
        if own is None:
            raise SlideError(f"{path} is DICOM but not a whole-slide image; give a slide's file.")
        found = folder.by_series.get(own.series[0], [])
        found = [levels for levels in found if levels[0].series == own.series] or found
    # A lower level must not stand in for a full-resolution file that has been lost.
    if unreadable and (not found or found[0][0].resampled):
        raise damaged(unreadable[0], "its DICOM header cannot be read")
    if not found:
        raise SlideError(
            f"{path} holds no slide (DICOM labels and overviews do not count); give a slide's "
            "file, with all files of its series in one folder."
        )
    if len(found) > 1:
        names = ", ".join(levels[0].path.name for levels in found[:5])
        raise SlideError(f"{path} holds {len(found)} DICOM series; give a file of one: {names}.")
    return found[0]
