"""Which pixels are nuclei, brown, or gaps: one set of thresholds for a whole slide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import Rgb, otsu_threshold
from ki67dask.regions.absorbance import (
    LEVELS_PER_OD,
    Hues,
    Plane,
    blue_levels,
    densities,
    fit_hues,
    glass_colour,
)
from ki67dask.regions.yiq import Yiq, fit_yiq

Mask = NDArray[np.bool_]
NucleiMethod = Literal["absorbance", "yiq"]
# Optical densities.
GAP = 0.04
LEAST_BLUE = 0.04
LEAST_BROWN = 0.15
LEAST_HUE = 0.02  # between two channels
_SAMPLE_PX = 500_000
_LARGEST_SPOT = 10  # a nucleus or a clump of them, in areas of a blue one
_OVER_HAZE, _DISTINCT = 0.25, 0.7  # as shares of the threshold of contrast


@dataclass(frozen=True)
class Segmented:
    nuclei: Mask
    distinct: Mask  # nuclei again, by local contrast alone
    brown: Mask  # outside the nuclei
    gaps: Mask  # as clear as glass
    coloured: Mask  # not grey, as dim glass is
    dab: Plane  # optical densities
    haematoxylin: Plane


@dataclass(frozen=True)
class Segmenter:
    white: Rgb
    hues: Hues
    blue_from: tuple[float, float]  # for each of the `blue_levels`
    yiq: Yiq | None = None  # the paper's masks, in place of those by absorbance
    nuclear_dab: float | None = None  # for a nuclear marker, the least DAB of a positive nucleus

    def segment(self, rgb: NDArray[np.uint8]) -> Segmented:
        red, green, blue = densities(rgb, self.white)
        haematoxylin, dab = self.hues.unmix(red, blue)
        gaps, (level, contrast) = _gaps(red, green, blue), blue_levels(haematoxylin)
        distinct = contrast > _DISTINCT * self.blue_from[1]
        if self.yiq:
            nuclei, brown = self.yiq.masks(rgb)
        else:
            # An even haze is not a nucleus, however dark.
            nuclei = (level > self.blue_from[0]) & (contrast > _OVER_HAZE * self.blue_from[1])
            brown = (dab > LEAST_BROWN) & (blue > red)
        if self.nuclear_dab:
            positive = brown & (dab > self.nuclear_dab)
            nuclei, distinct = nuclei | positive, distinct | positive
        hue = np.maximum(*(_mean_difference(other, blue) for other in (red, green)))
        masks = nuclei & ~gaps, distinct, brown & ~nuclei & ~gaps, gaps, hue > LEAST_HUE
        return Segmented(*masks, dab, haematoxylin)


def dilated(mask: Mask, px: int) -> Mask:
    shape = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * px + 1,) * 2)
    return np.asarray(cv2.dilate(mask.view(np.uint8), shape), np.uint8).view(np.bool_)


def fit_segmenter(
    fields: Sequence[NDArray[np.uint8]], brightest: Rgb, method: NucleiMethod = "absorbance"
) -> Segmenter:
    """From (y, x, 3) `fields` spread over the tissue of a slide, and its brightest colour."""
    white, step = glass_colour(brightest), 1 + sum(rgb[..., 0].size for rgb in fields) // _SAMPLE_PX
    red, _, blue = np.hstack(
        [np.stack([plane.ravel()[::step] for plane in densities(rgb, white)]) for rgb in fields]
    )
    hues = fit_hues(red, blue)

    counts, colours = np.zeros((2, 2, 256), np.int64), []
    for rgb in fields:
        planes = densities(rgb, white)
        # Glass would pull the threshold down, but cytoplasm may be as clear, so keep a margin.
        tissue = dilated(~_gaps(*planes), 2)
        bluish = tissue & ~dilated((planes[2] > planes[0] + 0.1) | (planes[2] > 0.8), 1)
        counts += [
            [np.bincount(levels[mask], minlength=256) for mask in (tissue, bluish)]
            for levels in blue_levels(hues.unmix(planes[0], planes[2])[0])
        ]
        colours.append(rgb[tissue][::step].copy())
    segmenter = Segmenter(white, hues, (_blue_from(*counts[0]), _blue_from(*counts[1])))

    dab = hues.unmix(red, blue)[1].ravel()
    hundredths = np.unique((100 * dab[dab > 0].clip(0, 1)).round(), return_counts=True)
    strong = max(otsu_threshold(*hundredths) / 100, LEAST_BROWN)
    if _is_nuclear(segmenter, fields, strong):
        segmenter = replace(segmenter, nuclear_dab=strong)
    if method == "yiq":
        segmenter = replace(segmenter, yiq=fit_yiq(np.concatenate(colours)))
    return segmenter


def _mean_difference(one: Plane, other: Plane) -> Plane:
    """Its size, over 9 × 9 pixels. `cv2.blur` would sum in double precision, which is slow."""
    weights = np.full(9, 1 / 9, np.float32)
    return np.abs(cv2.sepFilter2D(one - other, -1, weights, weights), dtype=np.float32)


def _gaps(red: Plane, green: Plane, blue: Plane) -> Mask:
    return np.asarray(np.maximum(np.maximum(red, green), blue) < GAP)


def _blue_from(counts: NDArray[np.int64], bluish: NDArray[np.int64]) -> float:
    """Otsu's threshold. The cap keeps a few dark lymphocytes or blots from drawing it upward."""
    capping = bluish if bluish.sum() > 0.2 * counts.sum() else counts
    dark = np.searchsorted(capping.cumsum(), 0.99 * capping.sum())
    return max(otsu_threshold(np.arange(256.0).clip(0, dark), counts), LEVELS_PER_OD * LEAST_BLUE)


def _is_nuclear(segmenter: Segmenter, fields: Sequence[NDArray[np.uint8]], strong: float) -> bool:
    """Whether the strong brown is in spots like nuclei, which stand out and wrap no blue nuclei."""
    blues, spots, dab = [], [], np.zeros((2, 2))
    for rgb in fields:
        found = segmenter.segment(rgb)
        brown = (found.dab > strong) & (found.brown | found.nuclei & (found.dab > 2 * strong))
        blue = found.nuclei & ~brown
        count, labels, stats, _ = cv2.connectedComponentsWithStats(blue.view(np.uint8))
        rim = dilated(blue, 3) & ~dilated(blue, 1)
        owner = cv2.dilate(labels.astype(np.float32), np.ones((7, 7)))[rim].astype(int)
        wrapped = np.bincount(owner, brown[rim], count) > 0.6 * np.bincount(owner, None, count)
        blues.append(np.column_stack([stats[:, cv2.CC_STAT_AREA], wrapped])[1:])
        spots.append(cv2.connectedComponentsWithStats(brown.view(np.uint8))[2][1:, 2:])
        around = dilated(brown, 5) & ~dilated(brown, 2) & ~dilated(blue, 1)
        dab += [(found.dab[mask].sum(), mask.sum()) for mask in (brown, around)]
    blue_area, wrapped = np.concatenate(blues).T
    width, height, area = np.concatenate(spots).T
    if not (blue_area >= 8).any() or area.sum() < 0.005 * blue_area.sum():
        return False
    usual = np.quantile(blue_area[blue_area >= 8], 0.75)
    like_nuclei = (area > usual / 5) & (area < _LARGEST_SPOT * usual)
    like_nuclei &= area > 0.3 * np.maximum(width, height) ** 2
    inside, outside = dab[:, 0] / dab[:, 1].clip(1)
    return bool(
        area[like_nuclei].sum() > 0.4 * area.sum()
        and blue_area[(wrapped > 0) & (blue_area > usual / 3)].sum() < 0.02 * area.sum()
        and inside - outside > max(0.2, 2 * outside)
    )
