"""Pen and marking ink, from a slide's survey.

Stain leaves gaps between nuclei, and ink does not. So ink is looked for in the background
(`ground`): the lightest colour within 16 µm.

Green, red, purple and yellow are told by hue. Blue and black must also darken nuclei and gaps
alike, and be broad or lie flat in an even stroke, as a fold or dense tissue does not. Brown must
lie flat in an even stroke or dot. A stroke under two survey cells wide is missed.
"""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import reaching
from ki67dask.optics import optical_density
from ki67dask.quality.areas import Mask, areas, grown
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.survey import Survey, Whitened
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.unscanned import DARK

SHORTEST_UM, EDGE_UM = 100.0, 32.0
# Optical densities, in hundredths, beyond the slide's usual ground.
FAINT, STRONG = 14, 55
BROAD_CELLS = 10  # from middle to edge
_NARROWEST_TILE = 7  # cells


def find_pen(survey: Survey, tissue: Tissue, *, mpp: float) -> Mask:
    """The cells under ink, with a margin of one."""
    if not tissue.mask.any():
        return np.zeros_like(tissue.mask)
    table = 100 * optical_density(np.arange(256).clip(12)[:, None, None], tissue.white)
    mean, clearest = (
        cv2.LUT(colours, table.clip(0).round().astype(np.uint8))
        for colours in (survey.mean, survey.clearest)
    )
    shortest = max(SHORTEST_UM / (CELL_PX * mpp), 6)
    outside = _never_scanned(survey.whitened)
    if outside.any():  # Its thin ends are dark, but were not whitened.
        outside = grown(reaching(outside | (survey.mean.max(axis=2) <= DARK), outside))
    black = (survey.whitened > 0) & ~outside
    clearest[outside] = 0
    clearest[black] = mean[black] = table.max().round()
    ground, pen = _ground(clearest), np.zeros_like(black)
    for box, own in areas(_not_a_stain(ground), longer_than=shortest / 2):
        pen[box.slices] |= own

    # The remaining inks, which have a stain's hue, all absorb red or green.
    depth, mean_depth = (np.maximum(one[..., 0], one[..., 1]) for one in (ground, mean))
    excess = depth.astype(np.int16) - int(np.quantile(depth[tissue.mask], 0.3))
    detail = mean_depth.astype(np.int16) - np.maximum(clearest[..., 0], clearest[..., 1])
    possible = ~_brown(ground, survey.clearest)
    # Ink that runs on into dense tissue is split from it at a higher level. So is the crest of a
    # fold from its slopes, and therefore a stroke must be longer there.
    for level, length in ((FAINT, shortest), (2 * FAINT, 3 * shortest), (STRONG, 3 * shortest)):
        tinted = ((excess > level) & possible | black) & ~pen
        for box, own in areas(tinted, longer_than=length, margin=4):
            at = box.slices
            if _is_ink(own, ground[at], excess[at], detail[at], black[at]):
                pen[at] |= own
    # Brown ink is the colour of DAB, and only its shape identifies it.
    warmth = ground[..., 2].astype(np.int16) - int(np.quantile(ground[..., 2][tissue.mask], 0.3))
    for box, own in areas((warmth > 2 * FAINT) & ~possible, longer_than=2 * shortest, margin=4):
        if _is_brown_ink(own, warmth[box.slices], ground[box.slices]):
            pen[box.slices] |= own
    # Over dense tissue, a hue is lost here and there.
    pen |= grown(pen, 3) & (excess > 2 * FAINT) & possible
    pen = grown(reaching(pen | black, pen))
    if pen.any():  # On glass, all that lies beside a stroke is its pale edge.
        rest = tissue.mask & ~pen
        pen |= (
            rest
            & ~reaching(rest, ~grown(pen, math.ceil(EDGE_UM / (CELL_PX * mpp))))
            & reaching(rest, grown(pen))
        )
    return pen


def tissue_under(pen: Mask, tissue: Tissue) -> Tissue:
    """The tissue without ink on glass. A stroke that crosses a piece does not cut it in two."""
    if not pen.any():
        return tissue
    clean = tissue.mask & ~pen
    radius = cv2.distanceTransform(np.pad(pen, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    reach = math.ceil(radius) + 1
    between = pen & ~grown(~grown(clean, reach), reach)
    return replace(tissue, mask=reaching(clean | between, clean))


def _ground(clearest: NDArray[np.generic]) -> NDArray[np.uint8]:
    square, plane = np.ones((2, 2), np.uint8), np.asarray(clearest, np.uint8)
    least = cv2.erode(plane, square, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT, borderValue=0)
    return np.asarray(cv2.dilate(least, square, anchor=(1, 1)), np.uint8)


def _brown(ground: NDArray[np.uint8], clearest: NDArray[np.uint8]) -> Mask:
    red, green, blue = (np.asarray(plane, np.int16) for plane in cv2.split(ground))
    brown = (10 * blue > 11 * red + 20) & (10 * blue > 8 * green)
    brown &= (blue > green + 3) | (2 * green < 3 * red)
    # Densities are clipped near black, where a few levels of red are all that is left of DAB.
    return np.asarray(brown | (red > 70) & (clearest[..., 0] > clearest[..., 2].clip(0, 240) + 5))


def _not_a_stain(ground: NDArray[np.uint8]) -> Mask:
    """Colours that no mixture of haematoxylin and DAB has, nor eosin."""
    red, green, blue = (np.asarray(plane, np.int16) for plane in cv2.split(ground))
    greenish = (5 * np.minimum(red, blue) > 6 * green + 15) & (red > green + 8)
    reddish = (green > 3 * red + 10) & (10 * blue > 6 * green) & (10 * blue < 11 * green)
    yellowish = (blue > 10 * red + 25) & (blue > 2 * green)
    purplish = (4 * green > 5 * red + 40) & (green > 2 * blue) & (red > 20) & (red > blue)
    # Near black, a clump of nuclei may have any hue.
    return np.asarray((greenish | reddish | yellowish | purplish) & (ground.min(axis=2) < 65))


def _stroke_shape(own: Mask) -> tuple[float, float, float]:
    """An area's half width and length, in cells, and its evenness.

    That is 1 for a stroke of one width, a half for a dot, and less for anything ragged.
    """
    cells = np.pad(own, 1).astype(np.uint8)
    radius = float(cv2.distanceTransform(cells, cv2.DIST_L2, 3).max())
    contours, _ = cv2.findContours(cells, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    length = (
        sum(cv2.arcLength(cv2.approxPolyDP(contour, 1, True), True) for contour in contours) / 2
    )
    return radius, length, float(own.sum() / max(2 * radius * length, 1))


def _is_brown_ink(own: Mask, warmth: NDArray[np.int16], ground: NDArray[np.uint8]) -> bool:
    """Ink lies flat, in an even stroke or dot. Crowded positives and brown cytoplasm do not."""
    inner, beside = ~grown(~own), grown(own, 4) & ~grown(own, 1)
    if not (inner.any() and beside.any()) or _stroke_shape(own)[2] < 0.42:
        return False
    step = float(np.median(warmth[inner]) - np.median(warmth[beside]))
    low, high = np.quantile(ground[inner], [0.25, 0.75], axis=0)
    return bool((high - low).max() < 0.2 * step)


def _is_ink(
    own: Mask,
    ground: NDArray[np.uint8],
    excess: NDArray[np.int16],
    detail: NDArray[np.int16],
    black: Mask,
) -> bool:
    """Whether a blue or grey area is ink, and not dense tissue, a fold or a heap of carbon."""
    radius, length, evenness = _stroke_shape(own)
    beside = grown(own, 4) & ~grown(own, 1)
    if not beside.any():
        return False
    step = float(np.median(excess[own]) - np.median(excess[beside]))
    # Ink darkens nuclei and their gaps alike. More tissue darkens the nuclei more.
    added = float(np.median(detail[own]) - np.median(detail[beside]))
    strength = float(np.median(excess[own]))
    low, high = np.quantile(ground[own], [0.25, 0.75], axis=0)
    broad = radius > BROAD_CELLS
    if black[own].mean() > 0.3:
        return bool(broad or evenness > 0.42)
    # A fold deepens towards its crest, and ink lies flat.
    flat = (high - low).max() < 0.4 * step
    if added > 0.13 * step:
        return False
    if strength >= STRONG:
        return bool(broad or (flat and evenness > 0.42))
    # Deep cytoplasm or stroma is as dark as faint ink, but less purple, and short or ragged.
    red, green, _ = (low + high) / 2
    unlike_tissue = green > 1.5 * red or (evenness > 0.7 and length > 50)
    sure = step >= (1.6 if unlike_tissue else 2.2) * FAINT
    return bool(flat and sure and evenness > 0.55 and length > max(7 * radius, 20))


def _never_scanned(whitened: NDArray[np.uint8]) -> Mask:
    """Black that is not pen: missing tiles, a border, and the surround of an eyepiece."""
    found, corners = np.zeros(whitened.shape, bool), ([0, 0, -1, -1], [0, -1, 0, -1])
    if not whitened.any():
        return found
    found[corners] = np.count_nonzero(whitened[corners]) >= 3
    edge = np.ones_like(found)
    edge[1:-1, 1:-1] = False
    for box, own in areas(whitened > 0, longer_than=0):
        cells = np.pad(own, 1).astype(np.uint8)
        contours, _ = cv2.findContours(cells, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        sides = np.abs(
            np.concatenate([contour[:, 0] - np.roll(contour[:, 0], 1, 0) for contour in contours])
        )
        square = sides[(sides.min(axis=1) == 0) & (sides.max(axis=1) >= 4)].sum()
        pure = (whitened[box.slices][own] == Whitened.PURE_BLACK).mean() > 0.5
        wide = min(own.shape) >= _NARROWEST_TILE or edge[box.slices][own].sum() >= max(own.shape)
        if pure and wide and square > 0.75 * sides.sum():
            found[box.slices] |= own
    return reaching(whitened > 0, found)
