"""From UV-Net's heat maps to the centres of nuclei."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box

PEAK = np.dtype(
    [("x", np.float64), ("y", np.float64), ("positive", np.bool_), ("confidence", np.float32)]
)
EDGE_PX = 2
PEAK_RADIUS_PX = 6  # 3 µm: the centres of even small, moulded nuclei are further apart
# Peaks are sought at half size, and these are in its pixels.
DISC = np.hypot(*np.mgrid[-3:4, -3:4]) <= PEAK_RADIUS_PX / 2
BLUR = (5, 0.76)  # the side and deviation of a Gaussian
AROUND = np.array([(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)])  # rows and columns, for `place_peaks`


def find_peaks(heat: NDArray[np.float32], *, threshold: float) -> NDArray[np.void]:
    """The nuclei in a (2, y, x) heat map, as `PEAK` records."""
    return peaks_at_half_size(halved(heat), threshold=threshold)


def halved(heat: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.stack([cv2.resize(plane, None, None, 0.5, 0.5, cv2.INTER_AREA) for plane in heat])


def peaks_at_half_size(heat: NDArray[np.float32], *, threshold: float) -> NDArray[np.void]:
    """Peaks are sought in the sum of the channels, so a nucleus in doubt is found once."""
    negative, positive = (cv2.GaussianBlur(channel, (BLUR[0],) * 2, BLUR[1]) for channel in heat)
    total, reach = negative + positive, len(DISC) // 2
    local = (total >= least_height(threshold)) & (total >= cv2.dilate(total, np.ones((3, 3))))
    rows, columns = np.divmod(np.flatnonzero(local), total.shape[1])
    padded = np.pad(total, reach, constant_values=-np.inf)
    places, steps = rows * padded.shape[1] + columns, np.argwhere(DISC) @ [padded.shape[1], 1]
    highest = are_highest(padded.take(places[:, None] + steps))
    rows, columns = rows[highest], columns[highest]
    around = padded.take(places[highest, None] + (AROUND + reach) @ [padded.shape[1], 1])
    brown = positive[rows, columns] > negative[rows, columns]
    return place_peaks(rows, columns, around, brown, threshold=threshold)


def least_height(threshold: float) -> float:
    """A peak between pixels is higher than any of them."""
    return 0.8 * threshold


def are_highest(discs: Any) -> Any:
    """For an array or tensor of (n, pixels of `DISC`). In a tie, the first is the peak."""
    middle = discs.shape[1] // 2
    own = discs[:, middle, None]
    return (discs[:, :middle] < own).all(1) & (discs[:, middle:] <= own).all(1)


def place_peaks(
    rows: NDArray[Any],
    columns: NDArray[Any],
    around: NDArray[np.float32],
    positive: NDArray[np.bool_],
    *,
    threshold: float,
) -> NDArray[np.void]:
    """At full size, by a parabola through the heights `AROUND` each; -inf is off the image."""
    peaks, middle = np.zeros(len(rows), PEAK), around[:, :1]
    sides = around[:, 1:].reshape(-1, 2, 2)
    before, after = np.where(np.isfinite(sides).all(2, keepdims=True), sides, 0).transpose(2, 0, 1)
    shift = (after - before) / 2 / np.maximum(2 * middle - before - after, 1e-9)
    height = middle[:, 0] + (shift * (after - before)).sum(axis=1) / 4
    peaks["x"], peaks["y"] = 2 * (np.array([columns, rows]) + shift.T) + 1
    peaks["positive"], peaks["confidence"] = positive, np.minimum(height, 1)
    return peaks.compress(height >= threshold)


def inside_edges(
    peaks: NDArray[np.void], bounds: Box, *, margin_px: float = EDGE_PX
) -> NDArray[np.bool_]:
    """A peak on an image's very edge is of a nucleus whose centre lies outside."""
    x, y = peaks["x"], peaks["y"]
    return np.asarray(np.minimum.reduce([x, y, bounds.x1 - x, bounds.y1 - y]) > margin_px)
