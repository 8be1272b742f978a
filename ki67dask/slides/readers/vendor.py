"""Vendors' formats that only OpenSlide assembles: MRXS, NDPI, SCN, BIF, Philips and others."""

import subprocess
import sys
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import openslide

from ki67dask.geometry import Box, ceil_div
from ki67dask.slides.header import Header, Pixels, Reader, damaged
from ki67dask.slides.pixel_size import StatedSize
from ki67dask.slides.readers.samples import over_white

_READ_PX = 2048
_TRIAL = "import sys, openslide; openslide.OpenSlide(sys.argv[1])"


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
        self._slide = openslide.OpenSlide(path)
        self._level, self._factor = level, self._slide.level_downsamples[level]
        known = self._slide.properties
        vendor = known["openslide.vendor"]
        parts = sorted(path.with_suffix("").iterdir()) if vendor == "mirax" else []
        self.files = [path, *parts]
        # QuPath's origin is the corner of the scanned area, so it is the origin here too.
        self._x, self._y = (int(known.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        width = int(known.get("openslide.bounds-width", self._slide.dimensions[0]))
        height = int(known.get("openslide.bounds-height", self._slide.dimensions[1]))
        x, y = (known.get(f"openslide.mpp-{axis}") for axis in "xy")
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
            stated=StatedSize(float(x), float(y), f"{vendor} metadata") if x and y else None,
        )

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
            pixels[part.within(box)] = over_white(rgba[..., :3], rgba[..., 3])
        return pixels

    def close(self) -> None:
        self._slide.close()
