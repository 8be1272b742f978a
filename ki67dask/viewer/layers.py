"""Transparent tiles to lay over the slide: nuclei, stain classes and heat maps.

Classes differ in lightness or shape as well as in hue, and the hues are Okabe and Ito's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ki67dask.cell_types import CellType
from ki67dask.geometry import Box
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.raster import level_bounds
from ki67dask.viewer.deep_zoom import Tile
from ki67dask.viewer.nuclei import NOT_TUMOUR, OUTSIDE, Nuclei

Rgba = NDArray[np.uint8]
FINEST_ZOOM = -3  # Marks are drawn finer than the slide, to stay sharp when it is magnified.
FEWEST_IN_A_SQUARE = 20
NEGATIVE, POSITIVE, LEFT_OUT = (86, 180, 233), (255, 176, 0), (255, 255, 255)
IMMUNE, STROMAL = (204, 121, 167), (0, 158, 115)
NEGATIVE_STAIN, POSITIVE_STAIN = (0, 84, 150), (255, 176, 0)
_RAMP = np.arange(256, dtype=np.uint8)[None]
VIRIDIS = cv2.applyColorMap(_RAMP, cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
_EDGE = (20, 20, 20, 255)
_MARK_UM = 1.7  # a mark's radius: small enough to leave the nucleus's own colour in sight
_SHAPES_FROM_PX = 1.4
_SHIFT = 4  # OpenCV takes coordinates in sixteenths of a pixel


def png(rgba: Rgba) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA))[1].tobytes()


def nuclei_tile(nuclei: Nuclei, tile: Tile, bounds: Box, mpp: float, layer: str) -> Rgba:
    """One of the `NUCLEI_LAYERS`. At low zoom, each nucleus is one pixel."""
    width, height = tile.size(bounds)
    rgba, radius = np.zeros((height, width, 4), np.uint8), _MARK_UM / (mpp * tile.step)
    specks, radius = radius < _SHAPES_FROM_PX, min(max(radius, 2.4), 10)
    area, (colours, draw) = tile.area, NUCLEI_LAYERS[layer]
    # Once a pixel is wider than a cell, specks would hide all of the tissue.
    opacity = 255 if mpp * tile.step < 6 else 120
    paints = np.array([(*colour, opacity) for colour in colours], np.uint8).view(np.uint32)[:, 0]
    for run in nuclei.near(area.grown(math.ceil((2 * radius + 3) * tile.step))):
        kind, cell_type = nuclei.kind[run], nuclei.cell_type[run]
        wanted, second = kind < OUTSIDE, kind & 1
        if layer == "left-out":
            wanted = (kind >= OUTSIDE) & (kind < NOT_TUMOUR)
        elif layer == "types":
            wanted = (cell_type != CellType.TUMOUR) & (wanted | (kind >= NOT_TUMOUR))
            second = (cell_type == CellType.STROMAL).view(np.uint8)
        x = (nuclei.x[run][wanted] - area.x0) / tile.step
        y = (nuclei.y[run][wanted] - area.y0) / tile.step
        reach = 0 if specks else 2 * radius + 3
        seen = (x >= -reach) & (x < width + reach) & (y >= -reach) & (y < height + reach)
        x, y, second = x[seen], y[seen], second[wanted][seen]
        if specks:
            # Where nuclei share a pixel, neither class is preferred: the mix shows the index.
            rgba.view(np.uint32)[y.astype(int), x.astype(int), 0] = paints[second]
        else:
            centres = np.rint((np.column_stack([x, y]) - 0.5) * 2**_SHIFT).astype(np.int32)
            draw(rgba, centres, second == 1, radius)
    # OpenCV's smooth edges are premultiplied, and PNG's are not.
    return rgba if specks else np.asarray(cv2.cvtColor(rgba, cv2.COLOR_mRGBA2RGBA), np.uint8)


def _draw_counted(rgba: Rgba, centres: NDArray[Any], positive: NDArray[Any], radius: float) -> None:
    """Diamonds are positive, and discs negative."""
    for centre in centres[~positive].tolist():
        for reach, colour in _rings(radius, NEGATIVE):
            cv2.circle(rgba, centre, reach, colour, cv2.FILLED, cv2.LINE_AA, _SHIFT)
    _draw_shapes(
        rgba, centres[positive], radius, POSITIVE, [(0, -1.4), (1.4, 0), (0, 1.4), (-1.4, 0)]
    )


def _draw_types(rgba: Rgba, centres: NDArray[Any], stromal: NDArray[Any], radius: float) -> None:
    """Triangles are immune cells, and bars stromal ones."""
    _draw_shapes(rgba, centres[~stromal], radius, IMMUNE, [(0, -1.1), (1, 0.7), (-1, 0.7)])
    bar = [(-1.1, -0.55), (1.1, -0.55), (1.1, 0.55), (-1.1, 0.55)]
    _draw_shapes(rgba, centres[stromal], radius, STROMAL, bar)


def _draw_crosses(rgba: Rgba, centres: NDArray[Any], _: NDArray[Any], radius: float) -> None:
    size = round(radius * 2**_SHIFT)
    strokes = centres[:, None, None] + size * np.array([[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]])
    lines, thickness = list(strokes.reshape(-1, 2, 2).astype(np.int32)), 1 + (radius > 6)
    cv2.polylines(rgba, lines, False, _EDGE, thickness + 1 + (radius > 6), cv2.LINE_AA, _SHIFT)
    cv2.polylines(rgba, lines, False, (*LEFT_OUT, 255), thickness, cv2.LINE_AA, _SHIFT)


def _draw_shapes(
    rgba: Rgba, centres: NDArray[Any], radius: float, rgb: tuple[int, ...], corners: ArrayLike
) -> None:
    rings = [
        (np.rint(reach * np.array(corners)).astype(np.int32), own)
        for reach, own in _rings(radius, rgb)
    ]
    for centre in centres:
        for offsets, colour in rings:
            cv2.fillConvexPoly(rgba, centre + offsets, colour, cv2.LINE_AA, _SHIFT)


def _rings(radius: float, rgb: tuple[int, ...]) -> list[tuple[int, tuple[int, ...]]]:
    """The size and colour of a mark's dark edge, and then of its middle."""
    size, edge = round(radius * 2**_SHIFT), round(max(0.6, radius / 5) * 2**_SHIFT)
    return [(size, _EDGE), (size - edge, (*rgb, 255))]


NUCLEI_LAYERS = {
    "nuclei": ((NEGATIVE, POSITIVE), _draw_counted),
    "types": ((IMMUNE, STROMAL), _draw_types),
    "left-out": (((96, 96, 96),) * 2, _draw_crosses),
}


def _cells_under(tile: Tile, bounds: Box, cell: tuple[float, float]) -> list[NDArray[np.intp]]:
    """For each column and each row of a tile, its place on a grid of (width, height) `cell`."""
    corner = tile.area.x0, tile.area.y0
    return [
        ((start + (np.arange(count) + 0.5) * tile.step) / side).astype(np.intp)
        for start, count, side in zip(corner, tile.size(bounds), cell, strict=True)
    ]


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
    def of_nuclei(cls, nuclei: Nuclei, bounds: Box, square: tuple[float, float]) -> HeatMap:
        rows, columns = int(bounds.height / square[1]) + 1, int(bounds.width / square[0]) + 1
        counts = np.zeros((rows, columns, 2), np.int32)
        for run in nuclei.near(bounds):
            counted = nuclei.kind[run] < OUTSIDE
            row = (nuclei.y[run][counted] / square[1]).astype(int).clip(0, rows - 1)
            column = (nuclei.x[run][counted] / square[0]).astype(int).clip(0, columns - 1)
            places = (row * columns + column) * 2 + nuclei.kind[run][counted]
            np.add.at(counts.reshape(-1), places, np.int32(1))
        total = counts.sum(axis=2)
        percent = np.where(total, 100 * counts[..., 1] / np.maximum(total, 1), np.nan)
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
