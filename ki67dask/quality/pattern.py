"""Whether DAB has the shape of nuclei: not threads, not sheets, and not rings round blue nuclei.

This stands in where no typed network runs: for the pixel ratio alone, coarse pixels and plain
models. A sheet is accepted if it is full of positive nuclei, so with no count it is refused.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import ceil_div
from ki67dask.optics import Rgb, optical_density, unmix
from ki67dask.quality.areas import FIELD_PX, Mask, summed

# Optical densities. DAB is measured above FLOOR, and is faint below FLOOR + DEFINITE.
FLOOR, DEFINITE = 0.1, 0.11
LEAST_AMOUNT = 0.006  # the mean over an area, below which there is too little to judge
FINEST_MPP = 1.0
DETAILED_MPP, COARSEST_MPP = 2.3, 4.5  # beyond the first, only sheets can be told from nuclei
AMOUNT, THICK, THICKER, STAINED, PEAKS, HOLES, RIDGES = MEASURES = range(7)
WINDOW = 5  # fields
_UNMIX = np.array([*unmix(np.eye(3)), np.zeros(3)], np.float32)


@dataclass(frozen=True)
class StrayDab:
    """Fields whose DAB is mostly outside nuclei."""

    outlining: Mask  # in threads, or round blue nuclei
    sheets: Mask  # crowded, dark nuclei look the same
    faint: Mask  # of either kind


def measure_pattern(rgb: NDArray[np.uint8], white: Rgb, *, mpp: float) -> NDArray[np.float32]:
    """The mean of each of the `MEASURES` in each field, as (7, y, x)."""
    side = FIELD_PX
    found = np.zeros((len(MEASURES), *(ceil_div(size, side) for size in rgb.shape[:2])), np.float32)
    if mpp > COARSEST_MPP:
        return found
    rows, columns = found.shape[1:]
    short = (0, rows * side - rgb.shape[0], 0, columns * side - rgb.shape[1])
    rgb = np.asarray(cv2.copyMakeBorder(rgb, *short, cv2.BORDER_REFLECT), np.uint8)
    if mpp < FINEST_MPP:
        side = round(side * mpp / FINEST_MPP)
        small = cv2.resize(rgb, (columns * side, rows * side), interpolation=cv2.INTER_AREA)
        rgb, mpp = np.asarray(small, np.uint8), FINEST_MPP
    # Near black, a channel gives no reliable hue.
    table = optical_density(np.arange(256).clip(12)[:, None, None], white).astype(np.float32)
    blue, brown, _ = cv2.split(cv2.transform(cv2.LUT(rgb, table), _UNMIX))
    dab = _positive_part(brown - 0.25 * _positive_part(blue))
    amount = cv2.convertScaleAbs(_positive_part(dab - FLOOR), alpha=200)
    if not cv2.countNonZero(amount):
        return found

    def smoothed(plane: NDArray[Any], um: float) -> NDArray[Any]:
        sigma = max(um / mpp, 0.7)
        return cv2.GaussianBlur(plane, (2 * round(2.5 * sigma) + 1,) * 2, sigma)

    def wider_than(um: float) -> NDArray[Any]:
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(3, int(um / mpp) | 1),) * 2)
        return cv2.morphologyEx(amount, cv2.MORPH_OPEN, disc)

    # By the Hessian's eigenvalues: a peak curves down every way, a hole up, and a ridge one way.
    soft = smoothed(dab, 2)
    xx, yy, xy = (cv2.Sobel(soft, -1, *order, scale=0.5) for order in ((2, 0), (0, 2), (1, 1)))
    mean, spread = xx + yy, cv2.magnitude(xx - yy, xy + xy)
    size = np.abs(mean)
    roundness = _positive_part(size - spread) ** 2
    counterstain = smoothed(blue - 0.5 * brown, 1.5)
    around = cv2.blur(counterstain, (int(17 / mpp) | 1,) * 2)
    stained = soft > 1.2 * FLOOR
    beside = cv2.dilate(stained.view(np.uint8), np.ones((int(9 / mpp) | 1,) * 2, np.uint8)) > 0
    hole = (mean > 0) & beside & (counterstain > 0.1) & (counterstain > around + 0.02)
    crest = (mean < 0) & stained
    planes = amount, wider_than(3.5), wider_than(5.5), (amount > 0) * np.uint8(200)
    curves = roundness * crest, roundness * hole, (size + spread) ** 2 * crest
    for means, plane in zip(found, planes + curves, strict=True):
        sums = cv2.integral(plane)[::side, ::side]
        means[:] = np.diff(np.diff(sums, axis=0), axis=1) / side**2
    found[:PEAKS] /= 200
    return found


def _positive_part(plane: NDArray[Any]) -> NDArray[Any]:
    return cv2.threshold(plane, 0, 0, cv2.THRESH_TOZERO)[1]


def find_stray_dab(pattern: NDArray[np.float32], *, mpp: float) -> StrayDab:
    amount, thick, thicker, stained, peaks, holes, ridges = (summed(p, WINDOW) for p in pattern)
    fields = summed(np.ones_like(amount), WINDOW)
    enough = (amount > LEAST_AMOUNT * fields) & (pattern[AMOUNT] > LEAST_AMOUNT / 2)
    faint = amount < DEFINITE * stained
    # In coarse pixels, a small nucleus is itself barely wider than a thread.
    threads = thick < (0.52 if mpp <= 1.1 else 0.2) * amount
    membranes = (thicker < 0.33 * amount) & (holes > 0.2 * peaks)
    outlining = enough & (threads | membranes | (holes > 0.6 * peaks)) & (mpp <= DETAILED_MPP)
    sheets = enough & (peaks < np.where(faint, 0.13, 0.08) * ridges) & ~outlining
    return StrayDab(outlining & ~faint, sheets & ~faint, (outlining | sheets) & faint)
