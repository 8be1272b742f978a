"""Where a slide's tissue is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box, reaching
from ki67dask.optics import Rgb, Stains, optical_density
from ki67dask.slides.cells import CELL_PX, CellGrid
from ki67dask.slides.glass import estimate_glass
from ki67dask.slides.survey import Survey

# Optical densities. Shading across bare glass stays below these.
DARK = 0.15
SOLID = 0.04  # over 40 µm; fat stays below it
TINTED = 0.045  # between the most and the least absorbed channel
NUCLEUS_IN_FAT = (0.07, 0.19)  # over 2 µm: of the palest, and of a plain one
_MINOR_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Tissue:
    mask: NDArray[np.bool_]
    grid: CellGrid
    white: Rgb  # the colour of the glass
    fat: NDArray[np.bool_] | None = None  # the cells of `mask` that are only thin, pale strands

    def __reduce__(self) -> tuple[Any, ...]:
        """Each task of a graph carries its block's mask."""
        masks = np.packbits([self.mask] if self.fat is None else [self.mask, self.fat], axis=-1)
        return _unpacked, (masks, self.grid, self.white)

    def part(self, box: Box) -> Tissue:
        """Only the mask around `box`, small enough to go in a task."""
        own = box.coarser(CELL_PX).finer(CELL_PX).clipped(self.grid.box)
        return Tissue(self.grid.part(self.mask, own), CellGrid.of(own), self.white)

    def touches(self, box: Box) -> bool:
        inside = box.clipped(self.grid.box)
        return not inside.empty and bool(self.mask[self.grid.within(inside).slices].any())

    def extent(self, box: Box) -> Box:
        """The part of `box` that holds all of its tissue. There must be some."""
        part = self.part(box)
        x, y, width, height = cv2.boundingRect(part.mask.astype(np.uint8))
        x, y = x + int(part.grid.columns[0]), y + int(part.grid.rows[0])
        return Box(x, y, x + width, y + height).finer(CELL_PX).clipped(box)

    def pixels(self, box: Box) -> NDArray[np.bool_]:
        """The mask at full size, for a box inside the slide."""
        part = self.part(box)
        return part.mask.repeat(CELL_PX, 0).repeat(CELL_PX, 1)[box.within(part.grid.box)]

    def holds(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Whether each point is on tissue."""
        box = self.grid.box
        inside = (x >= box.x0) & (x < box.x1) & (y >= box.y0) & (y < box.y1)
        cells = self.grid.nearest((y // CELL_PX).astype(int), (x // CELL_PX).astype(int))
        return np.asarray(inside & self.mask[cells])

    def blocks(self, side_px: int) -> list[Box]:
        """The squares of a slide-wide grid that hold tissue, row by row."""
        return [box for box in self.grid.box.tiles(side_px) if self.touches(box)]


def _unpacked(masks: NDArray[np.uint8], grid: CellGrid, white: Rgb) -> Tissue:
    mask, *fat = np.unpackbits(masks, axis=-1, count=grid.shape[1]).view(bool)
    return Tissue(mask, grid, white, *fat)


def find_tissue(survey: Survey) -> Tissue:
    """Find what is dark, tinted or textured against this slide's glass, except isolated specks."""
    white = estimate_glass(survey)
    hundredths = 100 * optical_density(np.arange(256)[:, None, None], white)
    red, green, blue = cv2.split(cv2.LUT(survey.mean, hundredths.clip(0).round().astype(np.uint8)))
    most, least = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    # The rim of an unscanned area has texture, but is no darker than glass.
    marked = (most > 100 * DARK) | (most - least > 100 * TINTED) | (survey.textured & (most > 0))
    mask = marked.astype(np.uint8)
    crowding = cv2.blur(mask * 255, (31, 31), borderType=cv2.BORDER_REFLECT)
    mask[crowding < 0.03 * 255] = 0
    # Pale tissue is only grainy, but almost everywhere, and it touches more obvious tissue.
    pale = (survey.grainy & (most > 0)).view(np.uint8) | mask
    pale &= cv2.blur(pale * 255, (5, 5), borderType=cv2.BORDER_REFLECT) > 0.45 * 255
    mask = reaching((pale | mask) > 0, mask > 0).view(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc)
    # Tissue other than fat fills most of any patch of it, or else is well stained.
    filled = cv2.blur((mask & (survey.grainy | marked)) * 255, (9, 9)) > 0.85 * 255
    solid = (filled | (cv2.blur(most, (5, 5)) > 100 * SOLID)).view(np.uint8)
    near = cv2.dilate(solid, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13)))
    return Tissue(closed > 0, survey.grid, white, fat=closed > near)


def find_empty_fat(survey: Survey, tissue: Tissue, *, counterstain: float) -> NDArray[np.bool_]:
    """The cells of fat with no plain nucleus.

    Lone cells on glass look like fat too. So if much of the slide is of that kind, even the palest
    nuclei are kept. `counterstain` is the haematoxylin of the slide's ordinary nuclei.
    """
    if tissue.fat is None:
        return np.zeros_like(tissue.mask)
    pale, plain = (
        cv2.inRange(survey.darkest, np.multiply(tissue.white, 10**-density), np.full(3, 255.0)) == 0
        for density in min(1, counterstain / Stains.ordinary) * np.array(NUCLEUS_IN_FAT)
    )
    minor = np.count_nonzero(pale & tissue.fat) < _MINOR_SHARE * np.count_nonzero(
        pale & tissue.mask
    )
    return np.asarray(tissue.fat & ~(plain if minor else pale))


def find_specks(survey: Survey, tissue: Tissue) -> Tissue:
    """The cells on and around stained specks outside `tissue`, which may be lone nuclei."""
    specks = survey.textured & ~tissue.mask
    # Dust is grey. A nucleus on a corner gives each of four cells only part of its colour.
    specks[specks] = np.ptp(optical_density(survey.mean[specks], tissue.white), axis=1) > TINTED / 2
    around = cv2.dilate(specks.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    return Tissue(around & ~tissue.mask, tissue.grid, tissue.white)
