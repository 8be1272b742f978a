"""One slide-wide grid of network tiles, and the nuclei on the seams between them.

A tile is a core with a halo of context. The grid depends only on the slide, so each tile gives
the same answer in any block, on any worker.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.geometry import Box
from ki67dask.nuclei.describe import NUCLEUS
from ki67dask.nuclei.heat import PEAK_RADIUS_PX
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.tissue import Tissue

CORE_PX = 512
HALO_PX = 32
TILE_PX = CORE_PX + 2 * HALO_PX  # as a user's detector is given
SQUARE_PX = 64  # A detector is told which squares of this side hold tissue.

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
    tile_px: int  # a core with its halo, in the model's pixels

    @classmethod
    def for_scale(cls, bounds: Box, *, mpp: float, model_mpp: float, core_px: int) -> "TileGrid":
        """`core_px` is in the model's pixels."""
        zoom = mpp / model_mpp
        zoom = 1 if abs(zoom - 1) < 0.04 else zoom
        return cls(bounds, round(core_px / zoom), round(HALO_PX / zoom), core_px + 2 * HALO_PX)

    @property
    def zoom(self) -> float:
        return self.tile_px / (self.core_px + 2 * self.halo_px)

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
        return np.asarray(cv2.resize(window, (self.tile_px,) * 2, interpolation=method), np.uint8)

    def squares_with(self, core: Box, tissue: Tissue) -> NDArray[np.bool_]:
        """Whether each square of `SQUARE_PX` in a tile's core has any of `tissue`."""
        part = tissue.part(core)
        edges = np.linspace(0, self.core_px, (self.tile_px - 2 * HALO_PX) // SQUARE_PX + 1)[:, None]
        rows, columns = (
            ((starts < edges[1:]) & (starts + CELL_PX > edges[:-1])).astype(np.float32)
            for starts in (
                CELL_PX * part.grid.rows - core.y0,
                CELL_PX * part.grid.columns - core.x0,
            )
        )
        return np.asarray(rows @ part.mask @ columns.T > 0)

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
