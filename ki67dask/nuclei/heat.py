"""From UV-Net's heat maps to the centres of nuclei."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box

PEAK = np.dtype(
    [("x", np.float64), ("y", np.float64), ("positive", np.bool_), ("confidence", np.float32)]
)
EDGE_PX = 2
PEAK_RADIUS_PX = 6  # 3 µm: the centres of even small, moulded nuclei are further apart
DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * PEAK_RADIUS_PX + 1,) * 2)
BLUR = (11, 1.6)  # the side and deviation of a Gaussian


def find_peaks(heat: NDArray[np.float32], *, threshold: float) -> NDArray[np.void]:
    """The nuclei in a (2, y, x) heat map, as `PEAK` records.

    Peaks are sought in the sum of the channels, so a nucleus whose class is in doubt is found
    once, and goes to the stronger channel.
    """
    negative, positive = (cv2.GaussianBlur(channel, (BLUR[0],) * 2, BLUR[1]) for channel in heat)
    total = negative + positive
    maxima = (total >= threshold) & (total >= cv2.dilate(total, DISC))
    # A centre that falls between pixels makes them tie; touching maxima are one peak.
    places = np.flatnonzero(maxima)
    peak = cv2.connectedComponents(maxima.view(np.uint8))[1].ravel()[places].astype(np.intp) - 1
    rows, columns = np.divmod(places, maxima.shape[1])
    sums = np.column_stack([np.bincount(peak, columns), np.bincount(peak, rows)])
    centres = sums / np.bincount(peak)[:, None]
    at = tuple(np.rint(centres[:, ::-1]).astype(int).T)
    peaks = np.zeros(len(centres), PEAK)
    peaks["x"], peaks["y"] = centres.T + 0.5
    peaks["positive"] = positive[at] > negative[at]
    peaks["confidence"] = np.minimum(total[at], 1)
    return peaks


def inside_edges(
    peaks: NDArray[np.void], bounds: Box, *, margin_px: float = EDGE_PX
) -> NDArray[np.bool_]:
    """A peak on an image's very edge is of a nucleus whose centre lies outside."""
    x, y = peaks["x"], peaks["y"]
    return np.asarray(np.minimum.reduce([x, y, bounds.x1 - x, bounds.y1 - y]) > margin_px)
