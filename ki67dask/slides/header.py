"""The interface of the readers, the header that they return, and the limits on a slide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ki67dask.errors import SlideError
from ki67dask.geometry import Box, ceil_div
from ki67dask.slides.pixel_size import StatedSize
from ki67dask.storage.listing import FileVersion, file_version
from ki67dask.storage.locations import Location

Pixels = NDArray[np.uint8] | NDArray[np.uint16]  # (y, x, channel)
Colour = Literal["rgb", "greyscale", "fluorescence"]

# A 75 × 50 mm slide at 0.25 µm/px has 60 gigapixels.
MAX_PIXELS = 100 * 10**9
MAX_SIDE_PX = 1_000_000
MAX_CHANNELS = 64
# A picture, tile or strip is decoded at once. A section cut out as PNG has about 0.4 gigapixels.
MAX_SEGMENT_PIXELS = 10**9
# Strips span the image, so a task has to hold a band of its whole width.
MAX_STRIPED_WIDTH_PX = 200_000


@dataclass(frozen=True)
class Header:
    """Sizes are (width, height) in pixels.

    Its `repr`, with that of `StatedSize`, goes into the content hash that results store. Renaming
    a field, or rewording a value such as `caution`, would make slides look changed.
    """

    reader: str
    format: str
    levels: tuple[tuple[int, int], ...]  # full resolution first
    segment: tuple[int, int]  # the smallest unit to decode: a tile, a strip or the whole image
    stated: StatedSize | None
    colour: Colour = "rgb"
    channels: int = 3
    dtype: str = "uint8"
    caution: str = ""  # a warning to show with any figure from this slide

    @property
    def bounds(self) -> Box:
        return Box(0, 0, *self.levels[0])


class Reader:
    header: Header
    files: list[Location]  # that hold the pixels

    @property
    def file_versions(self) -> dict[Location, FileVersion]:
        return {file: file_version(file) for file in self.files}

    @property
    def watched(self) -> list[Location]:
        """The files that each task looks at, to tell that the slide has not been replaced."""
        return self.files

    def check_complete(self) -> None:
        """Raise if data is missing, as far as that can be told without decoding pixels."""

    def read(self, box: Box) -> Pixels:
        """The pixels of a box inside the level that was opened: by default, the finest."""
        raise NotImplementedError

    def prefetch(self, boxes: Sequence[Box]) -> None:
        """Be told that these will be read, so that a bucket can be asked for them at once."""

    def close(self) -> None:
        """Release files and memory."""


def segments(box: Box, size: tuple[int, int]) -> Iterator[tuple[int, int, Box]]:
    """The column, row and full extent of each (width, height) tile that `box` touches."""
    width, height = size
    for row in range(box.y0 // height, ceil_div(box.y1, height)):
        for column in range(box.x0 // width, ceil_div(box.x1, width)):
            x, y = column * width, row * height
            yield column, row, Box(x, y, x + width, y + height)


def check_limits(path: Location, header: Header) -> None:
    """Refuse, from its header alone, an image that could not be processed."""
    (width, height), (segment_width, segment_height) = header.levels[0], header.segment
    size = f"{path} is {width:,} × {height:,} px"
    if min(width, height, segment_width, segment_height) < 1:
        raise damaged(path, "its header gives a size of zero")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
        raise SlideError(
            f"{size}, past the limit of {MAX_PIXELS // 10**9} gigapixels and {MAX_SIDE_PX:,} px "
            "a side; export the tissue alone."
        )
    if segment_width * segment_height > MAX_SEGMENT_PIXELS or segment_width > MAX_STRIPED_WIDTH_PX:
        raise SlideError(
            f"{size} and not cut into small tiles, past the limit of "
            f"{MAX_SEGMENT_PIXELS // 10**9} gigapixel and {MAX_STRIPED_WIDTH_PX:,} px of width in "
            "one piece; save it as a tiled TIFF."
        )
    if header.dtype not in ("uint8", "uint16") or header.channels > MAX_CHANNELS:
        raise SlideError(
            f"{path} has {header.channels} channels of {header.dtype} samples, past the limit of "
            f"{MAX_CHANNELS} channels of 8 or 16 bits; export it as 8-bit RGB."
        )


def damaged(path: Location, what: str) -> SlideError:
    return SlideError(f"{path} is damaged: {what}; copy it again from its source, or rescan it.")


def unsupported(path: Location, what: str, remedy: str = "") -> SlideError:
    """For a file that may well be sound, so that nobody rescans it."""
    remedy = remedy or "export it as OME-TIFF or SVS, from the scanner's software or from QuPath"
    return SlideError(f"{path} is {what}, which is unsupported; {remedy}.")


def only_local(path: Location, what: str) -> SlideError:
    return SlideError(
        f"{path} is {what}, which can be read only from a disk; give a downloaded or mounted "
        "copy, or write one to the bucket with `ki67dask convert COPY URL.ome.zarr`."
    )


def describe_box(box: Box) -> str:
    return f"x {box.x0}–{box.x1}, y {box.y0}–{box.y1}"


def several_images(path: Location, what: str) -> SlideError:
    return SlideError(f"{path} holds {what}; export the one to analyse as a file of its own.")
