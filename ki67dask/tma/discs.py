"""Find the cores, and the remains of torn ones, among a slide's pieces of tissue. All in µm."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from ki67dask.slides.pieces import TissuePiece

Points = NDArray[np.float64]  # (n, 2), as x and y
WHOLE, LEAST_COVER = 0.8, 0.1  # shares of a core's disc
_ROUND = 0.75  # a piece's share of the circle round it
_RADIUS_PX, _MOST_PX = 12, 4096


@dataclass(frozen=True, eq=False)
class Discs:
    radius: float  # of the usual core
    centres: Points
    radii: NDArray[np.float64]
    cover: NDArray[np.float64]  # the share of each that is there
    alone: NDArray[np.bool_]  # a round piece, and so all of one core
    tissue: Points  # evenly spread over all the pieces
    point_area: float  # that each of those stands for

    @property
    def whole(self) -> NDArray[np.bool_]:
        return self.cover >= WHOLE


def outlines_in_um(pieces: Sequence[TissuePiece], mpp: ArrayLike) -> NDArray[np.object_]:
    outlines = np.array([piece.outline for piece in pieces], object)
    return np.asarray(shapely.transform(outlines, lambda xy: xy * mpp))


def round_pieces(outlines: NDArray[np.object_]) -> NDArray[np.bool_]:
    around = np.pi * shapely.minimum_bounding_radius(outlines) ** 2
    hulls = shapely.area(shapely.convex_hull(outlines))
    return np.asarray((hulls > _ROUND * around) & (shapely.area(outlines) > _ROUND * hulls))


def find_discs(outlines: NDArray[np.object_]) -> Discs:
    """There must be at least one outline."""
    hulls, outer = shapely.convex_hull(outlines), shapely.minimum_bounding_radius(outlines)
    is_round, sizes = round_pieces(outlines), np.sqrt(shapely.area(hulls) / np.pi)
    inner = shapely.length(shapely.maximum_inscribed_circle(outlines))
    # Cores that touch make a round cluster too, but no large circle fits in it.
    is_round &= (inner > 0.45 * sizes) | (shapely.area(outlines) > 0.9 * shapely.area(hulls))
    radius = _usual_radius(np.where(is_round, sizes, inner), shapely.area(outlines), is_round)
    # A core with a neighbour's fragment stuck to it is round too, but has a waist.
    alone = (sizes > 0.92 * outer) & (shapely.area(_filled(outlines)) > 0.95 * shapely.area(hulls))
    alone &= (sizes > 0.75 * radius) & (sizes < 2 * radius)
    alone &= (sizes < 1.15 * radius) | (inner > 0.85 * sizes)
    sections = ~alone & (inner > 1.7 * radius)

    corner = shapely.total_bounds(outlines)[:2] - 2 * radius
    extent = shapely.total_bounds(outlines)[2:] + 2 * radius - corner
    step = max(radius / _RADIUS_PX, extent.max() / _MOST_PX)

    def drawn(areas: NDArray[np.object_]) -> NDArray[np.uint8]:
        mask = np.zeros((extent[::-1] / step).astype(int) + 1, np.uint8)
        for part in shapely.get_parts(areas):
            x0, y0, x1, y1 = ((np.reshape(part.bounds, (2, 2)) - corner) / step).astype(int).flat
            y, x = np.mgrid[y0 : y1 + 2, x0 : x1 + 2] * step
            mask[y0 : y1 + 2, x0 : x1 + 2] |= shapely.contains_xy(
                part, x + corner[0], y + corner[1]
            )
        return mask

    rest = drawn(outlines[~alone & ~sections])
    found = [
        *_take_discs(rest, radius / step, WHOLE),
        *_take_discs(rest, radius / step, LEAST_COVER),
    ]
    places = np.reshape(found, (-1, 3))
    middles = shapely.get_coordinates(shapely.centroid(hulls[alone]))
    return Discs(
        radius,
        np.vstack([middles, places[:, :2] * step + corner]),
        np.concatenate([outer[alone], np.full(len(places), radius)]),
        np.concatenate([np.ones(len(middles)), places[:, 2]]),
        np.arange(len(middles) + len(places)) < len(middles),
        np.argwhere(drawn(outlines))[:, ::-1] * step + corner,
        step**2,
    )


def _filled(outlines: NDArray[np.object_]) -> list[shapely.Geometry]:
    rings = (shapely.get_exterior_ring(shapely.get_parts(outline)) for outline in outlines)
    return [shapely.multipolygons(shapely.polygons(own)) for own in rings]


def _usual_radius(
    radii: NDArray[np.float64], areas: NDArray[np.float64], is_round: NDArray[np.bool_]
) -> float:
    """The median by area, in which neither crumbs nor one large section of control weigh much."""
    if is_round.sum() >= 3 and areas[is_round].sum() > 0.05 * areas.sum():
        radii, areas = radii[is_round], areas[is_round]
        areas = np.minimum(areas, np.sort(areas)[-3])
    return float(np.quantile(radii, 0.5, weights=areas, method="inverted_cdf"))


def _take_discs(
    mask: NDArray[np.uint8], radius: float, least: float
) -> list[tuple[float, float, float]]:
    """The x, y and cover of each disc that is at least so full, fullest first. They are erased."""
    reach = int(1.1 * radius) + 1
    distance = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1])
    disc = (distance <= radius).astype(np.float32)
    cover = cv2.filter2D(mask.astype(np.float32), -1, disc / disc.sum())
    smooth = cv2.GaussianBlur(cover, (0, 0), radius / 6)
    peaks = np.argwhere((smooth >= cv2.dilate(smooth, np.ones((5, 5)))) & (cover >= least))
    found = []
    for y, x in peaks[np.argsort(-smooth[tuple(peaks.T)], kind="stable")].tolist():
        window = mask[y - reach : y + reach + 1, x - reach : x + reach + 1]
        if window.shape == disc.shape and (share := (window * disc).sum() / disc.sum()) >= least:
            down, across = np.argwhere(window * disc).mean(axis=0) - reach
            found.append((x + across, y + down, float(share)))
            window[distance <= 1.1 * radius] = 0
    return found
