"""The nuclei and the brown mask of Chen et al. (2014), with thresholds for the whole slide.

The paper says to "enhance" YIQ's I channel with Otsu's threshold. We read that as setting I to 255
above the threshold, which is at least 0, and to 0 elsewhere. That takes the place of B, and the
grey image is split by Otsu's threshold again. Dark pixels are nuclei; the others above the first
threshold are the brown mask.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import otsu_threshold


@dataclass(frozen=True)
class Yiq:
    in_phase: float  # above this, a pixel is on the brown side
    grey: float  # up to this, a pixel is dark

    def masks(self, rgb: NDArray[np.uint8]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The nuclei and the brown of (..., 3) pixels."""
        brown = _in_phase(rgb) > self.in_phase
        nuclei = _grey(rgb, brown) <= self.grey
        return nuclei, brown & ~nuclei


def fit_yiq(rgb: NDArray[np.uint8]) -> Yiq:
    """Otsu's two thresholds, for (n, 3) pixels of tissue."""
    in_phase = _in_phase(rgb)
    # With no brown on the slide, Otsu would find some among the blues.
    threshold = max(0.0, otsu_threshold(*np.unique(in_phase, return_counts=True)))
    grey = _grey(rgb, in_phase > threshold)
    return Yiq(threshold, otsu_threshold(*np.unique(grey, return_counts=True)))


def _in_phase(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.rint(_weighted(rgb, (0.596, -0.274, -0.322)))


def _grey(rgb: NDArray[np.uint8], brown: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The enhanced I channel, which is 0 or 255, stands in place of B."""
    return np.rint(_weighted(rgb, (0.299, 0.587, 0)) + np.float32(0.114 * 255) * brown)


def _weighted(rgb: NDArray[np.uint8], weights: tuple[float, float, float]) -> NDArray[np.float32]:
    return np.asarray(sum(np.float32(w) * rgb[..., i] for i, w in enumerate(weights)), np.float32)
