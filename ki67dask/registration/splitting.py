"""Cut tissue into parts: where fragments touch, where a core may bend, and round what is taken."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from scipy.ndimage import binary_fill_holes

from ki67dask.registration.pieces import Piece, disc, traced

_ACROSS_PX = 200
_NECK = 0.62  # of the width of the narrower of the two parts that it joins
_SMALLEST_LOBE = 0.3  # of the widest part's width
_SOLID = 0.75
_LONG = 4  # A core's length is over this many widths.


def split_at_necks(
    shape: shapely.Geometry, stained: shapely.Geometry, least_area: float
) -> list[shapely.Geometry]:
    """The fragments in `shape`, by a watershed on the distance from its edge.

    `stained` is a closer outline, with the crevices between fragments. Lung and fat have none.
    """
    piece, close = Piece((), shape), Piece((), shape & stained)
    px = max(piece.size / _ACROSS_PX, piece.diagonal / (5 * _ACROSS_PX))
    origin, box = piece.view(px)
    solid, inside = close.mask(origin, px, box), piece.mask(origin, px, box)
    filled = binary_fill_holes(solid)
    if solid.sum() > _SOLID * inside.sum() and solid.sum() > 0.95 * filled.sum():
        inside = filled
    depth = cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 5)
    deepest = float(depth.max())
    least = max(_SMALLEST_LOBE * deepest, math.sqrt(least_area / math.pi) / px)
    if deepest < least:
        return [shape]
    levels = np.geomspace(deepest, _NECK * least, 24).tolist()
    seeds = np.zeros(box.shape, np.uint16)
    for level in levels:
        parts = cv2.connectedComponents((depth >= level).view(np.uint8))[1]
        for part in np.setdiff1d(parts[depth >= max(level / _NECK, least)], parts[seeds > 0]):
            seeds[parts == part] = seeds.max() + 1
    if (count := int(seeds.max())) < 2:
        return [shape]
    floods = [depth >= level for level in (*levels, levels[-1] / 2, 0.5)]
    for flood in (*floods, piece.mask(origin, px, box, rim=2) > 0):
        while (new := flood & (seeds == 0) & ((grown := cv2.dilate(seeds, disc(1))) > 0)).any():
            seeds[new] = grown[new]
    parts = [shapely.get_parts(shape & traced(seeds == n, origin, px)) for n in range(1, count + 1)]
    return [max(own, key=shapely.area) for own in parts if len(own)]


def is_long(piece: Piece) -> bool:
    return piece.area > _LONG * piece.width**2


def segments(piece: Piece) -> list[Piece]:
    """A long core in lengths that are each nearly rigid; any other piece whole."""
    if not is_long(piece):
        return [piece]
    corners = shapely.get_coordinates(shapely.oriented_envelope(piece.shape))[:4]
    a, b, c, d = np.roll(
        corners, int(np.linalg.norm(np.diff(corners[:3], axis=0), axis=1).argmax()), 0
    )
    half = shapely.Polygon([a, (a + b) / 2, (c + d) / 2, d]).buffer(1)
    halves = shapely.get_parts([piece.shape & half, piece.shape - half])
    large = (Piece(piece.numbers, part) for part in halves if part.area > piece.width**2)
    return [segment for part in large for segment in segments(part)]


def remainder(piece: Piece, taken: Sequence[shapely.Geometry], least_area: float) -> list[Piece]:
    """What is left of `piece`, less the slivers that are only a difference of outline."""
    near = [shape for shape in taken if shape.intersects(piece.shape)]
    left = piece.shape - shapely.union_all(near) if near else piece.shape
    if left.area > 0.95 * piece.area:
        return [piece]
    thin = 0.25 * math.sqrt(least_area)
    parts = shapely.get_parts(left.buffer(-thin, 2).buffer(1.2 * thin, 2) & left)
    return [Piece(piece.numbers, part) for part in parts if part.area >= least_area]
