"""Blur: how much steeper the steepest edges are than after a known smoothing.

The ratio does not depend on the stain's strength. It falls to 1 as focus is lost.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import reaching
from ki67dask.quality.areas import FIELD_CELLS, Mask, grown, summed
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.survey import cell_means

# Sharp scans give 2 to 3. A Gaussian blur of 1.7 px brings that to about SOFT, and of 3 px to
# LOST, from where pale negatives vanish and the index rises.
SOFT, LOST = 1.65, 1.33
LEAST_EDGE = 0.7  # grey levels a pixel; mucin and shaded glass have no edge to judge by
FEWEST_FIELDS = 12  # a smaller spot is the top of a fold or a speck of dust, which any scan has


def measure_edges(rgb: NDArray[np.uint8], tissue: Mask) -> NDArray[np.float32]:
    """For each field, as (3, y, x): fine and coarse steepness, and its share with an edge."""
    short = (0, -rgb.shape[0] % CELL_PX, 0, -rgb.shape[1] % CELL_PX)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = cv2.copyMakeBorder(grey, *short, cv2.BORDER_REPLICATE).astype(np.float32)
    half = cv2.resize(grey, None, None, 0.5, 0.5, cv2.INTER_AREA)
    fine = _steepest(cv2.GaussianBlur(grey, (5, 5), 0.7), CELL_PX)
    coarse = _steepest(cv2.GaussianBlur(half, (7, 7), 1.03), CELL_PX // 2) / 2
    edged = ((coarse > LEAST_EDGE) & tissue).astype(np.float32)
    return np.stack([cell_means(one * edged, FIELD_CELLS) for one in (fine, coarse, 1.0)])


def _steepest(grey: NDArray[np.generic], side: int) -> NDArray[np.float32]:
    plane = np.asarray(grey, np.float32)
    slope = cv2.magnitude(cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1))
    rows = slope.reshape(-1, side, slope.shape[1]).max(axis=1)
    return np.asarray(rows.reshape(len(rows), -1, side).max(axis=2) / 8, np.float32)


def find_blur(edges: NDArray[np.float32]) -> tuple[Mask, Mask]:
    """The fields that are blurred, and those of them in which nuclei cannot be counted."""
    fine, coarse, edged = edges
    wide_fine, wide_coarse = summed(fine), summed(coarse)
    judged = (summed(edged) > 0.3 * summed(np.ones_like(edged))) & (edged > 0)
    fewest = min(FEWEST_FIELDS, np.count_nonzero(judged) / 2)

    def below(ratio: float) -> Mask:
        found = judged & (wide_fine < ratio * wide_coarse)
        found = reaching(found, summed(found, 5) >= fewest)
        # A sharp neighbour outweighs a blurred field, so the rim is judged field by field.
        return np.asarray(found | (grown(found, 2) & (fine <= min(SOFT, 1.1 * ratio) * coarse)))

    lost = below(LOST)
    return below(SOFT) | lost, lost
