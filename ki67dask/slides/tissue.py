"""The colour of a slide's glass, and where its tissue is, from a survey at 1/16 scale."""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.optics import Rgb, optical_density
from ki67dask.slides.unscanned import BLACK

CELL_PX = 16  # of the survey and of the mask, in pixels of the working pyramid
_GRAIN_PX = 4  # averaging over this takes out sensor noise, and keeps nuclei

# Optical densities. Shading and noise across bare glass stay below these.
DARK = 0.15
TINTED = 0.045  # between the most and the least absorbed channel
TEXTURED = 0.035
USUAL_GLASS: Rgb = (245.0, 245.0, 245.0)


@dataclass
class Survey:
    """What one pass over the pixels tells of a box. Sums are integers, so order does not matter."""

    box: Box
    mean: NDArray[np.uint8] = field(init=False)  # (y, x, 3), for each cell
    textured: NDArray[np.bool_] = field(init=False)
    # For each grey level: how many grains have it, and their summed red, green and blue.
    greys: NDArray[np.int64] = field(init=False)
    dim: int = 0  # counts of grains
    lit: int = 0
    coloured: int = 0

    def __post_init__(self) -> None:
        shape = self.box.coarser(CELL_PX).shape
        self.mean = np.full((*shape, 3), 255, np.uint8)
        self.textured = np.zeros(shape, bool)
        self.greys = np.zeros((4, 256), np.int64)

    def add(self, other: Survey) -> None:
        at = other.box.coarser(CELL_PX).within(self.box.coarser(CELL_PX))
        self.mean[at], self.textured[at] = other.mean, other.textured
        self.greys += other.greys
        self.dim += other.dim
        self.lit += other.lit
        self.coloured += other.coloured

    @property
    def bare(self) -> bool:
        """Whether this is plainly glass, whatever the slide's white turns out to be."""
        low, high = int(self.mean.min()), int(self.mean.max())
        return not self.textured.any() and low > 180 and low > 0.9 * high


def survey_chunk(rgb: NDArray[np.uint8], box: Box) -> Survey:
    survey = Survey(box)
    rows, columns = survey.textured.shape
    padding = (0, rows * CELL_PX - box.height, 0, columns * CELL_PX - box.width)
    padded = cv2.copyMakeBorder(rgb, *padding, cv2.BORDER_REFLECT)
    step = CELL_PX // _GRAIN_PX
    grains = cv2.resize(padded, (columns * step, rows * step), interpolation=cv2.INTER_AREA)
    survey.mean[:] = cv2.resize(grains, (columns, rows), interpolation=cv2.INTER_AREA)

    red, green, blue = cv2.split(grains)
    least, most = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    grey = cv2.cvtColor(grains, cv2.COLOR_RGB2GRAY)
    # Pure white is what unscanned areas become: no evidence of the glass's colour.
    scanned = least < 254
    square = np.ones((step, step), np.uint8)
    darkest = cv2.erode(grey, square, anchor=(0, 0))[::step, ::step]
    brightest = cv2.dilate(grey, square, anchor=(0, 0))[::step, ::step]
    survey.textured[:] = brightest > darkest * 10**TEXTURED
    for row, weights in enumerate((None, red[scanned], green[scanned], blue[scanned])):
        survey.greys[row] = np.bincount(grey[scanned], weights, 256)
    survey.dim = int(np.count_nonzero((grey < 60) & (most > BLACK)))
    survey.lit = int(np.count_nonzero((grey > 120) & scanned))
    survey.coloured = int(np.count_nonzero(most - least > 4))
    return survey


def judge_glass(survey: Survey) -> Rgb:
    """The mean colour of the brightest hundredth of the slide, if that can be glass."""
    brightest_first = survey.greys[:, ::-1].cumsum(axis=1)
    total = brightest_first[0, -1]
    count, *sums = brightest_first[:, np.searchsorted(brightest_first[0], total / 100)]
    if not count or max(sums) < 110 * count or min(sums) < 0.65 * max(sums):
        return USUAL_GLASS
    red, green, blue = (round(float(value / count), 1) for value in sums)
    return red, green, blue


def lighting_fault(survey: Survey) -> str | None:
    """What a slide is, if its pixels show that it is no brightfield colour image."""
    scanned = int(survey.greys[0].sum())
    if survey.dim > 4 * survey.lit:
        return "fluorescence"
    if scanned and not survey.coloured and survey.textured.mean() > 0.02:
        return "greyscale"
    return None


@dataclass(frozen=True)
class Tissue:
    mask: NDArray[np.bool_]  # one value for each `CELL_PX` square of `box`
    box: Box
    white: Rgb  # the colour of the glass

    def part(self, box: Box) -> Tissue:
        """The mask round `box` alone, small enough to go in a task."""
        cells = box.clipped(self.box).coarser(CELL_PX)
        mask = self.mask[cells.within(self.box.coarser(CELL_PX))]
        return Tissue(mask, cells.finer(CELL_PX).clipped(self.box), self.white)

    def touches(self, box: Box) -> bool:
        return bool(self.part(box).mask.any())

    def pixels(self, box: Box) -> NDArray[np.bool_]:
        """The mask at full size, for a box inside the slide."""
        part = self.part(box)
        return part.mask.repeat(CELL_PX, 0).repeat(CELL_PX, 1)[box.within(part.box)]

    def holds(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Whether each point is on tissue."""
        box = self.box
        inside = (x >= box.x0) & (x < box.x1) & (y >= box.y0) & (y < box.y1)
        rows, columns = (y[inside] - box.y0) // CELL_PX, (x[inside] - box.x0) // CELL_PX
        inside[inside.copy()] = self.mask[rows.astype(int), columns.astype(int)]
        return inside

    def blocks(self, side_px: int) -> list[Box]:
        """The squares of a slide-wide grid that hold tissue, row by row."""
        return [box for box in self.box.tiles(side_px) if self.touches(box)]


def find_tissue(survey: Survey) -> Tissue:
    """Tissue is what is dark, tinted or textured against this slide's glass, and no lone speck."""
    white = judge_glass(survey)
    hundredths = 100 * optical_density(np.arange(256)[:, None, None], white)
    red, green, blue = cv2.split(cv2.LUT(survey.mean, hundredths.clip(0).round().astype(np.uint8)))
    most, least = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    # The rim of an unscanned area has texture, but is no darker than glass.
    marked = (most > 100 * DARK) | (most - least > 100 * TINTED) | (survey.textured & (most > 0))
    mask = marked.astype(np.uint8)
    crowding = cv2.blur(mask * 255, (31, 31), borderType=cv2.BORDER_REFLECT)
    mask[crowding < 0.03 * 255] = 0
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc)
    return Tissue(closed.astype(bool), survey.box, white)
