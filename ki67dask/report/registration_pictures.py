"""Pictures by which to judge a registration. Each pair of images lies on the same pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box, ceil_div
from ki67dask.registration.transform import Coordinates, Transform

Picture = NDArray[np.uint8]
_SQUARES = 8
_GRID_LINES = 24


def overlay(fixed: Picture, warped: Picture) -> Picture:
    """Fixed in orange and warped in blue, which colour-blind readers tell apart; both, in grey."""
    orange, blue = _darkness(fixed), _darkness(warped)
    return np.asarray(255 * (1 - np.dstack([blue, (orange + blue) / 2, orange])), np.uint8)


def _darkness(rgb: Picture) -> NDArray[Any]:
    """From 0 on glass to 1, so that a pale stain weighs as much as a strong one."""
    grey = np.asarray(cv2.transform(rgb, np.full((1, 3), 1 / 3)), np.uint8)
    sample = grey[::3, ::3]
    scanned = sample[sample < 255]  # Pure white is where the warp had nothing to show.
    dark = np.maximum((np.percentile(scanned, 97) if scanned.size else 255) - np.arange(256), 0)
    stained = dark[sample][dark[sample] > 8]
    usual = np.median(stained) if stained.size else 255
    return np.asarray(cv2.LUT(grey, (1 - 0.55 ** (dark / usual)).astype(np.float32)))


def checkerboard(fixed: Picture, warped: Picture) -> Picture:
    side = max(1, ceil_div(max(fixed.shape[:2]), _SQUARES))
    rows, columns = np.ogrid[: fixed.shape[0], : fixed.shape[1]]
    return np.where(((rows // side + columns // side) % 2 == 0)[..., None], fixed, warped)


def centres(box: Box, shape: tuple[int, ...]) -> Coordinates:
    """Where on the slide the pixels of a picture of `box` lie."""
    x = box.x0 + (np.arange(shape[1]) + 0.5) * box.width / shape[1]
    y = box.y0 + (np.arange(shape[0]) + 0.5) * box.height / shape[0]
    return np.stack(np.meshgrid(x, y), axis=-1)


def bent_grid(transform: Transform, box: Box) -> list[Coordinates]:
    """The lines of a square grid over each fragment in `box`, as its deformation leaves them."""
    step = max(box.shape) / _GRID_LINES
    x, y = (np.arange(a, b + step / 8, step / 4) for a, b in ((box.x0, box.x1), (box.y0, box.y1)))
    points = np.stack(np.meshgrid(x, y), axis=-1)
    grid = np.dstack([points + transform.shifts_at(points), transform.fragment_at(points)])
    lines = [*grid[::4], *grid[:, ::4].swapaxes(0, 1)]
    runs = (
        run for line in lines for run in np.split(line, np.flatnonzero(np.diff(line[:, 2])) + 1)
    )
    return [run[:, :2] for run in runs if run[0, 2] >= 0]


def tinted(rgb: Picture, values: NDArray[Any], shown: NDArray[np.bool_], colours: int) -> Picture:
    """The picture in pale grey, under an OpenCV colour map of `values`, from 0 to 1."""
    size = rgb.shape[1::-1]
    levels = cv2.resize(np.rint(255 * values.clip(0, 1)).astype(np.uint8), size)
    inside = cv2.resize(255 * shown.astype(np.uint8), size)[..., None] > 127
    shade = 1 - 0.18 * _darkness(rgb)[..., None]
    colour = cv2.applyColorMap(levels, colours)[..., ::-1]
    return np.asarray(np.where(inside, colour, 255) * shade, np.uint8)


def legend(colours: int) -> str:
    """The stops of a CSS gradient."""
    levels = np.linspace(0, 255, 9).astype(np.uint8)[:, None]
    stops = cv2.applyColorMap(levels, colours)[:, 0, ::-1]
    return ", ".join(f"#{bytes(stop).hex()}" for stop in stops)
