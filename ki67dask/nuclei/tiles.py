"""One slide-wide grid of network tiles, and the nuclei on the seams between them.

A tile is a core with a halo of context. The grid depends only on the slide, so each tile gives
the same answer in any block, on any worker.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.geometry import Box, ceil_div
from ki67dask.nuclei.describe import NUCLEUS
from ki67dask.nuclei.heat import PEAK_RADIUS_PX

CORE_PX = 512
HALO_PX = 32
TILE_PX = CORE_PX + 2 * HALO_PX
_UNIT_PX = 64  # Any network can take a multiple of this.

# `depth` is how far inside its tile's core a nucleus lies; below 0, it is in the halo.
DETECTION = np.dtype(
    [*NUCLEUS.descr, ("tile", np.int64), ("depth", np.float32), ("on_tissue", np.bool_)]
)


@dataclass(frozen=True)
class TileGrid:
    """Lengths are in the pyramid's pixels, which are resized to the model's if they differ."""

    bounds: Box
    core_px: int
    halo_px: int

    @classmethod
    def for_scale(cls, bounds: Box, *, mpp: float, model_mpp: float) -> "TileGrid":
        zoom = mpp / model_mpp
        zoom = 1 if abs(zoom - 1) < 0.04 else zoom
        return cls(bounds, round(CORE_PX / zoom), round(HALO_PX / zoom))

    @property
    def zoom(self) -> float:
        return TILE_PX / (self.core_px + 2 * self.halo_px)

    @property
    def seam_px(self) -> float:
        """Two tiles may place one nucleus this far apart."""
        return PEAK_RADIUS_PX / self.zoom

    def window(self, core: Box) -> Box:
        """All that a tile sees. It has the full size even where the slide's edge cuts its core."""
        uncut = Box(core.x0, core.y0, core.x0 + self.core_px, core.y0 + self.core_px)
        return uncut.grown(self.halo_px)

    def to_tile(self, window: NDArray[np.uint8]) -> NDArray[np.uint8]:
        method = cv2.INTER_CUBIC if self.zoom > 1 else cv2.INTER_AREA
        return np.asarray(cv2.resize(window, (TILE_PX, TILE_PX), interpolation=method), np.uint8)

    def part_with(self, core: Box, tissue: Box) -> Box:
        """The part of a tile, in its own pixels, that shows `tissue` with a halo round it."""
        window = self.window(core)

        def span(start: int, end: int) -> tuple[int, int]:
            first = max(0, int(start * self.zoom) - HALO_PX) // HALO_PX * HALO_PX
            size = min(
                TILE_PX, ceil_div(int(end * self.zoom) + HALO_PX - first, _UNIT_PX) * _UNIT_PX
            )
            return min(first, TILE_PX - size), min(first + size, TILE_PX)

        x0, x1 = span(tissue.x0 - window.x0, tissue.x1 - window.x0)
        y0, y1 = span(tissue.y0 - window.y0, tissue.y1 - window.y0)
        return Box(x0, y0, x1, y1)

    def place(self, core: Box, nuclei: NDArray[np.void]) -> NDArray[np.void]:
        """A tile's nuclei as `DETECTION`s on the slide: those in its core or just outside."""
        window = self.window(core)
        own = window.grown(-self.halo_px)
        found = np.zeros(len(nuclei), DETECTION)
        found[list(NUCLEUS.names or ())] = nuclei
        found["x"] = x = window.x0 + nuclei["x"] / self.zoom
        found["y"] = y = window.y0 + nuclei["y"] / self.zoom
        found["tile"] = core.y0 * self.bounds.width + core.x0
        found["depth"] = np.minimum.reduce([x - own.x0, own.x1 - x, y - own.y0, own.y1 - y])
        return found[found["depth"] > -self.seam_px]


def merge_across_seams(detections: NDArray[np.void], *, within: float) -> NDArray[np.void]:
    """Keep one detection of each nucleus that lies near a seam.

    Neighbouring tiles place a nucleus a little differently, so it may fall in both cores or in
    neither. Of such detections, the one deepest in its core is kept. One that no other tile
    confirms is kept only if it is in its own tile's core.
    """
    points = np.column_stack([detections["x"], detections["y"]])
    pairs = cKDTree(points).query_pairs(within, output_type="ndarray")
    first, second = pairs[detections["tile"][pairs[:, 0]] != detections["tile"][pairs[:, 1]]].T
    keep = detections["depth"] >= 0
    keep[first] = keep[second] = True
    keep[np.where(detections["depth"][first] >= detections["depth"][second], second, first)] = False
    return detections[keep]
