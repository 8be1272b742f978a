"""A core of a microarray is from a block of its own, so it is judged as a slide would be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ki67dask.geometry import Box
from ki67dask.optics import Stains
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.tissue import Tissue


@dataclass(frozen=True)
class CoreStains:
    centre: tuple[float, float]  # in pixels at the analysis resolution
    reach_px: float  # It has the tissue within this that is nearer to no other.
    stains: Stains

    @property
    def box(self) -> Box:
        x, y = map(int, self.centre)
        return Box(x, y, x, y).grown(int(self.reach_px) + 2 * CELL_PX)


Zones = dict[int, CoreStains]  # numbered from 1; zone 0 is any other tissue


def zones_near(cores: Sequence[CoreStains], box: Box) -> Zones:
    return {zone: core for zone, core in enumerate(cores, 1) if not core.box.clipped(box).empty}


def split_by_zone(tissue: Tissue, zones: Zones, box: Box) -> Iterator[tuple[int, Tissue]]:
    """The tissue of each zone that has some in `box`."""
    x, y = ((cells + 0.5) * CELL_PX for cells in (tissue.grid.columns, tissue.grid.rows))
    owners, nearest = np.zeros(tissue.mask.shape, int), np.ones(tissue.mask.shape)
    for zone, core in zones.items():
        distance = np.hypot(x - core.centre[0], y[:, None] - core.centre[1]) / core.reach_px
        owners[distance < nearest] = zone
        nearest = np.minimum(nearest, distance)
    for zone in (0, *zones):
        if (own := replace(tissue, mask=tissue.mask & (owners == zone))).touches(box):
            yield zone, own
