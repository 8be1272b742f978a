"""Uneven light across a photograph: a smooth loss of brightness that is alike in every channel."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.polynomial.legendre import leggrid2d, legvander2d
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.glass import estimate_glass
from ki67dask.slides.survey import Survey

LARGEST_PX = 8192  # A larger image is from a scanner, which corrects the shading of each tile.
LEAST_LOSS = 0.08  # in the log of the brightness; less changes no figure
_MOST_TINT = 0.35  # how much more one channel may lose than another, as a share of the loss
_DEGREE, _BLOCKS, _FEWEST_BLOCKS = 4, 20, 7


@dataclass(frozen=True)
class Shading:
    bounds: Box
    terms: NDArray[np.float64]  # of a Legendre series in y and x, for the log of the light lost
    most: float

    def corrected(self, rgb: NDArray[np.uint8], box: Box) -> NDArray[np.uint8]:
        """The pixels of `box`, as if all were lit like the brightest part."""
        y = 2 * (np.arange(box.y0, box.y1) + 0.5) / self.bounds.height - 1
        x = 2 * (np.arange(box.x0, box.x1) + 0.5) / self.bounds.width - 1
        gain = np.exp(leggrid2d(y, x, self.terms).clip(0, self.most)).astype(np.float32)
        return np.asarray(cv2.convertScaleAbs(rgb * gain[..., None]), np.uint8)


def find_shading(survey: Survey, *, field_px: float = math.inf) -> Shading | None:
    """Fit a surface to the brightest gaps. Dense tissue dims them too, but not every channel.

    `field_px` is the width of an eyepiece's field, which may fill little of the picture.
    """
    across = min(max(survey.textured.shape), field_px / CELL_PX)
    side = max(3, round(across / _BLOCKS))
    rows, columns = (size // side for size in survey.textured.shape)
    if max(survey.grid.box.shape) > LARGEST_PX or min(rows, columns) < _FEWEST_BLOCKS:
        return None

    def blocks(cells: NDArray[np.generic]) -> NDArray[np.generic]:
        squares = cells[: rows * side, : columns * side].reshape(rows, side, columns, side, -1)
        return squares.swapaxes(1, 2).reshape(rows * columns, side**2, -1)

    # Pure white is padding, and what is far brighter than the glass is a scale bar or a label.
    glass = np.asarray(estimate_glass(survey))
    foreign = (survey.darkest.min(axis=2) >= 254) | (survey.mean > 1.06 * glass).any(axis=2)
    usable = ~blocks(foreign | (survey.whitened > 0)).any(axis=(1, 2))
    if usable.sum() < 0.5 * min(rows * columns, (across / side) ** 2):
        return None
    y, x = (np.indices((rows, columns)).reshape(2, -1)[:, usable] + 0.5) * side * CELL_PX
    basis = legvander2d(
        2 * y / survey.grid.box.height - 1, 2 * x / survey.grid.box.width - 1, [_DEGREE] * 2
    )
    low = np.add.outer(*[np.arange(_DEGREE + 1)] * 2).ravel() <= _DEGREE
    # Glass shows in a block's brightest gap. Solid tissue has none, so its median gap is used.
    for gaps in np.quantile(blocks(survey.clearest)[usable].astype(float), [1, 0.5], axis=1):
        lost = np.log(glass / gaps.clip(1))
        if fit := _fit(basis * low, lost):
            return Shading(survey.grid.box, fit[0].reshape(_DEGREE + 1, -1), 1.3 * fit[1])
    return None


def _fit(
    basis: NDArray[np.float64], lost: NDArray[np.float64]
) -> tuple[NDArray[np.float64], float] | None:
    """The terms and the range of a surface through (n, 3) losses, if it is shading."""
    least, weights = lost.min(axis=1), np.ones(len(lost))
    for _ in range(6):  # Stain only darkens, so blocks that lose more count for less.
        terms = np.linalg.lstsq(basis * weights[:, None], least * weights, rcond=None)[0]
        surface = basis @ terms
        weights = np.where(least > surface, 0.5, 1)
    span = float(np.ptp(surface))
    if span < LEAST_LOSS or np.quantile(abs(least - surface), 0.8) > 0.01 + 0.08 * span:
        return None
    if np.polyfit(surface, np.ptp(lost, axis=1), 1)[0] > _MOST_TINT:
        return None
    terms[0] -= surface.min()
    return terms, span
