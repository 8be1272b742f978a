"""The two passes over a slide's blocks: count its colours, then class and count its pixels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.slides import ome_zarr
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.tissue import Tissue
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.colours import BINS, Histogram, classes_of, count_colours
from ki67dask.stains.palette import Palette
from ki67dask.stains.patches import PatchGrid, cell_radius_px, cellular, count_patches
from ki67dask.storage.locations import Location

CLASS_MAP = "stain_classes"
# Orange and blue stay apart for colour-blind readers.
CLASS_RGB = ((255, 255, 255), (225, 225, 225), (0, 114, 178), (213, 94, 0))
_PART_PX = 2048  # a block is worked through in parts, to keep its temporary arrays small


def colour_histogram(pyramid: Pyramid, tissue: Tissue, pool: Pool, *, block_px: int) -> Histogram:
    """How many of the slide's tissue pixels have each colour."""
    histogram = np.zeros(BINS, np.int64)
    parts = [tissue.part(block) for block in tissue.blocks(block_px)]
    for bins, counts in pool.map("Counting colours", partial(_count_colours, pyramid), parts):
        histogram[bins] += counts
    return histogram


def _count_colours(pyramid: Pyramid, tissue: Tissue) -> tuple[NDArray[np.intp], Histogram]:
    histogram = np.zeros(BINS, np.int64)
    for box in tissue.blocks(_PART_PX):
        histogram += count_colours(pyramid.read(box), tissue.pixels(box))
    bins = np.flatnonzero(histogram)
    return bins, histogram[bins]


def class_map_path(pyramid: Pyramid) -> Location:
    return pyramid.path / "labels" / CLASS_MAP


def map_classes(
    pyramid: Pyramid,
    tissue: Tissue,
    palette: Palette,
    pool: Pool,
    *,
    region: Region | None,
    patch_px: Sequence[int],
    block_px: int,
) -> list[PatchGrid]:
    """Write the class map beside the pyramid, and count the patches inside `region`.

    The class map covers all tissue. `region` is in the pyramid's pixels.
    """
    path, bounds = class_map_path(pyramid), pyramid.bounds
    labels = ome_zarr.open_group(path.parent, "a", 3)
    group = labels.create_group(CLASS_MAP)
    ome_zarr.create_levels(group, bounds, channels=1, dtype="uint8", fill=0, codec="zstd")
    grids = [PatchGrid.empty(bounds, side) for side in patch_px]
    blocks, halo = tissue.blocks(block_px), cell_radius_px(pyramid.mean_mpp)
    task = partial(_class_pixels, pyramid, palette.classes, region, patch_px)
    jobs = [(block, tissue.part(block.grown(halo))) for block in blocks]
    for parts in pool.map("Classing pixels", task, jobs):
        for box, counts in parts:
            for grid, own in zip(grids, counts, strict=True):
                grid.add(box, own)
    ome_zarr.write_lower_levels(path, bounds, blocks, pool, labels=True)
    legend = {
        "colors": [
            {"label-value": int(c), "rgba": [*CLASS_RGB[c], 255 if c else 0]} for c in StainClass
        ],
        "properties": [{"label-value": int(c), "class": c.name.lower()} for c in StainClass],
        "source": {"image": "../../"},
    }
    scales = ome_zarr.multiscales(bounds, pyramid.mpp, CLASS_MAP)
    group.update_attributes(
        ome_zarr.ome_attributes(3, multiscales=scales, **{"image-label": legend})
        | ome_zarr.stamp("classes", complete=True, mpp=pyramid.mpp, scale=pyramid.scale)
    )
    labels.update_attributes(ome_zarr.ome_attributes(3, labels=[CLASS_MAP]))
    return grids


def _class_pixels(
    pyramid: Pyramid,
    table: NDArray[np.uint8],
    region: Region | None,
    patch_px: Sequence[int],
    job: tuple[Box, Tissue],
) -> list[tuple[Box, list[NDArray[np.int64]]]]:
    block, tissue = job
    radius = cell_radius_px(pyramid.mean_mpp)
    class_map, results = ome_zarr.open_level(class_map_path(pyramid), 0), []
    for box in filter(tissue.touches, block.tiles(_PART_PX)):
        wide = box.grown(radius).clipped(pyramid.bounds)
        classes = classes_of(pyramid.read(wide), table) * tissue.pixels(wide)
        cells = cellular(classes, radius_px=radius)[box.within(wide)]
        classes = np.ascontiguousarray(classes[box.within(wide)])
        ome_zarr.write_box(class_map, box, classes[None])
        if region:
            inside = region.pixels(box)
            classes, cells = classes * inside, cells & inside
        results.append((box, [count_patches(classes, cells, box, patch_px=p) for p in patch_px]))
    return results
