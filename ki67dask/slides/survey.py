"""Statistics of a slide at 1/16 scale, from one pass over its pixels."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.optics import Rgb
from ki67dask.slides.cells import CELL_PX, CellGrid
from ki67dask.slides.unscanned import BLACK

_GRAIN_PX = 4  # averaging over this takes out sensor noise, and keeps nuclei

TEXTURED = 0.035  # a range of optical density that noise on bare glass stays below
GRAINY = 0.015  # one that pale tissue reaches, and a few cells of glass


class Whitened(IntEnum):
    """What most of a cell was, before it was turned to white."""

    KEPT = 0
    DARK = 1
    PURE_BLACK = 2


class Survey:
    """Statistics of each cell of a box. Sums are integers, so their order does not matter."""

    def __init__(self, grid: CellGrid) -> None:
        self.grid, shape = grid, grid.shape
        self.mean = np.full((*shape, 3), 255, np.uint8)
        self.textured, self.grainy = np.zeros((2, *shape), bool)
        self.brightest = np.full(shape, 255, np.uint8)  # the grey level of its brightest grain
        # The maximum and the minimum of each channel.
        self.clearest, self.darkest = self.mean.copy(), self.mean.copy()
        self.whitened = np.zeros(shape, np.uint8)  # a `Whitened`
        # For each grey level: how many grains have it, and their summed red, green and blue.
        self.greys = np.zeros((4, 256), np.int64)
        self.dim = self.lit = self.coloured = 0  # counts of grains

    def on_grid(self, grid: CellGrid, glass: Rgb, parts: list[Survey]) -> Survey:
        """These totals, with the cells of `parts`, and even `glass` between them."""
        survey = Survey(grid)
        survey.mean[:] = survey.clearest[:] = survey.darkest[:] = np.rint(glass)
        survey.brightest[:] = round(np.mean(glass))
        for part in parts:
            survey._place(part)
        survey.greys, survey.dim, survey.lit = self.greys, self.dim, self.lit
        survey.coloured = self.coloured
        return survey

    def _place(self, other: Survey) -> None:
        at = self.grid.within(other.grid.box).slices
        self.mean[at], self.textured[at], self.grainy[at] = other.mean, other.textured, other.grainy
        self.brightest[at], self.clearest[at] = other.brightest, other.clearest
        self.darkest[at], self.whitened[at] = other.darkest, other.whitened

    def add(self, other: Survey) -> None:
        """A survey with no cells takes only the totals."""
        if self.mean.size:
            self._place(other)
        self.greys += other.greys
        self.dim += other.dim
        self.lit += other.lit
        self.coloured += other.coloured

    @property
    def bare(self) -> bool:
        """Whether this is plainly glass, whatever the slide's white turns out to be."""
        low, high = int(self.mean.min()), int(self.mean.max())
        smooth = not self.textured.any() and self.grainy.mean() < 0.25
        return smooth and low > 180 and low > 0.9 * high


def survey_chunk(rgb: NDArray[np.uint8], box: Box) -> Survey:
    survey = Survey(CellGrid.of(box))
    rows, columns = survey.textured.shape
    padding = (0, rows * CELL_PX - box.height, 0, columns * CELL_PX - box.width)
    padded = cv2.copyMakeBorder(rgb, *padding, cv2.BORDER_REFLECT) if any(padding) else rgb
    step = CELL_PX // _GRAIN_PX
    grains = cv2.resize(padded, (columns * step, rows * step), interpolation=cv2.INTER_AREA)
    survey.mean[:] = cv2.resize(grains, (columns, rows), interpolation=cv2.INTER_AREA)

    red, green, blue = cv2.split(grains)
    least, most = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    grey = cv2.cvtColor(grains, cv2.COLOR_RGB2GRAY)
    # Pure white is what unscanned areas become: it and its rim say nothing of the glass's colour.
    scanned = cv2.dilate(least, np.ones((3, 3), np.uint8)) < 254
    square = np.ones((step, step), np.uint8)
    darkest = cv2.erode(grey, square, anchor=(0, 0))[::step, ::step]
    survey.brightest[:] = cv2.dilate(grey, square, anchor=(0, 0))[::step, ::step]
    survey.clearest[:] = cv2.dilate(grains, square, anchor=(0, 0))[::step, ::step]
    survey.darkest[:] = cv2.erode(grains, square, anchor=(0, 0))[::step, ::step]
    survey.textured[:] = survey.brightest > darkest * 10**TEXTURED
    survey.grainy[:] = survey.brightest > darkest * 10**GRAINY
    levels = np.where(scanned, grey, np.intp(256)).ravel()
    for row, weights in enumerate((None, red.ravel(), green.ravel(), blue.ravel())):
        survey.greys[row] = np.bincount(levels, weights, 257)[:256]
    survey.dim = int(np.count_nonzero((grey < 60) & (most > BLACK)))
    survey.lit = int(np.count_nonzero((grey > 120) & scanned))
    survey.coloured = int(np.count_nonzero(most - least > 4))
    return survey


def survey_whitened(rgb: NDArray[np.uint8], black: NDArray[np.bool_], box: Box) -> Survey:
    """Turn `black` to white in `rgb`, and survey what is left."""
    as_scanned = survey_chunk(rgb, box)
    rgb[black] = 255
    survey = survey_chunk(rgb, box)
    # The lighting is judged as scanned, since a dark field's background is black.
    survey.dim, survey.lit = as_scanned.dim, as_scanned.lit
    kind = np.where(as_scanned.mean.max(axis=2) <= BLACK, Whitened.PURE_BLACK, Whitened.DARK)
    lead = cell_means(np.where(black, np.float32(1), np.float32(-1)))
    survey.whitened[:] = kind * (lead > 0)
    return survey


def cell_means(image: NDArray[Any], side_px: int = CELL_PX) -> NDArray[Any]:
    """The mean of each square of a (y, x) image, which is 0 past its far edges."""
    height, width = image.shape
    padded = cv2.copyMakeBorder(image, 0, -height % side_px, 0, -width % side_px, 0)
    return cv2.resize(padded, None, None, 1 / side_px, 1 / side_px, cv2.INTER_AREA)
