"""The CZI files that OpenSlide cannot read, such as JPEG XR, through Zeiss's own library."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from ki67dask.geometry import Box
from ki67dask.slides.header import Colour, Header, Pixels, Reader, several_images, unsupported
from ki67dask.slides.pixel_size import MICROMETRES, StatedSize
from ki67dask.slides.readers.samples import read_channels

_DTYPES = {"Bgr24": "uint8", "Gray8": "uint8", "Bgr48": "uint16", "Gray16": "uint16"}
_COMPRESSIONS = {0, 4, 5, 6}  # none, JPEG XR, and two forms of zstd


class CziReader(Reader):
    """Scenes stay where they lie on the glass, as in OpenSlide."""

    def __init__(self, path: Path) -> None:
        self.files, self._file = [path], czi.CziReader(str(path))
        try:
            self.header = self._open(path)
        except BaseException:
            self.close()
            raise

    def _open(self, path: Path) -> Header:
        extents, kinds = self._file.total_bounding_box, list(self._file.pixel_types.values())
        if any(end > 1 for axis, (_, end) in extents.items() if axis not in "XYC"):
            raise several_images(path, "a stack of images")
        if len(set(kinds)) > 1 or kinds[0] not in _DTYPES:
            raise unsupported(path, "a CZI file of mixed or floating-point samples")
        self._is_bgr = kinds[0].startswith("Bgr")
        if self._is_bgr and len(kinds) > 1:
            raise several_images(path, "several colour images")
        metadata = ElementTree.fromstring(self._file.raw_metadata)
        colour: Colour = "rgb"
        self._order = [2, 1, 0]
        if not self._is_bgr:
            channels = metadata.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
            names = [channel.get("Name", "") for channel in channels]
            colour, self._order = read_channels((names + [""] * len(kinds))[: len(kinds)])
        x, y = (
            float(metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") or 0)
            * MICROMETRES["m"]
            for axis in "XY"
        )
        self._area = self._file.total_bounding_rectangle_no_pyramid
        return Header(
            reader="pylibczirw",
            format="zeiss",
            levels=((self._area.w, self._area.h),),
            segment=(2048, 2048),  # Tiles are camera frames of about this size, on no grid.
            stated=StatedSize(x, y, "zeiss metadata") if x and y else None,
            colour=colour,
            channels=len(self._order),
            dtype=_DTYPES[kinds[0]],
        )

    def check_complete(self) -> None:
        def check(_: int, tile: Any) -> bool:
            used.add(tile.compressionModeRaw)
            return True

        used: set[int] = set()
        self._file.enumerate_subblocks(check)
        if used - _COMPRESSIONS:
            raise unsupported(self.files[0], "a CZI file in a rare compression")

    def read(self, box: Box) -> Pixels:
        area = (self._area.x + box.x0, self._area.y + box.y0, box.width, box.height)
        planes = [
            self._file.read(area, {"C": channel}, background_pixel=(1, 1, 1))
            for channel in ([0] if self._is_bgr else self._order)
        ]
        return np.ascontiguousarray(planes[0][..., ::-1] if self._is_bgr else np.dstack(planes))

    def close(self) -> None:
        self._file.close()
