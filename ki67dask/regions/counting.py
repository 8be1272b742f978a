"""Fit a slide's thresholds once, and count its windows block by block."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.tasks import map_tasks
from ki67dask.geometry import Box
from ki67dask.regions.absorbance import BACKGROUND_PX
from ki67dask.regions.segmentation import NucleiMethod, Segmenter, fit_segmenter
from ki67dask.regions.windows import LAYERS, Grid, Layer, layers_of, window_sums
from ki67dask.slides.raster import CHUNK_PX
from ki67dask.slides.section import Section
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import PixelSource

HALO_PX = BACKGROUND_PX + 7
FIELDS = 40  # chunks that the thresholds are fitted on
PICTURE_PX = 2600
NUCLEI_RGB, BROWN_RGB, TISSUE_RGB = (20, 30, 110), (222, 170, 110), (226, 226, 226)
_PAINT = np.array([(255, 255, 255), TISSUE_RGB, BROWN_RGB, NUCLEI_RGB], np.uint8)


@dataclass(frozen=True)
class WindowCounts:
    counts: NDArray[np.int64]  # (`Layer`, rows, columns)
    picture: NDArray[np.uint8]  # of the segmentation, like the overview


def fit_slide(section: Section, method: NucleiMethod) -> Segmenter:
    chunks = section.all_tissue.blocks(CHUNK_PX)
    chosen = sorted(np.random.default_rng(0).permutation(len(chunks))[:FIELDS])
    fields = [section.pixels.read(chunks[number]) for number in chosen]
    return fit_segmenter(fields, section.glass, method)


def count_windows(section: Section, segmenter: Segmenter, grid: Grid) -> WindowCounts:
    """Each chunk is segmented on its own, so the blocks' size changes nothing."""
    image, tissue, level = section.pixels, section.all_tissue, section.overview.level
    counts = np.zeros((LAYERS, *grid.shape), np.int64)
    picture = np.full_like(section.overview.rgb, 255)
    blocks = [(box, tissue.part(box.grown(HALO_PX))) for box in tissue.blocks(section.block_px)]
    task = partial(_count_block, image, segmenter, grid, level)
    for chunks in map_tasks("Measuring nuclear density", task, blocks):
        for chunk, windows, sums, small in chunks:
            counts[:, *windows.slices] += sums
            picture[chunk.coarser(2**level).slices] = small
    # Chunks of glass were not read, but their pixels belong to windows too.
    _, x, y = grid.cuts(image.bounds, image.scale)
    counts[Layer.ALL, : len(y) - 1, : len(x) - 1] = np.outer(np.diff(y), np.diff(x))
    return WindowCounts(counts, picture)


def _count_block(
    image: PixelSource, segmenter: Segmenter, grid: Grid, level: int, item: tuple[Box, Tissue]
) -> list[tuple[Box, Box, NDArray[np.int64], NDArray[np.uint8]]]:
    (block, tissue), results = item, []
    chunks = list(filter(tissue.touches, block.tiles(CHUNK_PX)))
    around = Box.around(chunks).grown(HALO_PX).clipped(image.bounds)
    pixels = image.read(around)
    for chunk in chunks:
        wide = chunk.grown(HALO_PX).clipped(image.bounds)
        found = segmenter.segment(pixels[wide.within(around)])
        layers = layers_of(found, tissue.pixels(wide), wide, chunk)
        windows, x, y = grid.cuts(chunk, image.scale)
        sums = window_sums(layers, x, y)
        # Nuclei and the brown mask are stained too, and never overlap.
        classes = layers[Layer.STAINED].astype(np.uint8) + layers[Layer.BROWN]
        classes[layers[Layer.NUCLEI]] = 3
        size = chunk.coarser(2**level).shape[::-1]
        small = cv2.resize(_PAINT.take(classes, 0), size, interpolation=cv2.INTER_AREA)
        results.append((chunk, windows, sums, np.asarray(small, np.uint8)))
    return results
