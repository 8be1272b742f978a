"""A slide as one plane of stain, whatever the stain, that can be sampled anywhere at any scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import uuid4

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box, extremes
from ki67dask.optics import Rgb, optical_density
from ki67dask.registration.pieces import Piece, disc, indices_of
from ki67dask.registration.pieces import Plane as Plane
from ki67dask.registration.pieces import interpolated as interpolated
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import level_bounds

Rectangle = tuple[float, float, float, float, float]  # x and y of the centre, sides, degrees
OVERVIEW_PX = 2048
_TILE_PX = 1024
PATTERN_REACH_PX = 30
PIXELS_ALIKE = 10  # about this many neighbouring pixels of a pattern count as one
# Haematoxylin, which both sections have, absorbs red. Eosin and DAB absorb little of it.
_CHANNEL_WEIGHTS = np.array([[1, 0.4, 0.1]]) / 1.5


class Band(NamedTuple):
    """The detail between two blurs. Below `faint`, it is not raised to full contrast."""

    fine_px: float
    coarse_px: float
    faint: float


BOLD = Band(0.45, 1.7, 0.17)  # Walls and gaps persist through a block, so they align it best.
EVEN = Band(0.6, 2.5, 0.04)  # All texture, however pale, helps to identify the specimen.
BROAD = Band(0.6, 7, 0.12)  # With no outline to go by, the shapes of dark and pale areas place it.


@dataclass(frozen=True)
class Density:
    """Coordinates are those of the pyramid's level 0."""

    pyramid: Pyramid = field(compare=False)  # Each task gets a copy; `token` stands for it.
    white: Rgb
    usual: float = 1.0  # the optical density of this slide's tissue
    cut_outs: tuple[Rectangle, ...] = ()  # fields that were cut from a scan and pasted on glass
    shades: tuple[float, float] = (0, 1)  # the mean and the spread of `shade`, before scaling
    only: Piece | None = None  # a fragment whose edges are tears or cuts
    token: str = field(default_factory=lambda: uuid4().hex)  # a cache key; paths are reused

    @property
    def overview_level(self) -> int:
        return self.pyramid.level_within(OVERVIEW_PX)[0]

    def overview(self) -> Plane:
        """Optical density of the whole slide, at `overview_level`."""
        return self.read(
            level_bounds(self.pyramid.bounds)[self.overview_level], self.overview_level
        )

    def sample(self, points: NDArray[np.floating], px: float) -> Plane:
        """Stain at (rows, columns, 2) points that lie `px` apart; tissue is about 1 above glass.

        It is NaN beyond the image and round a cut-out, whose straight edges are not the tissue's.
        """
        level, box, where = self._source_box(points, px)
        if box.empty:
            return np.full(points.shape[:2], np.nan, np.float32)
        stain = _resampled(self.read(box, level), where, px / 2**level, np.nan) / self.usual
        for rectangle in self.cut_outs:
            outside = _distance_outside(rectangle, points) / px
            stain[(outside > -1) & (outside < 6)] = np.nan
        if self.only:
            stain[cv2.erode(self.only.holds(points, px), disc(1)) == 0] = np.nan
        # The fifth root keeps DAB, pigment and folds from outweighing the tissue's gaps.
        return np.asarray(2.5 * (stain + 0.05) ** 0.2, np.float32)

    def shade(self, piece: Piece, px: float) -> Plane:
        """How dark each area of the piece's view is, in standard deviations of the slide's."""
        origin, box = piece.view(px)
        stain = self.sample(grid_points(origin, px, box), px)
        known = np.isfinite(stain) * piece.mask(origin, px, box)
        smooth = blurred(np.nan_to_num(stain) * known, 2.5) / (blurred(known, 2.5) + 1e-6)
        return np.asarray(known * (smooth - self.shades[0]) / self.shades[1], np.float32)

    def picture(self, points: NDArray[np.floating], px: float) -> NDArray[np.uint8]:
        """The same places in RGB, with the glass made white."""
        level, box, where = self._source_box(points, px)
        if box.empty:
            return np.full((*points.shape[:2], 3), 255, np.uint8)
        rgb = _resampled(self.pyramid.read(box, level), where, px / 2**level, (255,) * 3)
        return np.asarray(cv2.transform(rgb, np.diag(255 / np.array(self.white))), np.uint8)

    def of_colours(self, rgb: NDArray[Any]) -> Plane:
        """The optical density of each channel of an 8-bit image."""
        table = optical_density(np.arange(256)[:, None, None], self.white).astype(np.float32)
        return np.asarray(cv2.LUT(rgb, table), np.float32)

    def read(self, box: Box, level: int) -> Plane:
        plane, source = (
            np.empty(box.shape, np.float32),
            Density(self.pyramid, self.white, token=self.token),
        )
        for cell in box.coarser(_TILE_PX).tiles(1):
            tile = cell.finer(_TILE_PX)
            part = box.clipped(tile)
            plane[part.within(box)] = _tile(source, tile, level)[part.within(tile)]
        return plane

    def _source_box(self, points: NDArray[np.floating], px: float) -> tuple[int, Box, Plane]:
        """The level to read, the part of it, and where the points are in that part."""
        levels = level_bounds(self.pyramid.bounds)
        level = min(max(math.floor(math.log2(px)), 0), len(levels) - 1)
        box = Box(*(extremes(points) / 2**level - 0.5).astype(int).ravel().tolist())
        box = box.grown(3 + math.ceil(2 * px / 2**level)).clipped(levels[level])
        return level, box, indices_of(points, (box.x0 * 2**level, box.y0 * 2**level), 2**level)


@lru_cache(maxsize=40)
def _tile(density: Density, tile: Box, level: int) -> Plane:
    """Each place is sampled hundreds of times, and reading it costs more than matching it."""
    box = tile.clipped(level_bounds(density.pyramid.bounds)[level])
    channels = density.of_colours(density.pyramid.read(box, level))
    return np.asarray(np.maximum(cv2.transform(channels, _CHANNEL_WEIGHTS), 0), np.float32)


def _distance_outside(rectangle: Rectangle, points: NDArray[np.floating]) -> NDArray[np.floating]:
    x, y, width, height, degrees = rectangle
    turned = cv2.transform(points - (x, y), cv2.getRotationMatrix2D((0, 0), degrees, 1))
    return np.asarray(np.maximum(abs(turned[..., 0]) - width / 2, abs(turned[..., 1]) - height / 2))


def _resampled(image: NDArray[Any], where: Plane, apart: float, outside: Any) -> NDArray[Any]:
    if apart > 1.1:
        image = cv2.GaussianBlur(image, (0, 0), 0.4 * math.sqrt(apart**2 - 1))
    return interpolated(image, where, borderValue=outside)


def grid_points(origin: NDArray[np.floating], px: float, box: Box) -> NDArray[np.float64]:
    """The centres of the pixels of `box`, in a view whose pixel (0, 0) starts at `origin`."""
    points = np.empty((*box.shape, 2))
    points[..., 0] = origin[0] + px * (np.arange(box.x0, box.x1) + 0.5)
    points[..., 1] = origin[1] + px * (np.arange(box.y0, box.y1)[:, None] + 0.5)
    return points


def blurred(plane: NDArray[np.floating], sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(np.asarray(plane, np.float32), (0, 0), sigma), np.float32)


def pattern(stain: Plane, band: Band, within: Plane | None = None) -> Plane:
    """Detail of a few pixels at even contrast, which two stains share far more than colour.

    It is 0 where `stain` is NaN or `within` is 0, and shows no edge there.
    """
    known = np.isfinite(stain) if within is None else np.isfinite(stain) & (within > 0)
    weight, whole = known.astype(np.float32), known.all()
    stain = stain if whole else np.where(known, stain, np.float32(0))

    def mean(values: Plane, sigma: float) -> Plane:
        smooth = blurred(values, sigma)
        return smooth if whole else smooth / (blurred(weight, sigma) + 1e-6)

    detail = (mean(stain, band.fine_px) - mean(stain, band.coarse_px)) * weight
    return np.asarray(detail / np.sqrt(mean(detail**2, 5) + band.faint**2), np.float32)
