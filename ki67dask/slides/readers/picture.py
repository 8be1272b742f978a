"""Plain pictures: PNG, JPEG, BMP, WebP and JPEG 2000."""

from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import (
    BmpImagePlugin,
    ImageFile,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from ki67dask.geometry import Box
from ki67dask.slides.header import Header, Pixels, Reader
from ki67dask.slides.pixel_size import MICROMETRES, StatedSize
from ki67dask.slides.readers.samples import decode_jpeg, over_white
from ki67dask.storage.listing import first_bytes
from ki67dask.storage.locations import Location

# `Image.open` would refuse a whole section by Pillow's own size limit, which is global.
KINDS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
    b"\x00\x00\x00\x0cjP": Jpeg2KImagePlugin.Jpeg2KImageFile,
}
_BAND_PIXELS = 2**24


class PictureReader(Reader):
    def __init__(self, path: Location) -> None:
        self.files = [path]
        start = first_bytes(path, 32)
        self._kind = next(kind for magic, kind in KINDS.items() if start.startswith(magic))
        self._deep = self._kind.format == "PNG" and start[24:25] == b"\x10"  # IHDR's bit depth
        with path.open("rb") as file, self._kind(file) as image:
            grey = image.mode in ("1", "L", "LA", "I", "I;16") or (self._deep and start[25] == 4)
            dpi = [float(value) for value in image.info.get("dpi", (0, 0))]
            inch = MICROMETRES["inch"]
            self.header = Header(
                reader="pillow",
                format=str(image.format),
                levels=(image.size,),
                segment=image.size,
                stated=StatedSize(inch / dpi[0], inch / dpi[1], "dpi") if min(dpi) > 0 else None,
                colour="greyscale" if grey else "rgb",
                channels=1 if grey else 3,
                dtype="uint16" if self._deep or image.mode == "I;16" else "uint8",
            )

    def read(self, box: Box) -> Pixels:
        return self._pixels[box.slices].copy()

    def close(self) -> None:
        self.__dict__.pop("_pixels", None)

    @cached_property
    def _pixels(self) -> NDArray[Any]:
        path = self.files[0]
        if self._deep:  # Pillow would drop the low byte.
            return self._flatten(imagecodecs.png_decode(path.read_bytes()))
        # All of it is needed, so a remote one is fetched in one request.
        with path.open("rb") if isinstance(path, Path) else BytesIO(path.read_bytes()) as file:
            if self._kind.format == "JPEG":
                colours = "RGB" if self.header.channels == 3 else "GRAY"
                if (pixels := decode_jpeg(file.read(), None, colorspace=colours)) is not None:
                    return pixels
                file.seek(0)
            return self._decode(file)

    def _decode(self, file: IO[bytes]) -> NDArray[Any]:
        with self._kind(file) as image:
            image.load()
            width, height = image.size
            mode = "RGB" if self.header.channels == 3 else "L"
            mode += "A" if image.has_transparency_data else ""
            pixels = np.empty((height, width, self.header.channels), self.header.dtype)
            rows = max(1, _BAND_PIXELS // width)
            for y in range(0, height, rows):  # In bands, to avoid two copies of the image.
                band = image.crop((0, y, width, min(y + rows, height)))
                band = band if image.mode == "I;16" else band.convert(mode)
                pixels[y : y + rows] = self._flatten(np.asarray(band))
        return pixels

    def _flatten(self, samples: NDArray[Any]) -> NDArray[Any]:
        samples = np.atleast_3d(samples)
        if samples.shape[2] == self.header.channels:
            return samples
        return over_white(samples[..., :-1], samples[..., -1])
