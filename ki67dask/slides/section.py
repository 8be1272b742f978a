"""A slide that is ready to be measured."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import chunk_boxes, delay, sparse_array
from ki67dask.geometry import Box
from ki67dask.optics import Rgb, Stains
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.core_zones import CoreStains
from ki67dask.slides.ome_zarr import planes_of
from ki67dask.slides.opener import Slide
from ki67dask.slides.pieces import TissuePiece
from ki67dask.slides.raster import CHUNK_PX, Raster
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import Overview, PixelSource

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False)
class Artefacts:
    """The parts of a slide that are never counted. They do not depend on the region."""

    raster: Raster
    clean: Tissue  # the tissue that is left
    kinds: NDArray[np.uint8]  # for each of its cells, a `Reason`
    soft: NDArray[np.bool_]  # its cells that are blurred, but can be counted
    pattern: NDArray[np.float32] | None = None  # of the DAB in each field, if it was measured
    stray_um2: NDArray[np.float32] | None = None  # of DAB in each cell, if a typed network ran

    @classmethod
    def none(cls, raster: Raster, tissue: Tissue) -> Artefacts:
        shape = tissue.mask.shape
        return cls(raster, tissue, np.zeros(shape, np.uint8), np.zeros(shape, bool))

    @property
    def cell_px(self) -> tuple[float, float]:
        """A cell's width and height, in the source's pixels."""
        return CELL_PX * self.raster.scale[0], CELL_PX * self.raster.scale[1]

    @property
    def cell_mm2(self) -> float:
        return (CELL_PX * self.raster.mean_mpp / 1000) ** 2

    def cells_at(self, points: NDArray[np.void]) -> tuple[NDArray[np.intp], ...]:
        """The index of the cells under records with `x` and `y` in the source's pixels."""
        width, height = self.cell_px
        rows, columns = (points["y"] // height).astype(int), (points["x"] // width).astype(int)
        return self.clean.grid.nearest(rows, columns)


@dataclass(frozen=True, eq=False, repr=False)
class Section:
    """A slide's tissue at the analysis resolution, from `prepare`.

    Attributes
    ----------
    image : (c, y, x) lazy 8-bit RGB, with coordinates in µm. Chunks of bare glass are white.
    tissue : (y, x) lazy mask on the same grid, without pen, pigment and severe blur.
    glass : The colour of the glass.
    stains : The slide's own haematoxylin and DAB.
    slide : The `Slide` that it comes from.
    """

    slide: Slide
    pixels: PixelSource
    marked: NDArray[np.bool_]  # the chunks of `pixels` that are not bare glass
    overview: Overview
    block_px: int
    stains: Stains
    all_tissue: Tissue  # with the artefacts that lie on it
    artefacts: Artefacts
    searched: Tissue  # for nuclei. Those on specks outside the tissue are listed, and not counted.
    colours: NDArray[np.int64] | None = None  # their histogram, if it was counted
    pieces: list[TissuePiece] | None = None  # if they were needed
    cores: tuple[CoreStains, ...] = ()

    def __repr__(self) -> str:
        height, width = self.pixels.bounds.shape
        return f"<Section of {self.slide.path.name}: {width:,} × {height:,} px>"

    @property
    def glass(self) -> Rgb:
        return self.all_tissue.white

    @cached_property
    def image(self) -> xarray.DataArray:
        chunks = self.pixels.chunks(self.block_px)
        boxes = [
            box
            for box in chunk_boxes(chunks).values()
            if self.marked[box.coarser(CHUNK_PX).slices].any()
        ]
        tasks = delay(_read_planes, [(self.pixels, box) for box in boxes])
        blocks = dict(zip(boxes, tasks, strict=True))
        data = sparse_array("image", blocks, ((3,), *chunks), fill=255, dtype=np.uint8)
        return self.pixels.labelled(data, "image")

    @cached_property
    def tissue(self) -> xarray.DataArray:
        parts = self.tissue_blocks()
        tasks = delay(Tissue.pixels, [(part, box) for box, part in parts.items()])
        blocks, chunks = dict(zip(parts, tasks, strict=True)), self.pixels.chunks(self.block_px)
        data = sparse_array("tissue", blocks, chunks, fill=False, dtype=bool)
        return self.pixels.labelled(data, "tissue")

    def tissue_blocks(self) -> dict[Box, Tissue]:
        """The chunks of `tissue` that hold some, each with its part of the mask."""
        clean, boxes = self.artefacts.clean, chunk_boxes(self.pixels.chunks(self.block_px))
        return {box: clean.part(box) for box in boxes.values() if clean.touches(box)}


def _read_planes(pixels: PixelSource, box: Box) -> NDArray[np.uint8]:
    return planes_of(pixels.read(box))
