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
from ki67dask.nuclei.heat import PEAK, PEAK_RADIUS_PX
from ki67dask.optics import Rgb, optical_density, unmix

CORE_PX = 512
HALO_PX = 32
TILE_PX = CORE_PX + 2 * HALO_PX
DAB_RADIUS_UM = 2.5  # inside all but the smallest nuclei

NUCLEUS = np.dtype([*PEAK.descr, ("dab_od", np.float32)])
# `depth` is how far inside its tile's core a nucleus lies; below 0, it is in the halo.
SIGHTING = np.dtype([*NUCLEUS.descr, ("tile", np.int64), ("depth", np.float32)])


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
        return Box(core.x0, core.y0, core.x0 + self.core_px, core.y0 + self.core_px).grown(
            self.halo_px
        )

    def to_tile(self, window: NDArray[np.uint8]) -> NDArray[np.uint8]:
        method = cv2.INTER_CUBIC if self.zoom > 1 else cv2.INTER_AREA
        return np.asarray(cv2.resize(window, (TILE_PX, TILE_PX), interpolation=method), np.uint8)

    def place(
        self, core: Box, peaks: NDArray[np.void], dab_od: NDArray[np.floating]
    ) -> NDArray[np.void]:
        """A tile's peaks as `SIGHTING`s on the slide: those in its core or just outside."""
        window = self.window(core)
        own = window.grown(-self.halo_px)
        found = np.zeros(len(peaks), SIGHTING)
        found["x"] = x = window.x0 + peaks["x"] / self.zoom
        found["y"] = y = window.y0 + peaks["y"] / self.zoom
        found["positive"], found["confidence"] = peaks["positive"], peaks["confidence"]
        found["dab_od"] = dab_od
        found["tile"] = core.y0 * self.bounds.width + core.x0
        found["depth"] = np.minimum.reduce([x - own.x0, own.x1 - x, y - own.y0, own.y1 - y])
        return found[found["depth"] > -self.seam_px]


def dab_density(
    rgb: NDArray[np.uint8], peaks: NDArray[np.void], white: Rgb, *, mpp: float
) -> NDArray[np.float64]:
    """The mean optical density of DAB in a disc on each peak of a (y, x, 3) image."""
    radius = round(DAB_RADIUS_UM / mpp)
    dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    dy, dx = (offset[dy**2 + dx**2 <= radius**2] for offset in (dy, dx))
    rows = np.clip(peaks["y"].astype(int)[:, None] + dy, 0, rgb.shape[0] - 1)
    columns = np.clip(peaks["x"].astype(int)[:, None] + dx, 0, rgb.shape[1] - 1)
    table = optical_density(np.arange(256)[:, None], white)
    discs = rgb.reshape(-1, 3).take(rows * rgb.shape[1] + columns, axis=0)
    density = np.column_stack([table[:, c].take(discs[..., c]).mean(axis=1) for c in range(3)])
    return np.maximum(unmix(density)[1], 0)


def settle_seams(sightings: NDArray[np.void], *, within: float) -> NDArray[np.void]:
    """Keep one sighting of each nucleus that lies near a seam.

    Neighbouring tiles place a nucleus a little differently, so that both may claim it, or each
    leave it to the other. Of such sightings the deepest stays. One that no other tile confirms
    stays only if it is in its own tile's core.
    """
    points = np.column_stack([sightings["x"], sightings["y"]])
    pairs = cKDTree(points).query_pairs(within, output_type="ndarray")
    first, second = pairs[sightings["tile"][pairs[:, 0]] != sightings["tile"][pairs[:, 1]]].T
    keep = sightings["depth"] >= 0
    keep[first] = keep[second] = True
    keep[np.where(sightings["depth"][first] >= sightings["depth"][second], second, first)] = False
    return sightings[keep]
