"""A start for the fit from places that the user has marked on both slides."""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import RBFInterpolator

from ki67dask.registration.choice import Side
from ki67dask.registration.deform import Pairing
from ki67dask.registration.field import Field
from ki67dask.registration.identity import Match, best_match, lands_on
from ki67dask.registration.pieces import Piece, joined

Marks = NDArray[np.float64]  # (n, 2), in a pyramid's pixels


def match_at(fixed: Side, here: Marks, moving: Side, there: Marks) -> Match:
    """The pieces that the landmarks are on, in the pose that they give."""
    pairing = Pairing(fixed.density, _marked(fixed, here), moving.density, _marked(moving, there))
    affine = np.linalg.lstsq(np.column_stack([here, np.ones(len(here))]), there)[0].T
    size = pairing.own.size
    field = Field.plain(affine).on(pairing.own, size / 150)
    spline = RBFInterpolator(here / size, there, smoothing=0.003)
    nodes = field.nodes
    field = field.through(spline(nodes.reshape(-1, 2) / size).reshape(nodes.shape))
    return best_match(pairing, [field.scale], field)


def _marked(side: Side, marks: Marks) -> Piece:
    px = side.whole.diagonal / 500
    held = {
        piece: lands_on(piece, marks[None], px).sum() for piece in side.searched(len(side.pieces))
    }
    pieces = sorted((piece for piece in held if held[piece]), key=lambda piece: -held[piece])
    return joined(pieces) if pieces else side.whole
