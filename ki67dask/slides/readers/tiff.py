"""SVS, OME-TIFF and plain TIFF.

tiffslide opens the file, but tiles are decoded here one by one: its own `read_region` gives
black for an absent tile, and cannot say which tile was damaged.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF
from tiffslide import TiffSlide

from ki67dask.errors import SlideError
from ki67dask.geometry import Box, ceil_div
from ki67dask.slides.header import (
    Colour,
    Header,
    Pixels,
    Reader,
    damaged,
    describe_box,
    only_local,
    segments,
    several_images,
    unsupported,
)
from ki67dask.slides.readers.colour_space import (
    jpeg2000_decodes_to_ycbcr,
    jpeg2000_has_transform,
    jpeg_is_ycbcr,
    ycbcr_to_rgb,
)
from ki67dask.slides.readers.samples import (
    NOT_THE_SLIDE,
    check_jpeg,
    decode_jpeg,
    over_white,
    read_channels,
    with_tables,
)
from ki67dask.slides.readers.tiff_metadata import (
    channel_names,
    choose_series,
    pages_are_channels,
    stated_size,
    vendor_by_tags,
)
from ki67dask.storage.locations import Location
from ki67dask.storage.ranges import ByteRange, read_ranges

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOURED = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE)
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_LARGE_SEGMENT_PX = 4096**2
_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG_2000 = (
    *(COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY),
    *(COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB),
)


def has_every_page(file: Any) -> bool:
    """tifffile stops quietly at a page that lies past the end of the file."""
    if not len(file.pages):
        return False
    file.filehandle.seek(file.pages.next_page_offset)
    ends = file.filehandle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    return bool(ends and max(file.pages.first.subifds or [0]) < file.filehandle.size)


def first_tile(page: Any) -> bytes:
    index, stream = int(np.flatnonzero(page.databytecounts)[0]), page.parent.filehandle
    stream.seek(page.dataoffsets[index])
    return bytes(stream.read(page.databytecounts[index]))


class TiffReader(Reader):
    def __init__(self, path: Location, level: int = 0) -> None:
        self.files, self._path, self._level = [path], path, level
        self._stream: Any = path.open("rb")  # tiffslide takes "::" or "*" in a name for a URL
        self._large: dict[tuple[int, int], NDArray[Any]] = {}
        self._fetched: dict[ByteRange, bytes] = {}
        try:
            self.header = self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> Header:
        slide = TiffSlide(self._stream)
        file: Any = slide.ts_tifffile
        if not has_every_page(file):
            raise damaged(self._path, f"it is cut short at byte {file.filehandle.size:,}")
        if not isinstance(self._path, Path) and (vendor := vendor_by_tags(file)):
            raise only_local(self._path, f"in {vendor}'s format")
        index = choose_series(self._path, file)
        series = file.series[index]
        self._key = key = series.levels[self._level].keyframe
        if self._level and NOT_THE_SLIDE.search(key.description[:80]):
            raise several_images(self._path, "a label or overview among its levels")
        if not pages_are_channels(file, index) and any(
            size > 1 and axis not in "YXSC"
            for axis, size in zip(series.axes, series.shape, strict=True)
        ):
            raise several_images(self._path, "a stack of images")
        if key.photometric not in _COLOURED + _GREY:
            raise SlideError(f"{self._path} is neither RGB nor grey; save it as an RGB TIFF.")
        if key.compression not in TIFF.DECOMPRESSORS:
            raise unsupported(self._path, f"a TIFF of compression {int(key.compression)}")
        self._pages = list(series.levels[self._level].pages)
        if any(page is None or page.parent is not file for page in self._pages):
            raise damaged(self._path, "some of its planes are missing or in other files")
        self._bounds = Box(0, 0, key.imagewidth, key.imagelength)
        strip = key.imagewidth, min(key.rowsperstrip, key.imagelength)
        self._segment = (key.tilewidth, key.tilelength) if key.is_tiled else strip
        self._has_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in key.extrasamples[-1:])
        colour: Colour = "rgb"
        self._order = [0, 1, 2]
        if key.photometric in _GREY:
            count = len(self._pages) * (key.samplesperpixel - self._has_alpha)
            colour, self._order = read_channels(channel_names(file, index, count))
            colour = "fluorescence" if file.is_qpi else colour
        elif len(self._pages) > 1:
            raise several_images(self._path, "a stack of images")
        levels = [level for one in file.series for level in one.levels]
        self._every_page = [page for level in levels for page in level.pages if page is not None]
        kind = "svs" if file.is_svs else "ome-tiff" if file.is_ome else "tiff"
        self.aperio_ycbcr = (
            file.is_svs
            and key.compression == COMPRESSION.APERIO_JP2000_YCBC
            and not jpeg2000_has_transform(first_tile(key))
        )
        return Header(
            reader="tiffslide",
            format=kind,
            levels=tuple((s.keyframe.imagewidth, s.keyframe.imagelength) for s in series.levels),
            segment=self._segment,
            stated=stated_size(slide, index),
            colour=colour,
            channels=len(self._order),
            dtype="uint8" if key.photometric == PHOTOMETRIC.PALETTE else np.dtype(key.dtype).name,
        )

    def check_complete(self) -> None:
        """Fail a truncated file now, not after reading most of it."""
        size = self._stream.seek(0, os.SEEK_END)
        columns, rows = self._grid
        for page in self._pages:
            planes = self._key.shaped[0]
            if min(len(page.dataoffsets), len(page.databytecounts)) < planes * rows * columns:
                raise damaged(self._path, "its table of tiles is incomplete")
            if not any(page.databytecounts):
                raise damaged(self._path, "it holds no pixel data")
        for page in self._pages + self._every_page:
            late = np.flatnonzero(np.add(page.dataoffsets, page.databytecounts) > size)
            if len(late):
                row, column = divmod(int(late[0]) % (rows * columns), columns)
                where = (
                    f", before {describe_box(self._box(column, row))}"
                    if page in self._pages
                    else ""
                )
                raise damaged(self._path, f"it is cut short at byte {size:,}{where}")

    @property
    def _grid(self) -> tuple[int, int]:
        width, height = self._segment
        return ceil_div(self._bounds.x1, width), ceil_div(self._bounds.y1, height)

    def _box(self, column: int, row: int) -> Box:
        width, height = self._segment
        corner = (column * width, row * height)
        return Box(*corner, corner[0] + width, corner[1] + height).clipped(self._bounds)

    def _planes(self, column: int, row: int) -> Iterator[tuple[Any, int, ByteRange]]:
        """The page, index and bytes of each plane of a tile or strip."""
        columns, rows = self._grid
        for page in self._pages:
            for plane in range(self._key.shaped[0]):
                index = (plane * rows + row) * columns + column
                yield page, index, (page.dataoffsets[index], page.databytecounts[index])

    def prefetch(self, boxes: Sequence[Box]) -> None:
        if not isinstance(self._path, Path):
            places = {at[:2] for box in boxes for at in segments(box, self._segment)}
            wanted = {own for at in places - {*self._large} for *_, own in self._planes(*at)}
            self._fetched |= read_ranges(self._path, wanted - {*self._fetched})

    def read(self, box: Box) -> Pixels:
        self.prefetch([box])
        pixels = np.empty((*box.shape, self.header.channels), self.header.dtype)
        for column, row, segment in segments(box, self._segment):
            part = segment.clipped(box)
            samples = self._large.get((column, row))
            if samples is None:
                samples = self._decode(column, row)
            if samples is None:
                pixels[part.within(box)] = np.iinfo(pixels.dtype).max
                continue
            if segment.width * segment.height > _LARGE_SEGMENT_PX:
                self._large = {(column, row): samples}
            pixels[part.within(box)] = self._colours(samples[part.within(segment)])
        return pixels

    def _decode(self, column: int, row: int) -> NDArray[Any] | None:
        """All samples of one tile or strip as (y, x, sample), or None if it was not scanned."""
        box, planes = self._box(column, row), []
        for page, index, (offset, count) in self._planes(column, row):
            if self._key.is_tiled and not (offset and count):
                return None
            if (data := self._fetched.pop((offset, count), None)) is None:
                self._stream.seek(offset)
                data = self._stream.read(count)
            try:
                samples = self._decompress(data, index, page.jpegtables)
                if samples.shape[0] < box.height or samples.shape[1] < box.width:
                    raise ValueError("too few pixels")
            except NotImplementedError as error:
                raise unsupported(self._path, f"in a rare encoding ({error})") from error
            except (ValueError, RuntimeError, IndexError) as error:
                raise damaged(self._path, f"{describe_box(box)} cannot be decoded") from error
            planes.append(samples)
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)

    def _decompress(self, data: bytes, index: int, tables: bytes | None) -> NDArray[Any]:
        """Interleaved colours come back as RGB. The decoders of JPEG and WebP see to that."""
        key = self._key
        ycbcr = key.photometric == PHOTOMETRIC.YCBCR
        coloured = key.photometric in _COLOURED and key.shaped[-1] >= 3
        if key.compression in _JPEG:
            if coloured and (key.shaped[-1], key.bitspersample) == (3, 8):
                return _decode_colour_jpeg(with_tables(data, tables), labelled=ycbcr)
            check_jpeg(data, tables)
        if coloured and key.compression in _JPEG_2000:
            samples = np.atleast_3d(
                imagecodecs.jpeg2k_decode(data)
            )  # tifffile refuses subsampling.
            ycbcr |= key.compression == COMPRESSION.APERIO_JP2000_YCBC
            ycbcr = jpeg2000_decodes_to_ycbcr(data, labelled=ycbcr)
        else:
            samples = np.asarray(key.decode(data, index, jpegtables=tables)[0][0])
            ycbcr &= key.compression not in (*_JPEG, COMPRESSION.OJPEG, COMPRESSION.WEBP)
        if coloured and ycbcr:
            return np.dstack([ycbcr_to_rgb(samples), samples[..., 3:]])
        return samples

    def _colours(self, samples: NDArray[Any]) -> NDArray[Any]:
        key = self._key
        if key.photometric == PHOTOMETRIC.PALETTE:
            return np.asarray(key.colormap.T[samples[..., 0]] >> (8 * (key.colormap.max() > 255)))
        colour = samples[..., :3] if self._order == [0, 1, 2] else samples[..., self._order]
        if key.photometric == PHOTOMETRIC.YCBCR and key.shaped[0] > 1:
            colour = ycbcr_to_rgb(colour)
        if self._has_alpha:
            premultiplied = key.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA
            return over_white(colour, samples[..., -1], premultiplied=premultiplied)
        return colour

    def close(self) -> None:
        self._large, self._fetched = {}, {}
        self._stream.close()


def _decode_colour_jpeg(data: bytes, *, labelled: bool) -> NDArray[Any]:
    """Given YCbCr as the label, the decoder follows the stream; it never assumes RGB."""
    if labelled and (pixels := decode_jpeg(data, None)) is not None:
        return pixels
    check_jpeg(data)
    stored = "YCbCr" if jpeg_is_ycbcr(data, labelled=labelled) else "RGB"
    return np.asarray(imagecodecs.jpeg_decode(data, colorspace=stored, outcolorspace="RGB"))
