"""Finding the slides in a folder, and naming them."""

import re
from collections.abc import Iterator
from pathlib import Path

from ki67dask.slides.formats import SLIDE_SUFFIXES
from ki67dask.slides.reader_choice import ZARR_FILES
from ki67dask.storage.listing import walk
from ki67dask.storage.locations import Location

# Scanners save these beside a slide, and they show the patient's name.
_SIDECAR = re.compile(r"(^|[\W_])(label|macro|thumbnail)\.(jpe?g|png|bmp|tiff?)$", re.IGNORECASE)


def named_like_slide(path: Location) -> bool:
    return path.suffix.lower() in SLIDE_SUFFIXES


def slide_name(path: Location) -> str:
    """The file's name without its suffixes: `case.1.ome.tif` is `case.1`."""
    name = path.name
    while Path(name).suffix.lower() in SLIDE_SUFFIXES | {".ome"}:
        name = Path(name).stem
    return name


def find_slides(folder: Location) -> Iterator[Location]:
    """The slides in `folder` and below it, in order of name.

    A DICOM series is given as its folder if it is alone there, and else as its largest file.
    """
    from ki67dask.slides.readers.dicom_series import find_series

    seen = set()

    for here, folders, files in walk(folder):
        is_store = any(name in files for name in ZARR_FILES) or here.suffix.lower() == ".zarr"
        if is_store or here.resolve() in seen or "Slidedat.ini" in files:
            folders.clear()
            yield from [here] if is_store else []
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        # A Hamamatsu VMS slide keeps its tiles as JPEG files named after it.
        parts = tuple(name[:-4] for name in files if name.lower().endswith(".vms"))
        plain = [
            path
            for path in (here / name for name in sorted(files) if not name.startswith("."))
            if named_like_slide(path)
            and not _SIDECAR.search(path.name)
            and not (path.suffix.lower() == ".jpg" and path.name.startswith(parts))
        ]
        series, unreadable = find_series(here)
        if len(series) == 1 and all(path.suffix.lower() == ".dcm" for path in plain):
            yield here
            # Without its full resolution the series itself fails, naming the file.
            unreadable = [] if series[0][0].resampled else unreadable
        else:
            yield from (levels[0].path for levels in series)
        yield from unreadable
        yield from (path for path in plain if path.suffix.lower() != ".dcm")
