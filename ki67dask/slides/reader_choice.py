"""Choose a reader by a file's content, and explain a file that none can read."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from ki67dask.errors import Ki67Error, SlideError, no_hidden_failure
from ki67dask.slides.formats import CAMERA_RAW, EXPORT_PHOTOGRAPH, UNREAD
from ki67dask.slides.header import (
    Reader,
    damaged,
    only_local,
    unsupported,
)
from ki67dask.storage.listing import first_bytes
from ki67dask.storage.locations import Location

ZARR_FILES = ("zarr.json", ".zgroup", ".zarray")
_OPENSLIDE_ONLY = (".mrxs", ".ndpi", ".vms", ".vmu", ".svslide", ".czi")
# Files that look like a small JPEG or TIFF, but are only the preview of a scan stored beside them.
_PREVIEWS = {
    ".mrxs": "its folder of the same name, with Slidedat.ini, is missing or incomplete; "
    "keep the two together",
    ".vsi": "Olympus VSI cannot be read; export it as OME-TIFF, from QuPath for example",
}


def is_zarr(path: Location) -> bool:
    return path.is_dir() and any((path / name).is_file() for name in ZARR_FILES)


def open_reader(path: Location, level: int = 0) -> Reader:
    # Back ends are imported as they are needed: wsidicom alone takes most of a second.
    with as_slide_error(path, "its header cannot be read"):
        is_file = path.is_file()
        is_dir = not is_file and path.is_dir()
        if is_dir and is_zarr(path):
            from ki67dask.slides.readers.ngff import NgffReader

            return NgffReader(path, level)
        if is_dir and path.suffix.lower() == ".zarr":
            raise damaged(path, "its Zarr metadata is missing, as in a half-written store")
        start = first_bytes(path, 132) if is_file else b""
        if is_file and not start:
            raise damaged(path, "it is empty")
        if is_dir or start[128:] == b"DICM":
            from ki67dask.slides.readers.dicom_series import series_of

            levels = series_of(path)
            from ki67dask.slides.readers.dicom import DicomReader

            return DicomReader(levels, level)
        return _open_file(path, start, level)


def _open_file(path: Location, start: bytes, level: int) -> Reader:
    from ki67dask.slides.readers import picture, tiff, vendor

    if not isinstance(path, Path):
        if path.suffix.lower() in _OPENSLIDE_ONLY:
            raise only_local(path, f"in the {path.suffix[1:].upper()} format")
    elif start.startswith(b"ZISRAWFILE") and find_spec("pylibCZIrw"):
        with suppress(SlideError):
            return vendor.VendorReader(path, level)
        from ki67dask.slides.readers.czi import CziReader

        return CziReader(path)
    elif vendor.needs_openslide(path):
        return vendor.VendorReader(path, level)
    if path.suffix.lower() in CAMERA_RAW:  # Most are a TIFF whose first image is a thumbnail.
        raise unsupported(path, "a camera's raw file", EXPORT_PHOTOGRAPH)
    if preview := _PREVIEWS.get(path.suffix.lower()):
        raise SlideError(f"{path} is only a preview: {preview}.")
    if start.startswith(tiff.MAGIC):
        reader = tiff.TiffReader(path, level)
        if not reader.aperio_ycbcr:
            return reader
        with closing(reader):  # These tiles do not say that they are YCbCr; OpenSlide knows.
            reader.check_complete()
        if not isinstance(path, Path):
            raise only_local(path, "in Aperio's YCbCr JPEG 2000")
        return vendor.VendorReader(path, level)
    if start.startswith(tuple(picture.KINDS)):
        return picture.PictureReader(path)
    if (suffix := path.suffix.lower()) in UNREAD:
        raise unsupported(path, f"in the {suffix[1:].upper()} format", UNREAD[suffix])
    raise SlideError(
        f"{path} is not an image that ki67dask reads; give a slide (SVS, NDPI, MRXS, TIFF, DICOM, "
        "OME-Zarr) or a picture (PNG, JPEG)."
    )


@contextmanager
def as_slide_error(path: Location, what: str) -> Iterator[None]:
    """Decoders raise any kind of error on a broken file, and may quote its private metadata."""
    try:
        with no_hidden_failure():
            yield
    except Ki67Error:
        raise
    except PermissionError as error:
        raise SlideError(f"You have no permission to read {path}; ask its owner.") from error
    except MemoryError as error:
        raise SlideError(f"{path} does not fit in memory; save it as a tiled TIFF.") from error
    except Exception as error:
        raise damaged(path, what) from error
