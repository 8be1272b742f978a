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
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.registration.deform import Pairing, deform, fit_affine
from ki67dask.registration.density import (
    BOLD,
    EVEN,
    PIXELS_ALIKE,
    Band,
    Plane,
    blurred,
    grid_points,
    interpolated,
    pattern,
)
from ki67dask.registration.field import ShiftField
from ki67dask.registration.pieces import Piece, disc
from ki67dask.registration.search import SIZE_PX, search

SAME_FROM = 2.1  # the lead of the best pose; see docs/registration.md
_RIVALS = 4
_RELIABLE_SIZE_PX = 110  # The lead of a piece narrower than this is reduced.
_USUAL_RIVAL = 4.0  # the evidence of a wrong pose, in most tissue


@dataclass(frozen=True, eq=False)
class Match:
    pairing: Pairing  # with only as much of the fixed piece as the moving one could cover
    field: ShiftField
    lead: float  # its evidence less that of rival poses, in standard deviations of chance
    needed: float = SAME_FROM

    @property
    def certainty(self) -> float:
        """From 0 to 1, and a half where the lead is just enough."""
        return 0.5 + 0.5 * math.tanh(4 * (self.lead - self.needed))

    @property
    def accepted(self) -> bool:
        return self.certainty >= 0.5


def best_match(pairing: Pairing, scales: Sequence[float], start: ShiftField | None = None) -> Match:
    """The best pose at any of `scales`; or the pose of `start`, compared with the others."""
    poses = [pose for scale in scales for pose in search(pairing, scale)]
    fields = [start] if start else []
    fixed_size, moving_size = pairing.fixed_piece.size, pairing.moving_piece.size
    outline = np.concatenate(pairing.fixed_piece.outlines)[None]
    for field, _ in sorted(poses, key=lambda pose: -pose.score):
        there, apart = field(outline), 0.2 * min(moving_size, field.scale * fixed_size)
        if len(fields) <= _RIVALS and all(
            np.linalg.norm(there - kept(outline), axis=-1).mean() > apart for kept in fields
        ):
            fields.append(field)
    tried = [_refine_pose(pairing, field, free=field is not start) for field in fields]
    if start:  # One misplaced landmark would bend the start, so its affine part is tried too.
        given = [tried.pop(0), _refine_pose(pairing, ShiftField.plain(start.affine), free=True)]
    best = max(given if start else tried, key=lambda match: match.lead)
    # The median, since touching sections give a second pose that is true.
    usual = float(np.median([match.lead for match in tried if match is not best] or [best.lead]))
    # Wrong poses of a core or an oval agree well too, and scatter more widely.
    lead = (best.lead - usual) / min(max(usual / _USUAL_RIVAL, 1), 2)
    # A fragment of a few pixels fits somewhere by its shape alone.
    lead *= min(1, best.pairing.fixed_piece.size / best.field.finest_px / _RELIABLE_SIZE_PX) ** 2
    # On a much larger piece, there are more positions that can match by chance.
    lead -= 0.6 * abs(math.log(best.field.scale * fixed_size / moving_size))
    # A given pose needs less lead, since it was not selected as the best of thousands.
    return replace(best, lead=lead, needed=SAME_FROM - 0.6 if start else SAME_FROM)


def _refine_pose(whole: Pairing, field: ShiftField, *, free: bool) -> Match:
    """Refine a pose. Its `lead` is the raw evidence, before that of rivals is subtracted."""
    pairing = replace(whole, fixed_piece=shared_part(whole, field))
    size, finest = pairing.fixed_piece.size, 0.8 * field.finest_px

    def px(across: int) -> float:
        return max(size / across, pairing.fixed_piece.diagonal / (4 * across), finest)

    for across in (SIZE_PX, SIZE_PX, 100) * free:
        field = fit_affine(pairing, field, px(across))
    bent = field
    for across in (80, 110):
        bent = deform(pairing, bent, px(across), stiffness=1.6)
    found = (
        _evidence(pairing, field, px(65)),
        _evidence(pairing, bent, px(100)),
        *(_evidence(pairing, bent, px(150), outlined_in=band) for band in (BOLD, EVEN)),
    )
    return Match(pairing, field, float(np.mean(found)))


def shared_part(pairing: Pairing, field: ShiftField) -> Piece:
    """The fixed piece, as far as it lies on or near the moving one."""
    fixed, moving = pairing.fixed_piece, pairing.moving_piece
    points = cv2.transform(np.concatenate(moving.outlines)[None], field.inverse_affine)[0]
    reach = shapely.multipoints(points).convex_hull.buffer(0.15 * moving.size / field.scale)
    parts = [shapely.Polygon(outline).buffer(0) & reach for outline in fixed.outlines]
    outlines = tuple(
        shapely.get_coordinates(part.exterior).astype(np.float32)
        for part in shapely.get_parts(parts)
        if part.area
    )
    part = Piece(fixed.numbers, outlines)
    return part if outlines and 0.002 < part.area / fixed.area < 0.9 else fixed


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
        other = lands_on(pairing.moving_piece, there, px * field.scale)
        fixed, moving = (
            pattern(stain, EVEN, np.asarray(cv2.erode(mask, disc(2)), np.float32))
            for stain, mask in ((fixed, own), (moving, other))
        )
    chance = PIXELS_ALIKE * np.sum(blurred(fixed**2, 3) * blurred(moving**2, 3))
    return float(np.sum(fixed * moving) / math.sqrt(chance + 1))


def lands_on(piece: Piece, points: NDArray[np.floating], px: float) -> Plane:
    """1 for each of (rows, columns, 2) points, about `px` apart, that is in `piece`."""
    origin = points.min(axis=(0, 1)) - px
    box = Box(0, 0, *(np.ptp(points, axis=(0, 1)) / px + 3).astype(int).tolist())
    share = interpolated(piece.mask(origin, px, box), (points - origin) / px - 0.5)
    return (share >= 0.5).astype(np.float32)
