"""The class map on disk: an OME-Zarr label image in large shards, so that it is a few files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import chunk_boxes, delay, sparse_array
from ki67dask.geometry import Box
from ki67dask.slides import ome_zarr
from ki67dask.slides.header import damaged
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import CHUNK_PX, level_bounds
from ki67dask.slides.tissue import Tissue
from ki67dask.stains.absorbance import StainClass

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed

# Orange and blue stay apart for colour-blind readers.
CLASS_RGB = ((255, 255, 255), (225, 225, 225), (0, 114, 178), (213, 94, 0))
SHARD_PX = 8 * CHUNK_PX


def create_class_map(target: Pyramid) -> None:
    """Then call `write_shard`, `write_lower_levels` and `finish_class_map`."""
    group, levels = ome_zarr.open_group(target.path, "w-", 3), level_bounds(target.bounds)
    ome_zarr.create_levels(
        group, levels, channels=1, dtype="uint8", fill=0, codec="zstd", shard_px=SHARD_PX
    )


def written_box(boxes: Sequence[Box], bounds: Box) -> Box:
    """The whole chunks that hold some boxes of one shard."""
    return Box.around(boxes).coarser(CHUNK_PX).finer(CHUNK_PX).clipped(bounds)


def write_shard(
    target: Pyramid, level: int, boxes: Sequence[Box], blocks: Sequence[NDArray[np.uint8]]
) -> NDArray[np.uint8]:
    """Gives the next level of its `written_box`. That is sampled: a mean of classes is no class."""
    box = written_box(boxes, level_bounds(target.bounds)[level])
    classes = np.zeros(box.shape, np.uint8)
    for own, block in zip(boxes, blocks, strict=True):
        classes[own.within(box)] = block
    ome_zarr.open_level(target.path, level, sparse=False)[0, *box.slices] = classes
    return classes[::2, ::2].copy()


def write_lower_levels(target: Pyramid, halves: dict[Box, Delayed]) -> list[Delayed]:
    """The last tasks, from the results of `write_shard` at level 0, by their `written_box`."""
    for level, extent in list(enumerate(level_bounds(target.bounds)))[1:]:
        shards = defaultdict[Box, dict[Box, "Delayed"]](dict)
        for box, half in halves.items():
            shards[box.coarser(2 * SHARD_PX)][box.coarser(2)] = half
        calls = [(target, level, list(own), list(own.values())) for own in shards.values()]
        boxes = [written_box(list(own), extent) for own in shards.values()]
        halves = dict(zip(boxes, delay(write_shard, calls), strict=True))
    return list(halves.values())


def finish_class_map(target: Pyramid) -> None:
    legend = {
        "colors": [
            {"label-value": int(c), "rgba": [*CLASS_RGB[c], 255 if c else 0]} for c in StainClass
        ],
        "properties": [{"label-value": int(c), "class": c.name.lower()} for c in StainClass],
    }
    labels = {"image-label": legend}
    ome_zarr.open_group(target.path, "r+", 3).update_attributes(
        ome_zarr.ome_attributes(3, "stain_classes", target.bounds, target.mpp, **labels)
        | ome_zarr.stamp("classes", complete=True, mpp=target.mpp, scale=target.scale)
    )


def read_class_map(stored: Pyramid, tissue: Tissue | None = None, block_px: int = 2048) -> Array:
    """As a lazy (y, x) array. Given the `tissue` that it covers, no other chunk is read."""
    chunks = stored.chunks(block_px)
    boxes = [box for box in chunk_boxes(chunks).values() if not tissue or tissue.touches(box)]
    blocks = dict(
        zip(
            boxes, delay(_read_classes, [(stored, box, bool(tissue)) for box in boxes]), strict=True
        )
    )
    return sparse_array("classes", blocks, chunks, fill=StainClass.GLASS, dtype=np.uint8)


def _read_classes(stored: Pyramid, box: Box, has_tissue: bool) -> NDArray[np.uint8]:
    classes = stored.read(box)[..., 0]
    if has_tissue and not classes.any():  # Zarr reads a file that is missing as glass.
        raise damaged(stored.path, "some of its files are missing")
    return classes
