"""A grid of pixels on a slide, and Dask arrays on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import Chunks
from ki67dask.geometry import Box

if TYPE_CHECKING:
    import xarray

CHUNK_PX = 512  # of a store, and of the squares that a slide is resampled in
_THINNEST_BLOCK_PX = 64  # A block must hold its neighbour's halo.


def level_bounds(bounds: Box) -> list[Box]:
    """The extent of each level, down to one that fits in a chunk."""
    levels = [bounds]
    while max(levels[-1].shape) > CHUNK_PX:
        levels.append(levels[-1].coarser(2))
    return levels


@dataclass(frozen=True, eq=False)
class Raster:
    bounds: Box
    mpp: tuple[float, float] | None  # a pixel's width and height
    scale: tuple[float, float]  # the same, in pixels of the source slide

    @property
    def mean_mpp(self) -> float:
        assert self.mpp, "only a slide with a pixel size is scored"
        return float(np.sqrt(self.mpp[0] * self.mpp[1]))

    def level_within(self, side_px: float) -> tuple[int, Box]:
        """The finest level with no side over `side_px` (a chunk's or more), and its extent."""
        levels = enumerate(level_bounds(self.bounds))
        return next((level, box) for level, box in levels if max(box.shape) <= side_px)

    def chunks_under(self, box: Box, marked: NDArray[np.bool_] | None = None) -> list[Box]:
        """The squares of `CHUNK_PX` that `box` touches, within the raster; all, or the `marked`."""
        wide = box.coarser(CHUNK_PX).finer(CHUNK_PX).clipped(self.bounds)
        return [
            chunk
            for chunk in ([] if wide.empty else wide.tiles(CHUNK_PX))
            if marked is None or marked[chunk.y0 // CHUNK_PX, chunk.x0 // CHUNK_PX]
        ]

    def chunks(self, block_px: int) -> Chunks:
        """For a (y, x) array in blocks of this side. The last may be a little larger."""

        def sizes(length: int) -> tuple[int, ...]:
            whole = max(0, length - _THINNEST_BLOCK_PX) // block_px
            return (*[block_px] * whole, length - whole * block_px)

        return sizes(self.bounds.height), sizes(self.bounds.width)

    def labelled(self, data: Any, name: str, level: int = 0) -> xarray.DataArray:
        """A (y, x) or (c, y, x) array, with the centres of its pixels as coordinates.

        They are in µm from the slide's top left corner, or with no pixel size, in pixels.
        """
        import xarray

        unit = {"units": "µm" if self.mpp else "px"}
        coords = {
            axis: (axis, (np.arange(size) + 0.5) * step * 2**level, unit)
            for axis, size, step in zip("xy", data.shape[::-1], self.mpp or (1, 1), strict=False)
        }
        return xarray.DataArray(data, coords, ("c", "y", "x")[-data.ndim :], name)
