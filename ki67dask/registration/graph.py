"""From matched pieces to one fit: join the fragments, refine, and rate the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ki67dask.registration.choice import SlidePieces
from ki67dask.registration.confidence import confidence_map
from ki67dask.registration.deform import Pairing
from ki67dask.registration.density import Plane
from ki67dask.registration.field import ShiftField
from ki67dask.registration.identity import Match, lands_on
from ki67dask.registration.pieces import Piece, joined
from ki67dask.registration.refine import bend, pixel_range, refine


@dataclass(frozen=True, eq=False)
class Fit:
    """The maps have a value for each node of `field`."""

    match: Match
    pairing: Pairing  # the match's pieces, and the fragments that go with them
    field: ShiftField
    confidence: Plane
    quality: float


def fit_matches(matches: Sequence[Match], fixed: SlidePieces, moving: SlidePieces) -> Fit:
    """Refine the first of `matches`, with the fragments that lie with it on both slides."""
    match = matches[0]
    pairing, field = _with_fragments(matches, fixed, moving)
    field = bend(pairing, field)
    if match.accepted:  # If not, the attempt is only for the user to look at.
        field = refine(pairing, field)
    there, step = field(field.nodes), field.step * field.scale  # on the moving slide
    confidence = match.certainty * confidence_map(pairing, field, pixel_range(pairing, field)[0])
    confidence *= lands_on(pairing.moving_piece, there, step)
    own = _aligned_pieces(match.pairing.fixed_piece, pairing.fixed_piece, fixed, field, confidence)
    inside = field.mask(own) > 0
    shares = {p: lands_on(p, there, step)[inside].mean() for p in moving.pieces}
    first, *others = sorted(shares, key=lambda piece: -shares[piece])
    other = joined([first, *(piece for piece in others if shares[piece] > 0.02)])
    confidence *= field.mask(own, rim=1)
    smaller = min(inside.sum(), other.area / step**2)
    quality = min(float(confidence[inside].sum() / max(smaller, 1)), match.certainty)
    pairing = replace(pairing, fixed_piece=own, moving_piece=other)
    return Fit(match, pairing, field, confidence, quality)


def _aligned_pieces(
    main: Piece, fitted: Piece, fixed: SlidePieces, field: ShiftField, confidence: Plane
) -> Piece:
    """The main piece and its fragments, less those that only happened to fall on other tissue."""
    pieces = sorted(
        (p for p in fixed.pieces if p.numbers[0] in fitted.numbers), key=lambda p: -p.area
    )
    kept = [p for p in pieces if np.average(confidence, None, field.mask(p) + 1e-9) >= 0.5]
    if len(main.numbers) > 1:
        main = (kept or pieces)[0]
    return joined([main, *(piece for piece in kept if piece.numbers != main.numbers)])


def _with_fragments(
    matches: Sequence[Match], fixed: SlidePieces, moving: SlidePieces
) -> tuple[Pairing, ShiftField]:
    """Fragments drift apart on the water bath, so each starts from its own pose if it has one."""
    main = matches[0]
    posed = [main]
    for match in matches[1:]:
        new = all(
            set(match.pairing.fixed_piece.numbers).isdisjoint(m.pairing.fixed_piece.numbers)
            and set(match.pairing.moving_piece.numbers).isdisjoint(m.pairing.moving_piece.numbers)
            for m in posed
        )
        if new and match.accepted and _poses_agree(match, main):
            posed.append(match)
    own, everything = joined([match.pairing.fixed_piece for match in posed]), joined(moving.pieces)
    # Fragments too small to match alone take the main pose. Large ones were already tried.
    for piece in fixed.candidates():
        if piece.numbers[0] in own.numbers or piece.area > main.pairing.fixed_piece.area / 4:
            continue
        start = ShiftField.plain(main.field.affine).on(piece, piece.size / 60)
        landed = lands_on(everything, start(start.nodes), start.step * start.scale)
        if landed[start.mask(piece) > 0].mean() > 0.5:
            own = joined([own, piece])
    pairing = replace(main.pairing, fixed_piece=own, moving_piece=everything)
    if len(posed) == 1:
        return pairing, main.field
    field = main.field.on(own, pixel_range(pairing, main.field)[0])
    away = [
        cv2.distanceTransform((field.mask(m.pairing.fixed_piece) == 0).view(np.uint8), 2, 3)
        for m in posed
    ]
    weights = (np.array(away) + 0.3)[..., None] ** -2.0
    targets = np.sum(weights * [match.field(field.nodes) for match in posed], 0) / weights.sum(0)
    return pairing, field.through(targets)


def _poses_agree(match: Match, main: Match) -> bool:
    turn = np.linalg.solve(main.field.affine[:, :2], match.field.affine[:, :2])
    outline = np.concatenate(match.pairing.fixed_piece.outlines)[None]
    apart = np.linalg.norm(match.field(outline) - main.field(outline), axis=-1).mean()
    near = apart < 0.3 * main.field.scale * main.pairing.fixed_piece.size
    return bool(near and np.linalg.norm(turn - np.eye(2), 2) < 0.35)
