"""Fits in the slides' own pixels: their transform, and the facts for its record."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.registration.density import grid_points
from ki67dask.registration.fit import Fit
from ki67dask.registration.fragment_map import FragmentMap, Side
from ki67dask.registration.fragments import left_over
from ki67dask.registration.pieces import Piece, joined, polygons_of
from ki67dask.registration.tissue import STAINED, SlidePieces

SIDES: tuple[Side, Side] = ("fixed", "moving")


def fragment_maps(
    fits: Sequence[Fit], fixed: SlidePieces, moving: SlidePieces
) -> tuple[FragmentMap, ...]:
    taken = {side: [getattr(fit, side) for fit in fits] for side in SIDES}
    left = {
        side: joined(left_over(slide.pieces, taken[side], slide)).shape
        for side, slide in zip(SIDES, (fixed, moving), strict=True)
    }

    def foreign(fit: Fit, side: Side) -> Piece:
        """Other fits' tissue, and what is left over beyond this one's."""
        others = [piece.shape for piece in taken[side] if piece is not getattr(fit, side)]
        beyond = left[side] - fit.overlap[side].shape
        return Piece((), shapely.MultiPolygon(polygons_of([*others, beyond])))

    return tuple(
        _to_map(fit, _section(fit, *(foreign(fit, side) for side in SIDES))) for fit in fits
    )


def _section(fit: Fit, here: Piece, there: Piece) -> NDArray[np.bool_]:
    """The nodes in the fit's hull that are nearer its tissue than any other, on both slides."""
    field, own = fit.field, fit.match.pairing.fixed_piece
    foreign = field.mask(here) + there.holds(field(field.nodes), field.step * field.scale) > 0
    mine = (field.mask(fit.fixed) > 0) | ((field.mask(fit.overlap["fixed"]) > 0) & ~foreign)
    near, far = (
        cv2.distanceTransform((~nodes).view(np.uint8), cv2.DIST_L2, 3)
        for nodes in (mine, foreign & ~mine)
    )
    hull = field.mask(Piece(own.numbers, own.shape.convex_hull), rim=2) > 0
    return np.asarray(hull & (near <= far + 1))  # One node more, so that no seam is left open.


def _to_map(fit: Fit, section: NDArray[np.bool_]) -> FragmentMap:
    field, pairing = fit.field, fit.match.pairing
    here = np.array(pairing.fixed.pyramid.scale)
    # The nodes are the field's own, unless the fixed slide's pixels are not square.
    step = field.step * here.min()
    counts = np.ceil(np.array(field.box.shape[::-1]) * here / here.min()).astype(int)
    nodes = grid_points(field.origin * here, step, Box(0, 0, *counts.tolist()))
    return FragmentMap(
        affine=_affine(fit),
        origin=nodes[0, 0].copy(),
        step_px=float(step),
        shifts=np.asarray(field.at(field.shifts, nodes / here) * here, np.float32),
        confidence=field.at(fit.confidence * section, nodes / here),
        section=field.at(section.astype(np.float32), nodes / here) >= 0.5,
    )


def _affine(fit: Fit) -> NDArray[np.float64]:
    here, there = (
        np.array(d.pyramid.scale) for d in (fit.match.pairing.fixed, fit.match.pairing.moving)
    )
    return np.asarray(there[:, None] * fit.field.affine / (*here, 1))


def describe_fit(fit: Fit | None) -> dict[str, Any]:
    """The moving fragment is the fixed one mirrored left to right if so, then turned clockwise."""
    if not fit:
        keys = ("lead", "rotation_degrees", "mirrored", "scale", "section", "moving_section")
        return {"quality": 0.0} | dict.fromkeys(keys)
    linear = _affine(fit)[:, :2]
    determinant = np.linalg.det(linear)
    (a, b), (c, d) = linear * (np.sign(determinant), 1)
    return {
        "quality": round(fit.quality, 3),
        "lead": round(fit.match.lead, 2),
        "rotation_degrees": round(math.degrees(math.atan2(c - b, a + d)), 2),
        "mirrored": bool(determinant < 0),
        "scale": round(math.sqrt(abs(determinant)), 5),
        "section": fit.fixed.numbers[0],
        "moving_section": fit.moving.numbers[0],
    }


def stained_areas(side: SlidePieces, taken: Sequence[Piece]) -> NDArray[np.float64]:
    """A row for each fragment: its area without the gaps, and how much of that is in `taken`."""
    plane, px = side.density.overview(), 2**side.density.overview_level
    stained, registered = plane > STAINED * side.density.usual, joined(taken)
    areas = np.zeros((len(side.pieces), 2))
    inside = registered.mask(np.zeros(2), px, bounds := Box.of_shape(plane.shape)) > 0
    for row, piece in zip(areas, side.pieces, strict=True):
        box = Box(*(piece.corners // px).astype(int).ravel().tolist()).grown(1).clipped(bounds)
        own = (piece.mask(np.zeros(2), px, box) > 0) & stained[box.slices]
        row[:] = own.sum(), (own & inside[box.slices]).sum()
    return np.asarray(areas * px**2)


def describe_pieces(
    side: SlidePieces, shares: Sequence[float], used: set[int], matching: set[int]
) -> list[dict[str, Any]]:
    return [
        {
            "number": number,
            "registered": number in used,
            "registered_share": round(share, 3),
            "matches": number in matching,
            "outline": outline_of(piece, side),
        }
        for number, (piece, share) in enumerate(zip(side.pieces, shares, strict=True), 1)
    ]


def outline_of(piece: Piece, side: SlidePieces) -> list[list[int]]:
    """Of its largest part, in full-resolution pixels."""
    largest = max(polygons_of([piece.shape]), key=shapely.area, default=shapely.Polygon())
    ring = shapely.get_coordinates(largest.exterior.simplify(largest.length / 2000))[:-1]
    return list(np.rint(ring * side.density.pyramid.scale).astype(int).tolist())
