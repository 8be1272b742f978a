"""DICOM whole-slide images, through wsidicom."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from wsidicom import WsiDicom
from wsidicom.codec import Decoder
from wsidicom.config import Settings
from wsidicom.instance import WsiDataset

from ki67dask.geometry import Box, ceil_div
from ki67dask.slides.header import (
    Header,
    Pixels,
    Reader,
    damaged,
    describe_box,
    segments,
    several_images,
    unsupported,
)
from ki67dask.slides.pixel_size import StatedSize
from ki67dask.slides.readers.colour_space import (
    jpeg2000_decodes_to_ycbcr,
    jpeg_is_ycbcr,
    ycbcr_to_rgb,
)
from ki67dask.slides.readers.dicom_series import Instance
from ki67dask.slides.readers.quiet import quietly
from ki67dask.slides.readers.samples import check_jpeg

# Each tile is read once, so the default caches would only hold memory.
_SETTINGS = Settings(decoded_frame_cache_size=2**20, encoded_frame_cache_size=2**22)
_REDUCED = (
    "The largest DICOM level here is a reduced one. If the scan has a finer level, put its file "
    "in this folder: regions drawn on that do not fit this one."
)


class DicomReader(Reader):
    def __init__(self, levels: list[Instance], level: int = 0) -> None:
        size = list(dict.fromkeys(file.size for file in levels))[level]
        levels = levels[[file.size for file in levels].index(size) :]
        self._base = base = levels[0]
        # One level may be split over several files.
        parts = [file for file in levels if file.size == base.size or _same_scale(file, base)]
        if any((file.size, file.origin_mm) != (base.size, base.origin_mm) for file in parts):
            raise several_images(base.path.parent, "several scanned areas in one DICOM series")
        known = base.photometric in WsiDataset.SUPPORTED_PHOTOMETRIC_INTERPRETATIONS
        syntax = uid.UID(base.syntax)
        known &= syntax not in uid.UncompressedTransferSyntaxes or "YBR" not in base.photometric
        if not (known and Decoder.select_decoder(syntax, base.samples, base.bits)):
            raise unsupported(
                base.path, f"{base.bits}-bit {base.photometric} DICOM in {syntax.name}"
            )
        self.files = [file.path for file in parts]
        try:
            with quietly():
                self._slide = WsiDicom.open(self.files, settings=_SETTINGS)
        except Exception as error:
            raise damaged(base.path, "its frames cannot be found") from error
        tile = self._slide.tile_size
        tiles = ceil_div(base.size[0], tile.width) * ceil_div(base.size[1], tile.height)
        if len(self._slide.files or []) < len(parts) or (
            base.fully_tiled and sum(file.frames for file in parts) < tiles
        ):
            self.close()
            raise damaged(base.path, "some of its frames, or files that hold them, are missing")
        data = self._slide.pyramid.base_level.default_instance.image_data
        grey = data.samples_per_pixel == 1
        paths = len(self._slide.pyramid.base_level.optical_paths)
        self.header = Header(
            reader="wsidicom",
            format="dicom",
            levels=tuple(dict.fromkeys(file.size for file in levels)),
            segment=(tile.width, tile.height),
            stated=base.mpp and StatedSize(*base.mpp, "DICOM pixel spacing"),
            colour="rgb" if not grey else "greyscale" if paths == 1 else "fluorescence",
            channels=1 if grey else 3,
            dtype=data.dtype.name,
            caution=_REDUCED if base.resampled else "",
        )

    def read(self, box: Box) -> Pixels:
        pixels = np.empty((*box.shape, self.header.channels), self.header.dtype)
        for column, row, tile in segments(box, self.header.segment):
            at, part = (column, row), tile.clipped(box)
            try:
                pixels[part.within(box)] = self._tile(at)[part.within(tile)]
            except Exception as error:
                raise damaged(self._base.path, f"{describe_box(tile)} cannot be decoded") from error
        return pixels

    def _tile(self, at: tuple[int, int]) -> NDArray[Any]:
        base = self._base
        samples = np.atleast_3d(self._slide.read_tile(0, at, as_array=True))
        if samples.min() == 255:  # An absent tile, which has no stream.
            return samples
        data = self._slide.read_encoded_tile(0, at, crop_to_image_boundary=False)
        ycbcr = base.photometric in ("YBR_FULL", "YBR_FULL_422", "YBR_ICT")
        if base.syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
            check_jpeg(data)
            # wsidicom follows the stream, unless the label is RGB.
            ycbcr = base.photometric == "RGB" and jpeg_is_ycbcr(data, labelled=False)
        elif base.syntax in uid.JPEG2000TransferSyntaxes:
            ycbcr = jpeg2000_decodes_to_ycbcr(data, labelled=ycbcr)
        elif base.syntax not in (uid.RLELossless, *uid.JPEGLSTransferSyntaxes):
            ycbcr = False
        return ycbcr_to_rgb(samples) if ycbcr else samples

    def close(self) -> None:
        self._slide.close()


def _same_scale(one: Instance, other: Instance) -> bool:
    return bool(one.mpp and other.mpp and np.allclose(one.mpp, other.mpp, rtol=0.01))
