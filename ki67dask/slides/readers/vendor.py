"""Vendors' formats that only OpenSlide assembles: MRXS, NDPI, SCN, BIF, Philips and others."""

import math
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import openslide

from ki67dask.errors import SlideError
from ki67dask.geometry import Box, ceil_div
from ki67dask.slides.header import Header, Pixels, Reader, damaged, unsupported
from ki67dask.slides.pixel_size import StatedSize
from ki67dask.slides.readers.colour_space import ycbcr_to_rgb
from ki67dask.slides.readers.samples import over_white
from ki67dask.slides.readers.tiff import MAGIC
from ki67dask.slides.readers.vendor_tiff import is_whole, openslide_gives_ycbcr
from ki67dask.storage.listing import first_bytes
from ki67dask.storage.locations import Location

_READ_PX = 2048
_TRIAL = "import sys, openslide; openslide.OpenSlide(sys.argv[1])"
_BROKEN = re.compile("short read|premature|couldn't (read|seek|open)|EOF|JPEG error", re.IGNORECASE)
_CZI_REMEDY = (
    "install ki67dask's czi extra (pip install '.[czi]' in its folder) here and on every worker, "
    "or export it from ZEN as OME-TIFF"
)
_PHILIPS_LEVEL_0 = "philips.PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE[0].DICOM_PIXEL_SPACING"


def needs_openslide(path: Path) -> bool:
    return openslide.OpenSlide.detect_format(path) not in (None, "aperio", "generic-tiff")


@lru_cache
def _crashes_openslide(path: Path, mtime_ns: int) -> bool:
    """Tried in another process, since a crash in this one would end the whole cohort's run."""
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL, path], capture_output=True)
    return trial.returncode not in (0, 1)  # 1 is an exception, which opening it here raises too


class VendorReader(Reader):
    def __init__(self, path: Path, level: int = 0) -> None:
        if _crashes_openslide(path, path.stat().st_mtime_ns):
            raise damaged(path, "it crashes OpenSlide")
        is_tiff = first_bytes(path, 4) in MAGIC
        self._ycbcr = is_tiff and openslide_gives_ycbcr(path)
        try:
            self._slide = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise _refusal(path, str(error), is_tiff=is_tiff) from error
        self._level, self._factor = level, self._slide.level_downsamples[level]
        known = self._slide.properties
        vendor = known["openslide.vendor"]
        # OpenSlide keeps the top 8 of 16 bits, which leaves a 12-bit image black.
        if known.get("zeiss.Information.Image.ComponentBitCount") in ("10", "12", "14"):
            self.close()
            raise unsupported(path, "a CZI file of 10 to 14 bits", _CZI_REMEDY)
        parts = sorted(path.with_suffix("").iterdir()) if vendor == "mirax" else []
        self.files = [path, *parts]
        # QuPath's origin is the corner of the scanned area, so it is the origin here too.
        self._x, self._y = (int(known.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        width = int(known.get("openslide.bounds-width", self._slide.dimensions[0]))
        height = int(known.get("openslide.bounds-height", self._slide.dimensions[1]))
        stated, caution = _stated_size(known)
        self.header = Header(
            reader="openslide",
            format=vendor,
            levels=tuple(
                (ceil_div(width, round(factor)), ceil_div(height, round(factor)))
                for factor in self._slide.level_downsamples
            ),
            segment=(256, 256),
            colour="fluorescence"
            if "FLUOR" in known.get("mirax.GENERAL.SLIDE_TYPE", "")
            else "rgb",
            stated=stated,
            caution=caution,
        )

    @property
    def watched(self) -> list[Location]:
        """A VMS or VMU file only names the files that hold its pixels."""
        folder, known = self.files[0].parent, self._slide.properties
        named = [folder / known[key] for key in known if key.startswith("hamamatsu.ImageFile")]
        return [*self.files, *filter(lambda file: file.is_file(), named)]

    def read(self, box: Box) -> Pixels:
        pixels = np.empty((*box.shape, 3), np.uint8)
        for part in box.tiles(_READ_PX):
            # The header's levels are at whole factors, which the file's may not be.
            full, size = part.finer(round(self._factor)), (part.width, part.height)
            corner = (self._x + full.x0, self._y + full.y0)
            stored = (round(full.width / self._factor), round(full.height / self._factor))
            rgba = np.asarray(self._slide.read_region(corner, self._level, stored))
            if stored != size:
                rgba = cv2.resize(rgba, size, interpolation=cv2.INTER_AREA)
            rgb = ycbcr_to_rgb(rgba) if self._ycbcr else rgba[..., :3]
            pixels[part.within(box)] = over_white(rgb, rgba[..., 3])
        return pixels

    def close(self) -> None:
        self._slide.close()


def _refusal(path: Path, reason: str, *, is_tiff: bool) -> SlideError:
    """OpenSlide has one kind of error for damage and for variants. Its text may be private."""
    vendor = str(openslide.OpenSlide.detect_format(path))
    if is_tiff:
        sound = is_whole(path)
    else:
        sound = "support" in reason or (vendor == "zeiss" and not _BROKEN.search(reason))
    if not sound:
        return damaged(path, "its header cannot be read")
    remedy = _CZI_REMEDY if vendor == "zeiss" else ""
    return unsupported(path, f"a variant of {vendor.title()}'s format", remedy)


def _stated_size(known: Mapping[str, str]) -> tuple[StatedSize | None, str]:
    """The pixel size, and a caution. Philips' exports at a lower power keep the scanner's size."""
    x, y = (float(known.get(f"openslide.mpp-{axis}") or 0) for axis in "xy")
    stated = StatedSize(x, y, f"{known['openslide.vendor']} metadata") if x and y else None
    spacing = known.get(_PHILIPS_LEVEL_0, "").replace('"', " ").split()
    if len(spacing) != 2:
        return stated, ""
    own_y, own_x = (1000 * float(millimetres) for millimetres in spacing)
    own = StatedSize(own_x, own_y, "philips level 0")
    # The levels' sizes are rounded, so they differ a little in every file.
    if own.fault or all(math.isclose(*pair, rel_tol=0.03) for pair in ((x, own_x), (y, own_y))):
        return stated, ""
    caution = f"The file states {x:.4g} µm a pixel, but its finest level's {own_x:.4g} is used."
    return own, caution if stated else ""
