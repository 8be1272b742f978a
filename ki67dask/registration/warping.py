"""Resample an image of one slide on the pixels of the other.

A box of the result is the same however the image is cut into boxes: places are found on one
slide-wide lattice, and rounded so that the arithmetic after that is exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.registration.placement import DirectedTransform
from ki67dask.registration.transform import Coordinates

_COARSEST_LATTICE_PX = 8
_SOURCE_PX = 2048  # about the most that is read along a side at once
_SUBPIXELS = 32


@dataclass(frozen=True)
class WarpSource:
    """An image to warp, which covers the whole of its slide."""

    read: Callable[[Box], NDArray[Any]]  # (y, x, channel), of a box inside `bounds`
    bounds: Box
    scale: tuple[float, float]  # a pixel's width and height, in its slide's pixels
    blank: NDArray[Any]  # one pixel's samples, for where there is nothing to show
    labels: bool = False  # Labels cannot be averaged, so the nearest pixel is taken.


def warp_box(image: WarpSource, directed: DirectedTransform, box: Box) -> NDArray[Any]:
    """(channel, y, x) samples for a box of the slide `directed.to`; blank off the section."""
    shrink = directed.stretches[1] / min(image.scale)
    side = 2 ** int(np.clip(math.log2(_SOURCE_PX / shrink), 3, 10))
    planes = np.empty((len(image.blank), *box.shape), image.blank.dtype)
    planes[:] = image.blank[:, None, None]
    for fragment, tile in product(directed.fragments[::-1], box.tiles(side)):
        reach = fragment.transform.fragments[0].bounds(directed.to).grown(2 * _COARSEST_LATTICE_PX)
        if reach.clipped(tile).empty:
            continue
        x, y, shown = _places(image, fragment, tile)
        if shown.any():
            samples = (
                _nearest(image, x, y, shown) if image.labels else _blend(image, x, y, shown, shrink)
            )
            np.copyto(planes[:, *tile.within(box)], samples, where=shown)
    return planes


def _places(
    image: WarpSource, directed: DirectedTransform, box: Box
) -> tuple[Any, Any, NDArray[np.bool_]]:
    """The x and y on `image` of each pixel's centre, and whether the pixel is shown."""
    transform = directed.transform
    step = transform.fragments[0].step_px / (1 if directed.to == "fixed" else directed.stretches[1])
    cell = 2 ** int(math.log2(np.clip(step / 4, 1, _COARSEST_LATTICE_PX)))
    cells = box.coarser(cell).grown(1)
    lattice: Coordinates = (np.moveaxis(np.mgrid[cells.slices][::-1], 0, -1) + 0.5) * cell
    fixed = directed.on_fixed(lattice, directed.to)
    inside = transform.covers(fixed)
    if not inside.any():
        return None, None, np.zeros(box.shape, bool)
    source = np.rint(1024 * directed.on(directed.start, fixed) / image.scale) / 1024
    fine = cells.finer(cell)
    x, y, covered = (
        cv2.resize(plane, fine.shape[::-1], interpolation=cv2.INTER_LINEAR)[box.within(fine)]
        for plane in (source[..., 0].copy(), source[..., 1].copy(), inside.astype(float))
    )
    on_image = (x >= 0) & (x < image.bounds.x1) & (y >= 0) & (y < image.bounds.y1)
    return x, y, on_image & (covered >= 0.5)


def _source_box(x: NDArray[Any], y: NDArray[Any], shown: NDArray[np.bool_]) -> Box:
    x, y = x[shown], y[shown]
    return Box(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1)


def _nearest(image: WarpSource, x: Any, y: Any, shown: NDArray[np.bool_]) -> NDArray[Any]:
    box = _source_box(x, y, shown)
    rows = (y.astype(np.intp) - box.y0).clip(0, box.height - 1)
    columns = (x.astype(np.intp) - box.x0).clip(0, box.width - 1)
    return np.asarray(image.read(box)[rows, columns]).transpose(2, 0, 1)


def _blend(
    image: WarpSource, x: Any, y: Any, shown: NDArray[np.bool_], shrink: float
) -> NDArray[Any]:
    # Detail finer than the new pixels would cause aliasing.
    sigma = 0.5 * math.sqrt(max(shrink**2 - 1, 0))
    radius = int(3 * sigma + 0.25)
    box = _source_box(x, y, shown).grown(radius + 2).clipped(image.bounds)
    # OpenCV puts a pixel's centre at a whole number.
    columns, rows = (
        (np.rint(_SUBPIXELS * places) / _SUBPIXELS - (0.5 + start)).astype(np.float32)
        for places, start in ((x, box.x0), (y, box.y0))
    )
    edge, planes = cv2.BORDER_REPLICATE, []
    for plane in cv2.split(image.read(box)):
        smooth = cv2.GaussianBlur(plane, (2 * radius + 1,) * 2, sigma, borderType=edge)
        planes.append(cv2.remap(smooth, columns, rows, cv2.INTER_LINEAR, borderMode=edge))
    return np.stack(planes)


def shrunk(pixels: NDArray[Any], factor: int) -> NDArray[Any]:
    """(channel, y, x) means of squares of (y, x, channel) pixels. A far edge is repeated."""
    box = Box.of_shape(pixels.shape).coarser(factor)
    more = np.subtract(box.finer(factor).shape, pixels.shape[:2])
    planes = (np.pad(plane, [(0, n) for n in more], "edge") for plane in pixels.transpose(2, 0, 1))
    return np.stack([cv2.resize(p, box.shape[::-1], interpolation=cv2.INTER_AREA) for p in planes])
