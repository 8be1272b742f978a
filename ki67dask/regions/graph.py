"""Fit a slide's thresholds once, and count its windows block by block."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.optics import Rgb
from ki67dask.regions.absorbance import BACKGROUND_PX
from ki67dask.regions.segmentation import Method, Segmenter, fit_segmenter
from ki67dask.regions.windows import LAYERS, Grid, Layer, layers_of, window_sums
from ki67dask.slides.ome_zarr import CHUNK_PX
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.tissue import Tissue

HALO_PX = BACKGROUND_PX + 7
FIELDS = 40  # chunks that the thresholds are fitted on
PICTURE_PX = 2600
NUCLEI_RGB, BROWN_RGB, TISSUE_RGB = (20, 30, 110), (222, 170, 110), (226, 226, 226)
_PAINT = np.array([(255, 255, 255), TISSUE_RGB, BROWN_RGB, NUCLEI_RGB], np.uint8)


@dataclass(frozen=True)
class Counted:
    counts: NDArray[np.int64]  # (`Layer`, rows, columns)
    picture: NDArray[np.uint8]  # of the segmentation, at `picture_level`


def picture_level(pyramid: Pyramid) -> tuple[int, Box]:
    return pyramid.level_within(PICTURE_PX)


def fit_slide(pyramid: Pyramid, tissue: Tissue, method: Method, pool: Pool) -> Segmenter:
    chunks = tissue.blocks(CHUNK_PX)
    chosen = sorted(np.random.default_rng(0).permutation(len(chunks))[:FIELDS])
    task = partial(_fit_thresholds, pyramid, tissue.white, method)
    return pool.run("Fitting the thresholds", task, [[chunks[number] for number in chosen]])[0]


def count_windows(
    pyramid: Pyramid, tissue: Tissue, segmenter: Segmenter, grid: Grid, pool: Pool, *, block_px: int
) -> Counted:
    """`block_px` is a whole number of chunks, and each chunk is segmented on its own."""
    counts = np.zeros((LAYERS, *grid.shape), np.int64)
    level, box = picture_level(pyramid)
    picture = np.full((*box.shape, 3), 255, np.uint8)
    blocks = [(block, tissue.part(block.grown(HALO_PX))) for block in tissue.blocks(block_px)]
    task = partial(_count_block, pyramid, segmenter, grid, level)
    for chunks in pool.map("Measuring nuclear density", task, blocks):
        for chunk, windows, sums, small in chunks:
            counts[:, *windows.slices] += sums
            picture[chunk.coarser(2**level).slices] = small
    # Chunks of glass were not read, but their pixels belong to windows too.
    _, x, y = grid.cuts(pyramid.bounds, pyramid.scale)
    counts[Layer.ALL, : len(y) - 1, : len(x) - 1] = np.outer(np.diff(y), np.diff(x))
    return Counted(counts, picture)


def _fit_thresholds(pyramid: Pyramid, white: Rgb, method: Method, boxes: list[Box]) -> Segmenter:
    return fit_segmenter([pyramid.read(box) for box in boxes], white, method)


def _count_block(
    pyramid: Pyramid, segmenter: Segmenter, grid: Grid, level: int, item: tuple[Box, Tissue]
) -> list[tuple[Box, Box, NDArray[np.int64], NDArray[np.uint8]]]:
    (block, tissue), results = item, []
    around = block.grown(HALO_PX).clipped(pyramid.bounds)
    pixels = pyramid.read(around)
    for chunk in filter(tissue.touches, block.tiles(CHUNK_PX)):
        wide = chunk.grown(HALO_PX).clipped(pyramid.bounds)
        found = segmenter.segment(pixels[wide.within(around)])
        layers = [layer[chunk.within(wide)] for layer in layers_of(found, tissue.pixels(wide))]
        windows, x, y = grid.cuts(chunk, pyramid.scale)
        sums = np.stack([window_sums(layer, x, y) for layer in layers])
        # Nuclei and the brown mask are stained too, and never overlap.
        classes = layers[Layer.STAINED].astype(np.uint8) + layers[Layer.BROWN]
        classes[layers[Layer.NUCLEI]] = 3
        size = chunk.coarser(2**level).shape[::-1]
        small = cv2.resize(_PAINT.take(classes, 0), size, interpolation=cv2.INTER_AREA)
        results.append((chunk, windows, sums, np.asarray(small, np.uint8)))
    return results
