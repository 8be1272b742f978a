"""Sort the DICOM files of a folder into slides, by their headers. No patient tag is read."""

from dataclasses import dataclass
from functools import lru_cache

import pydicom
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage

from ki67dask.errors import SlideError
from ki67dask.listing import Stamp, files_in, first_bytes, stamp_of
from ki67dask.locations import Location, StorageError, no_hidden_failure
from ki67dask.slides.header import damaged
from ki67dask.slides.readers.quiet import quietly

_TAGS = [
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "PyramidUID", "ImageType"),
    *("TotalPixelMatrixColumns", "TotalPixelMatrixRows", "TotalPixelMatrixOriginSequence"),
    *("SharedFunctionalGroupsSequence", "NumberOfFrames", "DimensionOrganizationType"),
]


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
    jpeg: bool


@lru_cache(maxsize=8192)
def _is_dicom(path: Location, stamp: Stamp) -> bool:
    return first_bytes(path, 132)[128:] == b"DICM"


@lru_cache(maxsize=2**17)  # Each slide of a folder looks at all of the folder's headers.
def _read_instance(path: Location, stamp: Stamp) -> Instance | None:
    """None for a DICOM file that is not a whole-slide image."""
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
                jpeg=tags.file_meta.TransferSyntaxUID == JPEGBaseline8Bit,
            )
    except StorageError:
        raise
    except Exception as error:
        raise damaged(path, "its DICOM header cannot be read") from error


def _mpp(tags: pydicom.Dataset) -> tuple[float, float] | None:
    try:
        # In millimetres, and the distance between rows comes first.
        y, x = tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
    return 1000 * float(x), 1000 * float(y)


def find_series(folder: Location) -> tuple[list[list[Instance]], list[Location]]:
    """The levels of each slide in `folder`, largest first, and the files that cannot be read."""
    series: dict[tuple[str, str], dict[str, Instance]] = {}
    unreadable = []
    for path, stamp in files_in(folder).items():
        if path.name.startswith("."):
            continue
        try:
            if path.suffix.lower() == ".dcm" or _is_dicom(path, stamp):
                instance = _read_instance(path, stamp)
                if instance and instance.is_level:
                    series.setdefault(instance.series, {}).setdefault(instance.uid, instance)
        except SlideError:
            unreadable.append(path)
        except PermissionError:
            continue
    levels = [sorted(files.values(), key=lambda file: -file.size[0]) for files in series.values()]
    return levels, unreadable


def series_of(path: Location) -> list[Instance]:
    """The levels of the slide that `path`, a folder or any one of its files, stands for."""
    is_file = path.is_file()
    found, unreadable = find_series(path.parent if is_file else path)
    if is_file:
        own = _read_instance(path, stamp_of(path))
        if own is None:
            raise SlideError(f"{path} is DICOM but not a whole-slide image; give a slide's file.")
        found = [levels for levels in found if levels[0].series[0] == own.series[0]]
        found = [levels for levels in found if levels[0].series == own.series] or found
    # A lower level must not stand in for a full-resolution file that has been lost.
    if unreadable and (not found or found[0][0].resampled):
        raise damaged(unreadable[0], "its DICOM header cannot be read")
    if not found:
        raise SlideError(
            f"{path} holds no slide (a DICOM label or overview is none); give a slide's file, "
            "with all files of its series in one folder."
        )
    if len(found) > 1:
        names = ", ".join(levels[0].path.name for levels in found[:5])
        raise SlideError(f"{path} holds {len(found)} DICOM series; give a file of one: {names}.")
    return found[0]
