"""From UV-Net's heat maps to the centres of nuclei."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.nuclei.details import details_at

PEAK = np.dtype(
    [("x", np.float64), ("y", np.float64), ("positive", np.bool_), ("confidence", np.float32)]
)
EDGE_PX = 2
PEAK_RADIUS_PX = 6  # 3 µm: the centres of even small, moulded nuclei are further apart
DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * PEAK_RADIUS_PX + 1,) * 2)
# The side and deviation of a Gaussian, and of its equal at half size.
BLUR, HALF_BLUR = (11, 1.6), (5, 0.65)


def find_peaks(heat: NDArray[np.float32], *, threshold: float) -> NDArray[np.void]:
    """The nuclei in a (2, y, x) heat map, as `PEAK` records."""
    return peaks_of(*total_and_lead(heat), threshold=threshold)


def total_and_lead(heat: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The sum of both heat maps, and at half size, the positive one less the negative."""
    lead = cv2.resize(heat[1] - heat[0], None, None, 0.5, 0.5, cv2.INTER_AREA)
    return heat[0] + heat[1], np.asarray(lead, np.float32)


def peaks_of(
    total: NDArray[np.float32], lead: NDArray[np.float32], *, threshold: float
) -> NDArray[np.void]:
    """Peaks are sought in the sum, so a nucleus whose class is in doubt is found once."""
    smooth = np.asarray(cv2.GaussianBlur(total, (BLUR[0],) * 2, BLUR[1]), np.float32)
    local = (smooth >= threshold) & (smooth >= cv2.dilate(smooth, np.ones((3, 3))))
    rows, columns = np.divmod(np.flatnonzero(local), smooth.shape[1])
    padded = cv2.copyMakeBorder(smooth, *(PEAK_RADIUS_PX,) * 4, cv2.BORDER_CONSTANT)
    places, steps = rows * padded.shape[1] + columns, np.argwhere(DISC) @ [padded.shape[1], 1]
    highest = are_highest(padded.take(places[:, None] + steps))
    rows, columns = rows[highest], columns[highest]
    peaks = new_peaks(rows, columns, smooth[rows, columns])
    if len(peaks):
        lead = np.asarray(cv2.GaussianBlur(lead, (HALF_BLUR[0],) * 2, HALF_BLUR[1]), np.float32)
        peaks["positive"] = details_at(lead[None], peaks["x"], peaks["y"], step_px=2)[:, 0] > 0
    return peaks


def are_highest(discs: Any) -> Any:
    """For an array or tensor of (n, pixels of `DISC`). In a tie, the first is the peak."""
    middle = discs.shape[1] // 2
    own = discs[:, middle, None]
    return (discs[:, :middle] < own).all(1) & (discs[:, middle:] <= own).all(1)


def new_peaks(rows: NDArray[Any], columns: NDArray[Any], heights: NDArray[Any]) -> NDArray[np.void]:
    peaks = np.zeros(len(rows), PEAK)
    peaks["x"], peaks["y"], peaks["confidence"] = columns + 0.5, rows + 0.5, np.minimum(heights, 1)
    return peaks


def inside_edges(
    peaks: NDArray[np.void], bounds: Box, *, margin_px: float = EDGE_PX
) -> NDArray[np.bool_]:
    """A peak on an image's very edge is of a nucleus whose centre lies outside."""
    x, y = peaks["x"], peaks["y"]
    return np.asarray(np.minimum.reduce([x, y, bounds.x1 - x, bounds.y1 - y]) > margin_px)
