"""Whether two pieces are sections of one specimen, and in which pose.

Any two pieces agree a little after a search and a deformation, by an amount that depends on their
shape and texture. So the best pose is compared with the next best, which are refined the same way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from ki67dask.registration.deform import Pairing, deform, fit_affine
from ki67dask.registration.density import (
    BOLD,
    BROAD,
    EVEN,
    PIXELS_ALIKE,
    Band,
    blurred,
    grid_points,
    pattern,
)
from ki67dask.registration.field import ShiftField
from ki67dask.registration.pieces import Piece, disc
from ki67dask.registration.search import SIZE_PX, search

SAME_FROM = 2.1  # the lead of the best pose; see docs/registration.md
GIVEN_ALLOWANCE = 0.6  # A given pose needs less, since it is not the best of thousands.
_RIVALS = 4
_RELIABLE_SIZE_PX = 110  # The lead of a piece narrower than this is reduced.
_USUAL_RIVAL = 4.0  # the evidence of a wrong pose, in most tissue


@dataclass(frozen=True, eq=False)
class Match:
    pairing: Pairing  # with only as much of the fixed piece as the moving one could cover
    field: ShiftField
    lead: float  # its evidence less that of rival poses, in standard deviations of chance
    needed: float = SAME_FROM
    rivals: float = 0  # their usual evidence

    @property
    def margin(self) -> float:
        return self.lead - self.needed

    @property
    def certainty(self) -> float:
        """From 0 to 1, and a half where the lead is just enough."""
        return 0.5 + 0.5 * math.tanh(4 * self.margin)

    @property
    def accepted(self) -> bool:
        return self.certainty >= 0.5


def best_match(pairing: Pairing, scales: Sequence[float]) -> Match:
    return max(rate_poses(pairing, scales), key=lambda match: match.margin)


def rate_poses(
    pairing: Pairing, scales: Sequence[float], given: Sequence[ShiftField] = ()
) -> list[Match]:
    """The poses that are `given`, and then the best few at any of `scales`, each with its lead."""
    poses = [pose for scale in scales for pose in search(pairing, scale)]
    fixed_size, moving_size = pairing.fixed_piece.size, pairing.moving_piece.size
    outline = np.concatenate(pairing.fixed_piece.outlines)[None]
    fields: list[ShiftField] = []
    for field, _ in sorted(poses, key=lambda pose: -pose.score):
        there, apart = field(outline), 0.2 * min(moving_size, field.scale * fixed_size)
        if len(fields) < _RIVALS + (not given) and all(
            np.linalg.norm(there - kept(outline), axis=-1).mean() > apart
            for kept in (*given, *fields)
        ):
            fields.append(field)
    tried = [_refine_pose(pairing, field) for field in (*given, *fields)]

    def rated(match: Match) -> Match:
        # The median, since touching sections give a second pose that is true.
        rivals = [rival.lead for rival in tried[len(given) :] if rival is not match]
        return _less_rivals(match, float(np.median(rivals or [match.lead])))

    return list(map(rated, tried))


def rate_another(rated: Match, pairing: Pairing, field: ShiftField) -> Match:
    """One more pose of the pieces that `rated` is of, against the same rivals."""
    return _less_rivals(_refine_pose(pairing, field), rated.rivals)


def _less_rivals(match: Match, usual: float) -> Match:
    # Wrong poses of a core or an oval agree well too, and scatter more widely.
    lead = (match.lead - usual) / min(max(usual / _USUAL_RIVAL, 1), 2)
    # A fragment of a few pixels fits somewhere by its shape alone.
    across = match.pairing.fixed_piece.size / match.field.finest_px
    return replace(match, lead=lead * min(1, across / _RELIABLE_SIZE_PX) ** 2, rivals=usual)


def _refine_pose(whole: Pairing, field: ShiftField) -> Match:
    """Refine a pose. Its `lead` is the raw evidence, before that of rivals is subtracted."""
    pairing = replace(whole, fixed_piece=shared_part(whole, field))
    size, finest = pairing.fixed_piece.size, 0.8 * field.finest_px

    def px(across: int) -> float:
        return max(size / across, pairing.fixed_piece.diagonal / (4 * across), finest)

    wider = 1.5 if pairing.inner else 1  # A part shares no finer detail than its section does.
    for across in (SIZE_PX, SIZE_PX, 100) if field.shifts.size == 2 else ():  # A bent one stays.
        field = fit_affine(pairing, field, wider * px(across))
    bent = field
    for across in (80, 110):
        bent = deform(pairing, bent, wider * px(across), stiffness=1.6)
    found = (
        _evidence(pairing, field, wider * px(65), outlined_in=BROAD if pairing.inner else None),
        _evidence(pairing, bent, wider * px(100)),
        *(
            _evidence(pairing, bent, wider * px(150), outlined_in=band)
            for band in (BOLD, BROAD if pairing.inner else EVEN)
        ),
    )
    # On a much larger piece, there are more positions that can match by chance.
    room = abs(math.log(field.scale * whole.fixed_piece.size / whole.moving_piece.size))
    return Match(pairing, field, float(np.mean(found)), SAME_FROM + 0.6 * room)


def shared_part(pairing: Pairing, field: ShiftField) -> Piece:
    """The fixed piece, as far as it lies on or near the moving one."""
    fixed, moving = pairing.fixed_piece, pairing.moving_piece
    points = cv2.transform(np.concatenate(moving.outlines)[None], field.inverse_affine)[0]
    reach = shapely.multipoints(points).convex_hull.buffer(0.15 * moving.size / field.scale)
    part = Piece(fixed.numbers, fixed.shape & reach)
    return part if 0.002 < part.area / fixed.area < 0.9 else fixed


def _evidence(
    pairing: Pairing, field: ShiftField, px: float, *, outlined_in: Band | None = None
) -> float:
    """The patterns' agreement, in standard deviations of what chance gives.

    Unrelated pieces often have similar outlines, so outlines count only with `outlined_in`.
    """
    origin, box = pairing.fixed_piece.view(px)
    points = grid_points(origin, px, box)
    there, own = field(points), pairing.fixed_piece.mask(origin, px, box, rim=2 * bool(outlined_in))
    fixed, moving = pairing.fixed.sample(points, px), pairing.moving.sample(there, px * field.scale)
    if outlined_in:
        fixed, moving = pattern(fixed, outlined_in) * own, pattern(moving, outlined_in)
    else:
        other = pairing.moving_piece.holds(there, px * field.scale)
        fixed, moving = (
            pattern(stain, EVEN, np.asarray(cv2.erode(mask, disc(2)), np.float32))
            for stain, mask in ((fixed, own), (moving, other))
        )
    chance = PIXELS_ALIKE * np.sum(blurred(fixed**2, 3) * blurred(moving**2, 3))
    return float(np.sum(fixed * moving) / math.sqrt(chance + 1))
