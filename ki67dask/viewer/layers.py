"""Transparent tiles to lay over the slide: nuclei, stain classes and heat maps.

The hues are Okabe and Ito's. Close up, the page draws the nuclei itself, in the same colours.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.quality.count_grid import CountGrid
from ki67dask.report.pictures import VIRIDIS
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import level_bounds
from ki67dask.viewer.deep_zoom import Tile
from ki67dask.viewer.nuclei import POSITIVE, ShownNuclei

Rgba = NDArray[np.uint8]
FEWEST_IN_A_SQUARE = 20
# By mark: negative, positive, immune, stromal, normal epithelium, and left out.
SPECKS = (86, 180, 233), (255, 176, 0), (204, 121, 167), (0, 158, 115), (0, 96, 112), (96, 96, 96)
NEGATIVE_STAIN, POSITIVE_STAIN = (0, 84, 150), (255, 176, 0)


def png(rgba: Rgba) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA))[1].tobytes()


def specks_tile(
    x: NDArray[Any], y: NDArray[Any], marks: NDArray[Any], tile: Tile, bounds: Box, mpp: float
) -> Rgba:
    """Where nuclei share a pixel, no class is preferred: the mix shows the index."""
    (width, height), pixel_um = tile.size(bounds), mpp * tile.step
    # Once a pixel is wider than a cell, specks would hide all of the tissue.
    opacity = 255 if pixel_um < 6 else 120
    paints = np.array([(*colour, opacity) for colour in SPECKS], np.uint8).view(np.uint32)[marks, 0]
    rgba = np.zeros((height, width, 4), np.uint8)
    for shift in np.ndindex(2, 2) if pixel_um < 2.5 else [(0.5, 0.5)]:
        column = np.floor((x - tile.area.x0) / tile.step + shift[0] - 0.5).astype(int)
        row = np.floor((y - tile.area.y0) / tile.step + shift[1] - 0.5).astype(int)
        seen = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        rgba.view(np.uint32)[row[seen], column[seen], 0] = paints[seen]
    return rgba


def _cells_under(tile: Tile, bounds: Box, cell: tuple[float, float]) -> list[NDArray[np.intp]]:
    """For each column and each row of a tile, its place on a grid of (width, height) `cell`."""
    axes = zip(tile.centres(bounds), cell, strict=True)
    return [(centres / side).astype(np.intp) for centres, side in axes]


def classes_tile(classes: Pyramid, tile: Tile, bounds: Box) -> Rgba:
    levels = level_bounds(classes.bounds)
    level = min(max(round(math.log2(tile.step / max(classes.scale))), 0), len(levels) - 1)
    x, y = _cells_under(tile, bounds, (classes.scale[0] * 2**level, classes.scale[1] * 2**level))
    part = classes.read(Box(int(x[0]), int(y[0]), int(x[-1]) + 1, int(y[-1]) + 1), level)[..., 0]
    clear = (0, 0, 0, 0)
    colours = np.array([clear, clear, (*NEGATIVE_STAIN, 255), (*POSITIVE_STAIN, 255)], np.uint8)
    return np.asarray(colours.take(part[y - y[0]][:, x - x[0]], axis=0))


@dataclass(frozen=True)
class HeatMap:
    percent: NDArray[np.floating]  # (rows, columns); NaN where there is nothing to show
    reliable: NDArray[np.bool_]  # the squares with enough nuclei or stain for a reliable figure
    square: tuple[float, float]  # in the source's pixels

    @classmethod
    def of_nuclei(cls, nuclei: ShownNuclei, bounds: Box, square: tuple[float, float]) -> HeatMap:
        rows, columns = int(bounds.height / square[1]) + 1, int(bounds.width / square[0]) + 1
        grid, counted = CountGrid(np.zeros((2, rows, columns)), square), nuclei.marks <= POSITIVE
        grid.add(*(nuclei.table[name][counted] for name in ("x", "y", "positive")))
        total = grid.counts.sum(axis=0)
        percent = np.where(total, 100 * grid.counts[1] / np.maximum(total, 1), np.nan)
        return cls(percent, total >= FEWEST_IN_A_SQUARE, square)

    @classmethod
    def of_patches(cls, patches: pd.DataFrame, bounds: Box) -> HeatMap:
        """From the rows of patches.csv for one size."""
        square = float(patches.width.iloc[0]), float(patches.height.iloc[0])
        shape = int(bounds.height / square[1]) + 2, int(bounds.width / square[0]) + 2
        at = tuple(np.rint([patches.y / square[1], patches.x / square[0]]).astype(int))
        percent, reliable = np.full(shape, np.nan), np.zeros(shape, bool)
        percent[at], reliable[at] = patches.pixel_percent, patches.enough_cover
        return cls(percent, reliable & ~np.isnan(percent), square)

    @property
    def top(self) -> float:
        """The top of the colour scale. As in the report, only reliable squares set it."""
        judged = self.percent[self.reliable if self.reliable.any() else ~np.isnan(self.percent)]
        return float(5 * np.ceil(judged.max(initial=5) / 5))

    def tile(self, tile: Tile, bounds: Box) -> Rgba:
        """With each square's figure written on it, where there is room."""
        x, y = _cells_under(tile, bounds, self.square)
        x, y = x.clip(0, self.reliable.shape[1] - 1), y.clip(0, self.reliable.shape[0] - 1)
        (columns, x), (rows, y) = (np.unique(axis, return_inverse=True) for axis in (x, y))
        percent, reliable = (grid[np.ix_(rows, columns)] for grid in (self.percent, self.reliable))
        shade = np.clip(np.nan_to_num(percent) / self.top * 255, 0, 255).astype(np.uint8)
        opacity = np.where(reliable, 255, 70) * ~np.isnan(percent)
        rgb = np.ascontiguousarray(VIRIDIS[shade][y][:, x])
        if min(self.square) / tile.step >= 80:
            for row, column in np.argwhere(reliable):
                middle = (np.array([columns[column], rows[row]]) + 0.5) * self.square
                place = (middle - (tile.area.x0, tile.area.y0)) / tile.step
                _write(rgb, f"{percent[row, column]:.0f}%", place)
        return np.dstack([rgb, opacity.astype(np.uint8)[y][:, x]])


def _write(rgb: NDArray[np.uint8], text: str, middle: NDArray[Any]) -> None:
    font = cv2.FONT_HERSHEY_DUPLEX, 0.62
    (width, height), _ = cv2.getTextSize(text, *font, 1)
    x, y = round(middle[0] - width / 2), round(middle[1] + height / 2)
    cv2.rectangle(rgb, (x - 4, y - height - 2), (x + width + 3, y + 4), (255,) * 3, cv2.FILLED)
    cv2.putText(rgb, text, (x, y), *font, (0,) * 3, 1, cv2.LINE_AA)
