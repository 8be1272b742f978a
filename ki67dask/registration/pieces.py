"""The separate pieces of tissue on a slide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.registration.density import Density, Plane, Rectangle, blurred

MOST_PIECES = 24
# Optical densities. Shading on glass is smooth and faint, and the palest tissue has texture.
DARK, FAINT, TEXTURED = 0.12, 0.025, 0.006
SMALLEST_SHARE = 0.02  # of the largest piece
FEWEST_PX = 400


@dataclass(frozen=True, eq=False)
class Piece:
    """Outlines are in pixels of the pyramid's level 0."""

    numbers: tuple[int, ...]  # one, unless pieces were joined
    outlines: tuple[NDArray[np.float32], ...]

    @property
    def area(self) -> float:
        return sum(map(cv2.contourArea, self.outlines))

    @property
    def size(self) -> float:
        return math.sqrt(self.area)

    @property
    def corners(self) -> NDArray[np.float64]:
        """The least and the greatest (x, y)."""
        points = np.concatenate(self.outlines)
        return np.array([points.min(axis=0), points.max(axis=0)], float)

    @property
    def diagonal(self) -> float:
        return math.dist(*self.corners)

    def view(self, px: float) -> tuple[NDArray[np.float64], Box]:
        """The origin and box, as for `grid_points`, of a view of it with a little room round it."""
        low, high = self.corners
        size = np.ceil((high - low) / px + 12).astype(int)
        return (low + high - px * size) / 2, Box(0, 0, *size.tolist())

    def mask(self, origin: NDArray[np.floating], px: float, box: Box, rim: int = 0) -> Plane:
        """1 in the piece and `rim` pixels round it, for a view as in `grid_points`."""
        wide = box.grown(rim)
        mask = np.zeros(wide.shape, np.uint8)
        for outline in self.outlines:
            where = (outline - origin) / px - 0.5 - (wide.x0, wide.y0)
            cv2.fillPoly(mask, [np.rint(16 * where).astype(np.int32)], 1, shift=4)
        return np.asarray(cv2.dilate(mask, disc(rim))[box.within(wide)], np.float32)


def joined(pieces: Sequence[Piece]) -> Piece:
    return Piece(sum((p.numbers for p in pieces), ()), sum((p.outlines for p in pieces), ()))


def disc(radius: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2), np.uint8)


def find_pieces(density: Density) -> tuple[Density, list[Piece]]:
    """The density scaled to its tissue, and the pieces, numbered along the slide's long side."""
    plane, px = density.overview(), 2**density.overview_level
    smooth = blurred(plane, 1)
    texture = np.sqrt(blurred((smooth - blurred(plane, 3)) ** 2, 1.5))
    textured = (texture > TEXTURED) & (smooth > TEXTURED)
    dark = np.clip(0.6 * np.median(smooth[textured]), FAINT, DARK) if textured.any() else DARK
    tissue = (textured | (smooth > dark)).view(np.uint8)
    # Lung and fat are mostly gaps. Hairs and the cover slip's edge are thin.
    gap = max(2, round(0.008 * math.sqrt(tissue.sum())))
    padded = np.pad(tissue, 2 * gap)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, disc(gap))
    contours = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:MOST_PIECES]
    least = max([FEWEST_PX, *(SMALLEST_SHARE * cv2.contourArea(c) for c in largest[:1])])
    outlines = [
        (cv2.approxPolyDP(contour, 1, True)[:, 0] - 2 * gap + 0.5).astype(np.float32) * px
        for contour in largest
        if cv2.contourArea(contour) >= least
    ]
    if not outlines:
        return density, []
    along = int(plane.shape[0] > plane.shape[1])
    outlines.sort(key=lambda outline: outline[:, along].min() + outline[:, along].max())
    usual = float(np.quantile(smooth[tissue > 0], 0.7))
    pieces = [Piece((number,), (outline,)) for number, outline in enumerate(outlines, 1)]
    cut_outs = tuple(filter(None, (_cut_out(outline, px) for outline in outlines)))
    return replace(density, usual=usual, cut_outs=cut_outs), pieces


def _cut_out(outline: NDArray[np.float32], px: int) -> Rectangle | None:
    """Its rectangle, less the rim that blurring added, if a piece is one. A core is too long."""
    (x, y), (width, height), degrees = cv2.minAreaRect(outline)
    filled = cv2.contourArea(cv2.convexHull(outline)) / (width * height)
    if filled < 0.97 or max(width, height) > 4 * min(width, height):
        return None
    return x, y, width - 8 * px, height - 8 * px, degrees
