"""From a match to a fit: refine it, and rate the result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.registration.confidence import confidence_map
from ki67dask.registration.density import Plane
from ki67dask.registration.field import ShiftField
from ki67dask.registration.fragment_map import Side
from ki67dask.registration.identity import Match
from ki67dask.registration.pieces import Piece, polygons_of, traced
from ki67dask.registration.refine import bend, pixel_range, refine
from ki67dask.registration.transform import CONFIDENT

MIN_QUALITY = 0.4


@dataclass(frozen=True, eq=False)
class Fit:
    match: Match
    field: ShiftField
    confidence: Plane  # for each node of `field`
    quality: float  # the mean confidence over the smaller piece
    fixed: Piece  # the tissue that is confident, on each slide
    moving: Piece
    overlap: dict[Side, Piece]  # all of the two pieces that lies on the other

    @property
    def passed(self) -> bool:
        return self.match.accepted and self.quality >= MIN_QUALITY

    def taken(self, side: Side) -> Piece:
        """The tissue that no other fit may have. A torn part keeps its place whole."""
        confident = self.fixed if side == "fixed" else self.moving
        return self.overlap[side] if self.match.pairing.inner else confident


def fit_match(match: Match) -> Fit:
    pairing = match.pairing
    own, other = pairing.fixed_piece, pairing.moving_piece
    field = bend(pairing, match.field)
    if match.accepted:  # If not, the attempt is only for the user to look at.
        field = refine(pairing, field)
    there, step = field(field.nodes), field.step * field.scale  # on the moving slide
    confidence = confidence_map(pairing, field, pixel_range(pairing, field)[0])
    shared = other.holds(there, step, rim=1) * field.mask(own, rim=1)
    confidence *= shared
    if not match.accepted:
        confidence *= match.certainty
    inside = field.mask(own) > 0
    smaller = min(inside.sum(), other.area / step**2)
    quality = min(float(confidence[inside].sum() / max(smaller, 1)), 1.0)

    def on_both(nodes: NDArray[np.bool_]) -> tuple[Piece, Piece]:
        # An outline is traced through the outermost nodes, half a step inside the true one.
        shape = traced(nodes, field.origin, field.step).buffer(field.step / 2, 1)
        here = Piece(own.numbers, shapely.MultiPolygon(polygons_of([shape & own.shape])))
        return here, Piece(other.numbers, field.moved(here))

    fixed, moving = on_both(shared > 0)
    overlap: dict[Side, Piece] = {"fixed": fixed, "moving": moving}
    return Fit(match, field, confidence, quality, *on_both(confidence >= CONFIDENT), overlap)
