"""Whether two pieces are sections of one specimen, and in which pose.

Any two pieces agree a little after a search and a deformation, by an amount that depends on their
shape and texture. So the best pose is judged against its rivals, which are refined in the same way.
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
from ki67dask.registration.field import Field
from ki67dask.registration.pieces import Piece, disc
from ki67dask.registration.search import SIZE_PX, search

SAME_FROM = 2.1  # the lead of the best pose; see docs/registration.md
_RIVALS = 4
_TELLING_PX = 110  # across a piece whose lead counts in full
_USUAL_RIVAL = 4.0  # the evidence of a wrong pose, in most tissue


@dataclass(frozen=True, eq=False)
class Match:
    pairing: Pairing  # with only as much of the fixed piece as the moving one could cover
    field: Field
    lead: float  # of its evidence over its rivals', in standard deviations of chance agreement
    needed: float = SAME_FROM

    @property
    def belief(self) -> float:
        """From 0 to 1, and a half where the lead is just enough."""
        return 0.5 + 0.5 * math.tanh(4 * (self.lead - self.needed))

    @property
    def accepted(self) -> bool:
        return self.belief >= 0.5


def best_match(pairing: Pairing, scales: Sequence[float], start: Field | None = None) -> Match:
    """The best pose at any of `scales`; or the pose of `start`, judged against the others."""
    poses = [pose for scale in scales for pose in search(pairing, scale)]
    fields = [start] if start else []
    outline = np.concatenate(pairing.own.outlines)[None]
    for field, _ in sorted(poses, key=lambda pose: -pose.score):
        there, apart = field(outline), 0.2 * min(pairing.other.size, field.scale * pairing.own.size)
        if len(fields) <= _RIVALS and all(
            np.linalg.norm(there - kept(outline), axis=-1).mean() > apart for kept in fields
        ):
            fields.append(field)
    tried = [_try(pairing, field, free=field is not start) for field in fields]
    if start:  # One misplaced landmark would bend the start, so its affine part is tried too.
        given = [tried.pop(0), _try(pairing, Field.plain(start.affine), free=True)]
    best = max(given if start else tried, key=lambda match: match.lead)
    # The median, since touching sections give a second pose that is true.
    usual = float(np.median([match.lead for match in tried if match is not best] or [best.lead]))
    # Wrong poses of a core or an oval agree well too, and scatter more widely.
    lead = (best.lead - usual) / min(max(usual / _USUAL_RIVAL, 1), 2)
    # A scrap of a few pixels fits somewhere by its shape alone.
    lead *= min(1, best.pairing.own.size / best.field.finest_px / _TELLING_PX) ** 2
    # A piece has many places to try on a much larger one.
    lead -= 0.6 * abs(math.log(best.field.scale * pairing.own.size / pairing.other.size))
    # A pose that was given has not had the luck of being the best of thousands.
    return replace(best, lead=lead, needed=SAME_FROM - 0.6 if start else SAME_FROM)


def _try(whole: Pairing, field: Field, *, free: bool) -> Match:
    """Refine a pose. Its `lead` is as yet its evidence alone."""
    pairing = replace(whole, own=shared_part(whole, field))
    size, finest = pairing.own.size, 0.8 * field.finest_px

    def px(across: int) -> float:
        return max(size / across, pairing.own.diagonal / (4 * across), finest)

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


def shared_part(pairing: Pairing, field: Field) -> Piece:
    """The fixed piece, as far as it lies on or near the moving one."""
    points = cv2.transform(np.concatenate(pairing.other.outlines)[None], field.inverse_affine)[0]
    reach = shapely.multipoints(points).convex_hull.buffer(0.15 * pairing.other.size / field.scale)
    parts = [shapely.Polygon(outline).buffer(0) & reach for outline in pairing.own.outlines]
    outlines = tuple(
        shapely.get_coordinates(part.exterior).astype(np.float32)
        for part in shapely.get_parts(parts)
        if part.area
    )
    part = Piece(pairing.own.numbers, outlines)
    return part if outlines and 0.002 < part.area / pairing.own.area < 0.9 else pairing.own


def _evidence(
    pairing: Pairing, field: Field, px: float, *, outlined_in: Band | None = None
) -> float:
    """The patterns' agreement, in standard deviations of what chance gives.

    Unrelated pieces often have like outlines, so those count only if asked for.
    """
    origin, box = pairing.own.view(px)
    points = grid_points(origin, px, box)
    there, own = field(points), pairing.own.mask(origin, px, box, rim=2 * bool(outlined_in))
    fixed, moving = pairing.fixed.sample(points, px), pairing.moving.sample(there, px * field.scale)
    if outlined_in:
        fixed, moving = pattern(fixed, outlined_in) * own, pattern(moving, outlined_in)
    else:
        other = lands_on(pairing.other, there, px * field.scale)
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
