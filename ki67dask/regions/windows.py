"""The grid of windows, and what is counted in each."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.regions.segmentation import Mask, Segmented, dilated

SMALLEST_WINDOW_PX = 8
CLOSING_PX = 49  # a narrower gap is part of the tissue, as a sinusoid or an alveolus is
MARGINS_PX = (3, 2, 1)  # round nuclei and gaps, whose blur dilutes the cytoplasm's stain
_PARTS_PER_OD = 1000
_BLANK_PX = 96
_NEAR_PX = 12  # the reach of all but the closing of the tissue


class Layer(IntEnum):
    """Counts of pixels.

    The last two are followed by their sums of DAB and of haematoxylin, and the last comes again
    for each margin.
    """

    ALL = 0
    TISSUE = 1
    STAINED = 2
    NUCLEI = 3
    BROWN = 4
    DISTINCT = 5
    BROWN_PEAKS = 6  # a sum of DAB
    COLOURED = 7
    RIM = 8  # round the nuclei
    CLEAR_RIM = 9
    CYTOPLASM = CLEAR_RIM + 3


LAYERS = Layer.CYTOPLASM + 3 * len(MARGINS_PX)


@dataclass(frozen=True)
class Grid:
    """Squares from the slide's top left corner. Those at the far edges may be cut short."""

    bounds: Box  # in the source's pixels
    window_px: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bounds.coarser(self.window_px).shape

    @property
    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """x and y, with one more of each than there are columns and rows."""
        rows, columns = self.shape
        return (
            np.minimum(np.arange(columns + 1) * self.window_px, self.bounds.width),
            np.minimum(np.arange(rows + 1) * self.window_px, self.bounds.height),
        )

    @property
    def centres(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """x and y of every window."""
        x, y = np.meshgrid(*((edges[:-1] + edges[1:]) / 2 for edges in self.edges))
        return x, y

    @property
    def fullness(self) -> NDArray[np.float64]:
        """The share of each window that lies on the slide."""
        x, y = self.edges
        return np.asarray(np.outer(np.diff(y), np.diff(x)) / self.window_px**2)

    def cuts(
        self, box: Box, scale: tuple[float, float]
    ) -> tuple[Box, NDArray[np.intp], NDArray[np.intp]]:
        """The windows that hold the pixels of `box`, and its x and y at which they meet.

        `box` is in pixels that are `scale` times the source's. A pixel's centre picks its window.
        """

        def along(
            start: int, end: int, zoom: float, count: int
        ) -> tuple[int, int, NDArray[np.intp]]:
            window = ((np.arange(start, end) + 0.5) * zoom // self.window_px).clip(0, count - 1)
            first, last = int(window[0]), int(window[-1]) + 1
            return first, last, np.searchsorted(window, np.arange(first, last + 1))

        x0, x1, x = along(box.x0, box.x1, scale[0], self.shape[1])
        y0, y1, y = along(box.y0, box.y1, scale[1], self.shape[0])
        return Box(x0, y0, x1, y1), x, y


def layers_of(found: Segmented, coarse_tissue: Mask, wide: Box, box: Box) -> list[NDArray[Any]]:
    """Each `Layer`, pixel by pixel, in `box`. The arrays are of `wide`, which adds a halo."""
    # The coarse mask recognises shaded glass, but can miss tissue that is pale and even.
    stained = ~found.gaps & (coarse_tissue | found.coloured)
    # Remove specks of noise, or the closing would turn the glass between them into tissue.
    solid = cv2.morphologyEx(stained.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    closed = cv2.morphologyEx(solid, cv2.MORPH_CLOSE, np.ones((CLOSING_PX, CLOSING_PX), np.uint8))

    near = box.grown(_NEAR_PX).clipped(wide)
    found = Segmented(*(plane[near.within(wide)] for plane in vars(found).values()))
    stained = stained[near.within(wide)]
    nuclei, tissue = found.nuclei & stained, (closed[near.within(wide)] > 0) | stained
    stains = [
        np.rint(stain * _PARTS_PER_OD).astype(np.int16) for stain in (found.dab, found.haematoxylin)
    ]
    # A gap that is too narrow to let the full light through is still far paler than its edges.
    surroundings = cv2.morphologyEx(stains[0], cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    pale = found.dab < surroundings * np.float32(0.7 / _PARTS_PER_OD) - 0.03
    cytoplasm = [~dilated(nuclei | ~stained | pale, margin) for margin in MARGINS_PX]
    rim = dilated(nuclei, 5) & ~dilated(nuclei, 3) & tissue
    clear, brown = rim & found.gaps, found.brown & stained
    # A small, faint nucleus gives its surroundings no colour.
    coloured = found.coloured | found.distinct & (found.dab < 0.25 * found.haematoxylin)
    layers = [
        *(np.ones_like(tissue), tissue, stained, nuclei, brown, found.distinct & stained),
        *(brown * cv2.dilate(stains[0], np.ones((3, 3), np.uint8)), coloured, rim),
        *(part for mask in (clear, *cytoplasm) for part in (mask, *(s * mask for s in stains))),
    ]
    return [layer[box.within(near)] for layer in layers]


def window_sums(
    layers: list[NDArray[Any]], x: NDArray[np.intp], y: NDArray[np.intp]
) -> NDArray[np.int64]:
    """Sums between the cuts. They are exact for a chunk of 16-bit layers, so any order will do."""
    columns = np.zeros((len(layers), len(y) - 1, x[-1] + 1), np.float32)
    for bands, layer in zip(columns, layers, strict=True):
        numbers = layer.view(np.uint8) if layer.dtype == bool else layer
        for band, (top, bottom) in zip(bands, pairwise(y.tolist()), strict=True):
            if bottom > top:
                band[1:] = cv2.reduce(numbers[top:bottom], 0, cv2.REDUCE_SUM, dtype=cv2.CV_32F)[0]
    return np.diff(columns.astype(np.int64).cumsum(axis=2)[..., x])


def blank_windows(counts: NDArray[np.int64], grid: Grid) -> Mask:
    """Windows of glass that is not clear, because it is under a bubble or in dim light.

    Over a wide area they show nothing, or only grey things such as dust and the bubble's rim.
    """
    whole, coloured = counts[Layer.ALL], counts[Layer.COLOURED]
    empty = (counts[Layer.DISTINCT] <= 0.002 * whole) & (counts[Layer.BROWN] <= 0.1 * whole)
    square = np.ones((max(3, round(_BLANK_PX / grid.window_px)) | 1,) * 2, np.uint8)

    def wide(mask: Mask) -> Mask:
        return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, square) > 0)

    grey = wide(coloured <= 0.005 * whole)
    # The windows beside it, and those that a speck kept out of it.
    beside = dilated(grey & (2 * counts[Layer.TISSUE] >= whole), len(square) - 1)
    return np.asarray(wide(empty) | grey | beside & (coloured < 0.1 * counts[Layer.STAINED]))


def nuclear_density(counts: NDArray[np.int64], grid: Grid) -> NDArray[np.float64]:
    """The nuclear share of each window's tissue; NaN for glass."""
    whole, tissue, stained, nuclei = counts[: Layer.NUCLEI + 1]
    on_tissue = (2 * tissue >= whole) & (stained > 0.01 * whole) & ~blank_windows(counts, grid)
    return np.where(on_tissue, nuclei / np.maximum(tissue, 1), np.nan)


def cytoplasm_stains(counts: NDArray[np.int64], margin: int) -> NDArray[np.float64]:
    """Each window's mean DAB and haematoxylin at `MARGINS_PX[margin]`; NaN for few pixels."""
    # Where nuclei seem to float in a gap, their cytoplasm is as clear as glass, and it counts.
    clear = _nuclei_in_gaps(counts) * counts[Layer.CLEAR_RIM :][:3]
    sums = counts[Layer.CYTOPLASM + 3 * margin :][:3] + clear
    enough = sums[0] > 0.01 * counts[Layer.ALL]
    return np.where(enough, sums[1:] / _PARTS_PER_OD / np.maximum(sums[0], 1), np.nan)


def thin_brown(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """The DAB of brown strands between gaps, such as alveolar walls; NaN in other windows.

    There, what `cytoplasm_stains` takes for clear cytoplasm may be air.
    """
    brown = counts[Layer.BROWN]
    thin = _nuclei_in_gaps(counts) & (brown > 0.1 * counts[Layer.STAINED])
    thin &= counts[Layer.CYTOPLASM] < 0.1 * brown
    return np.where(thin, counts[Layer.BROWN_PEAKS] / _PARTS_PER_OD / np.maximum(brown, 1), np.nan)


def _nuclei_in_gaps(counts: NDArray[np.int64]) -> Mask:
    return np.asarray(counts[Layer.CLEAR_RIM] > 0.6 * counts[Layer.RIM])
