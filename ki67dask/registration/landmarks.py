"""A start for the fit from places that the user has marked on both slides."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import RBFInterpolator

from ki67dask.registration.deform import Pairing
from ki67dask.registration.field import ShiftField
from ki67dask.registration.identity import GIVEN_ALLOWANCE, Match, rate_poses
from ki67dask.registration.pieces import Piece, joined
from ki67dask.registration.tissue import SlidePieces
from ki67dask.registration.transform import Coordinates


def match_at(
    fixed: SlidePieces, here: Coordinates, moving: SlidePieces, there: Coordinates
) -> Match:
    """The pieces under the (n, 2) landmarks, in the pose they give. Units are pyramid pixels."""
    pairing = Pairing(fixed.density, _marked(fixed, here), moving.density, _marked(moving, there))
    affine = np.linalg.lstsq(np.column_stack([here, np.ones(len(here))]), there)[0].T
    size = pairing.fixed_piece.size
    field = ShiftField.plain(affine).on(pairing.fixed_piece, size / 150)
    spline = RBFInterpolator(here / size, there, smoothing=0.003)
    nodes = field.nodes
    field = field.through(spline(nodes.reshape(-1, 2) / size).reshape(nodes.shape))
    # One misplaced landmark would bend the start, so its affine part is tried too.
    given = rate_poses(pairing, [field.scale], [field, ShiftField.plain(affine)])[:2]
    best = max(given, key=lambda match: match.lead)
    return replace(best, needed=best.needed - GIVEN_ALLOWANCE)


def _marked(side: SlidePieces, marks: Coordinates) -> Piece:
    px = side.whole.diagonal / 500
    counts = {piece: piece.holds(marks[None], px).sum() for piece in side.candidates}
    pieces = sorted((piece for piece in counts if counts[piece]), key=lambda piece: -counts[piece])
    return joined(pieces) if pieces else side.whole
