"""The fragments of tissue on a slide."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.registration.density import Density, Plane, Rectangle, blurred
from ki67dask.registration.pieces import Piece, disc, joined, repaired, traced
from ki67dask.registration.splitting import split_at_necks
from ki67dask.slides.raster import level_bounds

MOST_PIECES = 1000
# Optical densities. Shading on glass is smooth and faint, and the palest tissue has texture.
DARK, FAINT, TEXTURED, PINK = 0.12, 0.025, 0.006, 0.02
STAINED = 0.15  # of the usual density of a slide's tissue
SMALLEST_SHARE = 0.01  # of the largest fragment
FEWEST_PX = 400


@dataclass(frozen=True)
class SlidePieces:
    density: Density
    pieces: list[Piece]  # every fragment, in the order of their numbers
    chosen: int | None = None  # the number of the fragment that the user wants

    @property
    def candidates(self) -> list[Piece]:
        """The fragments to register, largest first."""
        if self.chosen:
            return [self.pieces[self.chosen - 1]]
        return sorted(self.pieces, key=lambda piece: -piece.area)

    @property
    def whole(self) -> Piece:
        return joined(self.candidates)

    def fragment_of(self, part: Piece) -> Piece:
        return self.pieces[part.numbers[0] - 1]


def find_pieces(density: Density) -> tuple[Density, list[Piece]]:
    """The density scaled to its tissue, and the fragments, numbered along the slide's long side."""
    plane, px = density.overview(), 2**density.overview_level
    tissue, fat = _tissue_and_fat(density, plane, smooth := blurred(plane, 1))
    # Lung and fat are mostly gaps. Hairs and the cover slip's edge are thin.
    areas = cv2.connectedComponentsWithStats(tissue)[2][1:, cv2.CC_STAT_AREA]
    gap = max(2, round(0.008 * math.sqrt(min(areas.sum(), 6 * areas.max(initial=0)))))
    closed = cv2.morphologyEx(np.pad(tissue | fat, 2 * gap), cv2.MORPH_CLOSE, disc(gap))
    contours = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outlines = [
        (cv2.approxPolyDP(contour, 1, True)[:, 0] - 2 * gap + 0.5).astype(np.float32) * px
        for contour in sorted(contours, key=cv2.contourArea, reverse=True)[:MOST_PIECES]
        if cv2.contourArea(contour) >= FEWEST_PX
    ]
    if not outlines:
        return density, []
    usual = float(np.quantile(smooth[tissue > 0], 0.7))
    solid = cv2.morphologyEx((plane > STAINED * usual).view(np.uint8), cv2.MORPH_CLOSE, disc(2))
    stained = traced(cv2.morphologyEx(solid, cv2.MORPH_OPEN, disc(2)), np.zeros(2), px)
    shapes = [
        shape
        for outline in outlines
        for shape in split_at_necks(repaired(shapely.Polygon(outline)), stained, FEWEST_PX * px**2)
    ]
    least = SMALLEST_SHARE * max(shape.area for shape in shapes)
    along = int(plane.shape[0] > plane.shape[1])
    shapes = sorted(
        (shape for shape in shapes if shape.area >= least),
        key=lambda shape: sum(shape.bounds[along::2]),
    )
    pieces = [Piece((number,), shape) for number, shape in enumerate(shapes, 1)]
    large = (outline for outline in outlines if cv2.contourArea(outline) >= least)
    cut_outs = tuple(filter(None, (_cut_out(outline, px) for outline in large)))
    density, whole = replace(density, usual=usual, cut_outs=cut_outs), joined(pieces)
    shade = density.shade(whole, max(whole.size / 120, whole.diagonal / 1000))
    known = shade[shade != 0] if shade.any() else np.zeros(1)
    return replace(density, shades=(float(known.mean()), float(known.std()) + 0.01)), pieces


def _tissue_and_fat(
    density: Density, plane: Plane, smooth: Plane
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    level = density.overview_level
    texture = np.sqrt(blurred((smooth - blurred(plane, 3)) ** 2, 1.5))
    textured = (texture > TEXTURED) & (smooth > TEXTURED)
    dark = np.clip(0.6 * np.median(smooth[textured]), FAINT, DARK) if textured.any() else DARK
    rgb = density.pyramid.read(level_bounds(density.pyramid.bounds)[level], level)
    red, green, blue = cv2.split(density.of_colours(cv2.blur(rgb, (3, 3))))
    tissue = textured | (smooth > dark) | (green - np.maximum(red, blue / 2) > PINK)
    # With no eosin, fat shows only as faint specks over a wide area. Noise on glass is even.
    window = (max(plane.shape) // 40 | 1,) * 2
    specks, quiet = (
        cv2.blur(part.astype(np.float32), window)
        for part in ((texture > TEXTURED / 3) & ~tissue, texture < TEXTURED / 4)
    )
    fat = ((specks > 0.1) & (quiet > 0.1)).view(np.uint8)
    wide = np.ones(np.multiply(window, 2) + 1, np.uint8)
    return tissue.view(np.uint8), np.asarray(cv2.morphologyEx(fat, cv2.MORPH_OPEN, wide), np.uint8)


def _cut_out(outline: NDArray[np.float32], px: int) -> Rectangle | None:
    """Its rectangle, less the rim that blurring added, if a piece is one. A core is too long."""
    (x, y), (width, height), degrees = cv2.minAreaRect(outline)
    filled = cv2.contourArea(cv2.convexHull(outline)) / (width * height)
    if filled < 0.97 or max(width, height) > 4 * min(width, height):
        return None
    return x, y, width - 8 * px, height - 8 * px, degrees
