"""A slide at a coarser pixel size, made from its full resolution."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import task_name
from ki67dask.geometry import Box
from ki67dask.slides.header import Header, Pixels
from ki67dask.slides.raster import CHUNK_PX, Raster

if TYPE_CHECKING:
    import xarray

ANALYSIS_MPP = 0.5


@dataclass(frozen=True)
class Resampling:
    """Each chunk of the result is the average of a whole number of source pixels."""

    source_px: tuple[int, int] = (CHUNK_PX, CHUNK_PX)  # a chunk's width and height in the source

    @classmethod
    def for_pixel_size(cls, mpp: tuple[float, float], finest: float = ANALYSIS_MPP) -> Resampling:
        wanted = max(finest, min(mpp))

        def side(own: float) -> int:
            factor = wanted / own
            # A whole factor is faster and sharper, and 3% makes no difference to the count.
            whole = round(factor)
            return (
                CHUNK_PX * whole
                if abs(factor - whole) < 0.03 * factor
                else round(CHUNK_PX * factor)
            )

        return cls((side(mpp[0]), side(mpp[1])))

    def raster_of(self, header: Header, mpp: tuple[float, float] | None) -> Raster:
        x, y = self.source_px[0] / CHUNK_PX, self.source_px[1] / CHUNK_PX
        return Raster(self.to_working(header.bounds), mpp and (mpp[0] * x, mpp[1] * y), (x, y))

    def to_working(self, box: Box) -> Box:
        """For a box that starts on the chunk grid."""

        def end(source: int, side: int) -> int:
            chunks, rest = divmod(source, side)
            return chunks * CHUNK_PX + (rest and max(1, round(rest * CHUNK_PX / side)))

        width, height = self.source_px
        return Box(end(box.x0, width), end(box.y0, height), end(box.x1, width), end(box.y1, height))

    def to_source(self, chunk: Box) -> Box:
        width, height = self.source_px
        x, y = chunk.x0 // CHUNK_PX * width, chunk.y0 // CHUNK_PX * height
        return Box(x, y, x + width, y + height)

    def can_cut(self, chunk: Box, source_bounds: Box) -> bool:
        """Whether a part of a chunk can be made from its own part of the source."""
        (width, height), source = self.source_px, self.to_source(chunk)
        return width == height and not width % CHUNK_PX and source.clipped(source_bounds) == source

    def read(
        self, reader: Any, chunks: Sequence[Box], white: int | None = None
    ) -> Iterator[NDArray[Any]]:
        """The (y, x, channel) pixels of `chunks` or of their cut parts, which come row by row.

        With the file's level of `white`, they are 8-bit RGB.
        """
        bounds, factor = reader.header.bounds, self.source_px[0] // CHUNK_PX
        sources = [
            one.finer(factor) if self.can_cut(one, bounds) else self.to_source(one).clipped(bounds)
            for one in chunks
        ]
        parts = reader.read_parts(Box.around(sources), sources)
        for chunk, pixels in zip(chunks, parts, strict=True):
            source = to_eight_bits(pixels, white) if white else pixels
            small = self._shrunk(source, chunk)
            yield cv2.merge([small] * 3) if white and small.ndim == 2 else np.atleast_3d(small)

    def _shrunk(self, source: NDArray[Any], chunk: Box) -> NDArray[Any]:
        """Averaging by a fraction is slow, so a factor just over 1 or 2 is interpolated to that."""
        whole = min(self.source_px) // CHUNK_PX
        size = whole * chunk.width, whole * chunk.height
        if whole <= 2 and whole * CHUNK_PX < max(self.source_px) <= 1.25 * whole * CHUNK_PX:
            source = cv2.resize(source, size, interpolation=cv2.INTER_LINEAR)
        return cv2.resize(source, chunk.shape[::-1], interpolation=cv2.INTER_AREA)

    def to_xarray(
        self,
        reading: Callable[[], Any],
        header: Header,
        mpp: tuple[float, float] | None,
        block: Box,
    ) -> xarray.DataArray:
        """A slide as a lazy array. Each task opens it with `reading`, and reads one `block`."""
        import dask.array

        raster, first = self.raster_of(header, mpp), self.to_working(block)
        shape = (header.channels, *raster.bounds.shape)
        data = dask.array.map_blocks(
            partial(_read_block, reading, self, first, raster.bounds),
            name=task_name(_read_block),
            chunks=dask.array.core.normalize_chunks((-1, *first.shape), shape),
            meta=np.empty((0, 0, 0), header.dtype),
        )
        return raster.labelled(data, "image")


def to_eight_bits(pixels: Pixels, white: int) -> NDArray[np.uint8]:
    scaled = pixels if pixels.dtype == np.uint8 else cv2.convertScaleAbs(pixels, alpha=255 / white)
    return np.asarray(scaled, np.uint8)


def _read_block(
    reading: Callable[[], Any], grid: Resampling, first: Box, bounds: Box, block_id: tuple[int, ...]
) -> NDArray[Any]:
    x, y = block_id[2] * first.width, block_id[1] * first.height
    box = Box(x, y, x + first.width, y + first.height).clipped(bounds)
    chunks = list(box.tiles(CHUNK_PX))
    with reading() as reader:
        planes = np.empty((reader.header.channels, *box.shape), reader.header.dtype)
        for chunk, pixels in zip(chunks, grid.read(reader, chunks), strict=True):
            planes[:, *chunk.within(box)] = pixels.transpose(2, 0, 1)
    return planes
