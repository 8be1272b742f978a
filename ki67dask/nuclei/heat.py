"""From nuclei's centres to the heat maps that UV-Net learns, and from its heat maps back."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box

PEAK = np.dtype(
    [("x", np.float64), ("y", np.float64), ("positive", np.bool_), ("confidence", np.float32)]
)
EDGE_PX = 2
PEAK_RADIUS_PX = 6  # 3 µm: the centres of even small, moulded nuclei are further apart


def target_heat(
    shape: tuple[int, int],
    centres: NDArray[np.floating],
    positive: NDArray[np.bool_],
    sigma_px: NDArray[np.floating],
) -> NDArray[np.float32]:
    """A Gaussian of height 1 on each (x, y) centre, as a (2, y, x) array: negative, positive."""
    heat = np.zeros((2, *shape), np.float32)
    for (x, y), channel, sigma in zip(centres, positive.astype(int), sigma_px, strict=True):
        box = Box(int(x), int(y), int(x) + 1, int(y) + 1).grown(int(3 * sigma))
        box = box.clipped(Box.of_shape(shape))
        dy, dx = np.arange(box.y0, box.y1) + 0.5 - y, np.arange(box.x0, box.x1) + 0.5 - x
        window = heat[channel][box.slices]
        np.maximum(window, np.exp(-(dy[:, None] ** 2 + dx**2) / (2 * sigma**2)), out=window)
    return heat


def find_peaks(heat: NDArray[np.float32], *, threshold: float) -> NDArray[np.void]:
    """The nuclei in a (2, y, x) heat map, as `PEAK` records.

    Peaks are sought in the sum of the channels, so a nucleus whose class is in doubt is found
    once, and goes to the stronger channel.
    """
    negative, positive = (cv2.GaussianBlur(channel, (11, 11), 1.6) for channel in heat)
    total = negative + positive
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * PEAK_RADIUS_PX + 1,) * 2)
    crests = (total >= threshold) & (total >= cv2.dilate(total, disc))
    # A centre that falls between pixels makes them tie; touching crests are one peak.
    places = np.flatnonzero(crests)
    peak = cv2.connectedComponents(crests.view(np.uint8))[1].ravel()[places].astype(np.intp) - 1
    rows, columns = np.divmod(places, crests.shape[1])
    sums = np.column_stack([np.bincount(peak, columns), np.bincount(peak, rows)])
    centres = sums / np.bincount(peak)[:, None]
    at = tuple(np.rint(centres[:, ::-1]).astype(int).T)
    peaks = np.zeros(len(centres), PEAK)
    peaks["x"], peaks["y"] = centres.T + 0.5
    peaks["positive"] = positive[at] > negative[at]
    peaks["confidence"] = np.minimum(total[at], 1)
    return peaks


def clear_of_edges(
    peaks: NDArray[np.void], bounds: Box, *, margin_px: float = EDGE_PX
) -> NDArray[np.void]:
    """A peak on an image's very edge is of a nucleus whose centre lies outside."""
    x, y = peaks["x"], peaks["y"]
    return peaks.compress(np.minimum.reduce([x, y, bounds.x1 - x, bounds.y1 - y]) > margin_px)
