"""Counts of stained pixels in square patches, which may straddle blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.stains.absorbance import StainClass

ENOUGH_COVER = 0.6
FEWEST_STAINED_PX = 500  # for a ratio
CELL_RADIUS_UM = 8.0
# Tissue is cellular where nuclei take up this much of a square of one cell's width.
CELLULAR_FROM = 0.1
COUNTS = ("tissue_px", "negative_px", "positive_px", "cell_px")


def cell_radius_px(mpp: float) -> int:
    return round(CELL_RADIUS_UM / mpp)


def cellular(classes: NDArray[np.uint8], *, radius_px: int) -> NDArray[np.bool_]:
    """Nuclei with their cytoplasm. The result is right only `radius_px` in from the edges."""
    side = 2 * radius_px + 1
    # Against an enum or a float, NumPy would first widen every pixel to 64 bits.
    nuclear = (classes >= StainClass.NEGATIVE.value).view(np.uint8)
    near = cv2.boxFilter(nuclear, cv2.CV_16U, (side, side), normalize=False)
    return np.asarray(
        (near >= math.ceil(CELLULAR_FROM * side**2)) & (classes != StainClass.GLASS.value)
    )


def count_patches(
    classes: NDArray[np.uint8], cells: NDArray[np.bool_], box: Box, sides: Sequence[int]
) -> dict[int, NDArray[np.int64]]:
    """By side, the `COUNTS` of the part of each patch that is in `box`, as (4, rows, columns)."""
    edges, corners = {}, {side: list[Any]() for side in sides}
    for side in sides:
        patches = box.coarser(side)
        ys = np.clip(np.arange(patches.y0, patches.y1 + 1) * side - box.y0, 0, box.height)
        xs = np.clip(np.arange(patches.x0, patches.x1 + 1) * side - box.x0, 0, box.width)
        edges[side] = np.ix_(ys, xs)
    for mask in (
        classes > 0,
        classes == StainClass.NEGATIVE.value,
        classes == StainClass.POSITIVE.value,
        cells,
    ):
        sums = cv2.integral(mask.view(np.uint8))
        for side in sides:
            corners[side].append(sums[edges[side]])
    return {n: np.diff(np.diff(corners[n], axis=1), axis=2).astype(np.int64) for n in sides}


def patch_figures(counts: NDArray[np.int64], patch_px: int) -> dict[str, NDArray[Any]]:
    """The columns of patches.csv, from an array of the `COUNTS`."""
    tissue, negative, positive, cells = counts
    stained, cover = negative + positive, cells / patch_px**2
    return dict(zip(COUNTS, (tissue, negative, positive), strict=False)) | {
        "pixel_percent": np.where(stained > 0, 100 * positive / np.maximum(stained, 1), np.nan),
        "cell_cover": cover,
        "enough_cover": cover >= ENOUGH_COVER,
    }


@dataclass(frozen=True)
class PatchGrid:
    patch_px: int
    bounds: Box
    counts: NDArray[np.int64]  # (4, rows, columns): the `COUNTS`

    @classmethod
    def empty(cls, bounds: Box, patch_px: int) -> PatchGrid:
        return cls(patch_px, bounds, np.zeros((4, *bounds.coarser(patch_px).shape), np.int64))

    def add(self, box: Box, counts: NDArray[np.int64]) -> None:
        self.counts[:, *box.coarser(self.patch_px).slices] += counts

    @property
    def percent(self) -> NDArray[np.float64]:
        """Brown / (brown + blue) of each patch; NaN where it has neither."""
        return np.asarray(patch_figures(self.counts, self.patch_px)["pixel_percent"])

    @property
    def whole_percent(self) -> float | None:
        """That of all the patches together, if they hold enough stained pixels."""
        _, negative, positive, _ = self.counts.sum(axis=(1, 2)).tolist()
        stained = negative + positive
        return float(100 * positive / stained) if stained >= FEWEST_STAINED_PX else None

    @property
    def cover(self) -> NDArray[np.float64]:
        """The cellular share of each patch. What lies past the slide's edge counts as empty."""
        return np.asarray(self.counts[3] / self.patch_px**2)

    def table(self, scale: tuple[float, float]) -> pd.DataFrame:
        """A row for each patch with tissue, placed in the source's pixels, `scale` to our one."""
        rows, columns = np.nonzero(self.counts[0])
        return pd.DataFrame(
            {
                "patch_px": self.patch_px,
                "x": columns * self.patch_px * scale[0],
                "y": rows * self.patch_px * scale[1],
                "width": self.patch_px * scale[0],
                "height": self.patch_px * scale[1],
                **patch_figures(self.counts[:, rows, columns], self.patch_px),
            }
        )
