"""Class a section's pixels, count its patches and write its class map, in one pass.

Each task classes a halo of its own, so unlike the lazy steps, no task waits for its neighbours.
"""

from collections.abc import Sequence
from operator import getitem

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import delay
from ki67dask.cluster.tasks import compute
from ki67dask.geometry import Box
from ki67dask.slides.core_zones import CoreStains, Zones, zones_near
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.section import Section
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import PixelSource
from ki67dask.stains import class_map
from ki67dask.stains.lazy import Counts, classify_block, count_block, shared_area
from ki67dask.stains.patches import PatchGrid, cell_radius_px

_PART_PX = 2048  # of a shard, in memory at once


def count_classes(
    section: Section,
    table: NDArray[np.uint8],
    sides: Sequence[int],
    region: Region | None = None,
    *,
    cores: Sequence[CoreStains] = (),
    stored: Pyramid | None = None,
) -> dict[int, PatchGrid]:
    """The patches of each side, inside a region in the source's pixels.

    `table` gives each colour's class, except in the `cores`. The classes are written to `stored`.
    """
    pixels, tissue = section.pixels, section.artefacts.clean
    radius, region = cell_radius_px(pixels.mean_mpp), region and region.in_pixels_of(pixels.scale)
    (shared,), area = delay(np.asarray, [(table,)]), shared_area(region)
    blocks = {  # Each with its halo, and the boxes of tissue in it.
        box.grown(radius): [
            tissue.extent(part) for part in box.tiles(_PART_PX) if tissue.touches(part)
        ]
        for box in tissue.blocks(class_map.SHARD_PX if stored else section.block_px)
        if not region or region.touches(box)
    }
    calls = [
        (pixels, parts, tissue.part(wide), shared, zones_near(cores, wide), sides, area, stored)
        for wide, parts in blocks.items()
    ]
    tasks, writes = delay(_class_pixels, calls), []
    if stored:
        class_map.create_class_map(stored)
        boxes = [class_map.written_box(parts, pixels.bounds) for parts in blocks.values()]
        halves = delay(getitem, [(task, 1) for task in tasks])
        writes = class_map.write_lower_levels(stored, dict(zip(boxes, halves, strict=True)))
    grids = {side: PatchGrid.empty(pixels.bounds, side) for side in sides}
    results = compute("Classing pixels", [*delay(getitem, [(task, 0) for task in tasks]), *writes])
    for parts, counts in zip(blocks.values(), results, strict=False):
        for part, own in zip(parts, counts, strict=True):
            for side, grid in grids.items():
                grid.add(part, own[side])
    if stored:
        class_map.finish_class_map(stored)
    return grids


def _class_pixels(
    pixels: PixelSource,
    parts: list[Box],
    tissue: Tissue,
    table: NDArray[np.uint8],
    zones: Zones,
    sides: Sequence[int],
    area: bytes | None,
    stored: Pyramid | None,
) -> tuple[list[Counts], NDArray[np.uint8] | None]:
    radius, counts, classes = cell_radius_px(pixels.mean_mpp), [], []
    for part in parts:
        wide = part.grown(radius).clipped(pixels.bounds)
        own = classify_block(pixels.read(wide), wide, tissue.part(wide), table, zones)
        counts.append(count_block(own, part, radius, sides, area))
        classes.append(own[part.within(wide)])
    return counts, class_map.write_shard(stored, 0, parts, classes) if stored else None
