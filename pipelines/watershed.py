"""The UV-Net paper's way from heat maps to nuclei: Otsu, median filter and watershed."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ki67dask.nuclei.heat import PEAK
from ki67dask.optics import otsu_threshold

FLOOR = 0.1  # Otsu's method would split the noise of a channel that has no nuclei


def watershed_peaks(heat: NDArray[np.float32]) -> NDArray[np.void]:
    """The nuclei in a slide's stitched (2, y, x) heat maps, with one threshold a channel."""
    found = []
    for positive, channel in enumerate(heat):
        levels = np.asarray(np.clip(channel, 0, 1) * 255, np.uint8)
        counts = np.bincount(levels.ravel(), minlength=256)
        threshold = max(otsu_threshold(np.arange(256.0), counts), 255 * FLOOR)
        mask = cv2.medianBlur((levels > threshold).astype(np.uint8), 3)
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
        seeds, count = ndimage.label(
            (depth == ndimage.maximum_filter(depth, 7)) & (mask > 0), np.ones((3, 3))
        )
        basins = (
            ndimage.watershed_ift(
                np.where(mask, 254 - np.minimum(levels, 254), 255).astype(np.uint8), seeds
            )
            * mask
        )
        numbers = np.arange(1, count + 1)
        peaks = np.zeros(count, PEAK)
        if count:
            peaks["y"], peaks["x"] = np.array(ndimage.center_of_mass(mask, basins, numbers)).T + 0.5
            peaks["confidence"] = ndimage.maximum(levels, basins, numbers) / 255
        peaks["positive"] = positive
        found.append(peaks)
    return np.concatenate(found)
