"""A fragment's pose, judged by its contents, its outline and where its neighbours put it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from ki67dask.registration.deform import Pairing
from ki67dask.registration.field import ShiftField
from ki67dask.registration.fragment_map import Side
from ki67dask.registration.identity import GIVEN_ALLOWANCE, SAME_FROM, Match, rate_poses
from ki67dask.registration.pieces import Piece, overlaps
from ki67dask.registration.search import NEAR_DEGREES, search
from ki67dask.registration.splitting import is_long
from ki67dask.registration.tissue import SlidePieces

_NARROWER = 0.8
_DRIFT = 0.8  # of a fragment's width: the most that it lies from where its neighbours put it
_OUTLINE_WITHIN = 0.1  # of its width
_FILLED, _FILLING_LEAD = 0.6, 0.6
_SLIDING_LEAD, _TURNED_LEAD = 0.8, 1.2
_BEATEN_BY = 1.2  # Then its place does not vouch for a pose.
_SAME_OUTLINE = 0.6  # the share of it that must be so near the other's


@dataclass(frozen=True, eq=False)
class Candidate:
    pairing: Pairing
    anchor: ShiftField  # for the scale and the mirroring, which all of a section shares
    guide: ShiftField | None = None  # the pose that the neighbours give
    core: bool = False  # The fixed piece is a needle core, or a length of one.
    doubted: bool = False  # It was fitted with a neighbour, and found not to be aligned.
    torn: bool = False  # One slide has the section whole, and the other has it in parts.
    proven: bool = False  # The slides are known to be of one block.

    @classmethod
    def of(
        cls,
        fixed: SlidePieces,
        own: Piece,
        moving: SlidePieces,
        other: Piece,
        anchor: ShiftField,
        guide: ShiftField | None,
    ) -> Candidate:
        small, large = sorted((anchor.scale * own.size, other.size))
        outlined = guide and small > 0.55 * large
        return cls(
            pair_up(fixed, own, moving, other, None if outlined else anchor.scale),
            anchor,
            guide,
            is_long(fixed.fragment_of(own)),
        )


@dataclass(frozen=True, eq=False)
class Option:
    match: Match
    in_place: bool  # Its pose is about the neighbours', and the two outlines agree.
    least_lead: float  # that it needs even so


def pair_up(
    fixed: SlidePieces,
    own: Piece,
    moving: SlidePieces,
    other: Piece,
    scale: float | None,
    *,
    torn: Side | None = None,
) -> Pairing:
    """A piece that is much narrower than the other's fragment can only be a part torn from it."""
    one, two = fixed.fragment_of(own), moving.fragment_of(other)
    if scale and not torn and not _NARROWER < scale * one.width / two.width < 1 / _NARROWER:
        torn = "fixed" if scale * one.width < two.width else "moving"
    here = replace(fixed.density, only=one if torn == "fixed" else None)
    return Pairing(
        here, own, replace(moving.density, only=two if torn == "moving" else None), other
    )


def lying_at(guide: ShiftField, own: Piece, others: Sequence[Piece]) -> list[Piece]:
    """Those that `guide` puts `own` on; or failing that, the one beside it."""
    there = guide.moved(own)
    if under := [other for other in others if overlaps(there, other.shape)]:
        return under
    size = guide.scale * own.size
    alike = [other for other in others if 0.7 < other.size / size < 1.4]
    return [other for other in alike if there.centroid.distance(other.shape.centroid) < size][:1]


def local_pose(field: ShiftField, piece: Piece) -> ShiftField:
    """The affine part of `field`, moved to agree with it at `piece`."""
    centre, affine = piece.centre[None, None], field.affine.copy()
    affine[:, 2] += (field(centre) - ShiftField.plain(affine)(centre))[0, 0]
    return ShiftField.plain(affine)


def rate_candidate(candidate: Candidate) -> list[Option]:
    pairing, guide, scale = candidate.pairing, candidate.guide, candidate.anchor.scale
    given = _poses_near(candidate, guide) if guide else []
    # A length of a core fits the outline wherever it slides to.
    least = _SLIDING_LEAD if candidate.core or is_long(pairing.moving_piece) else -np.inf
    options, matches = [], rate_poses(pairing, [scale], given)
    best = max((m.lead for m in matches if candidate.anchor.mirrors_as(m.field)), default=0)
    for match in matches:
        guided = bool(guide and _agrees(match.pairing, match.field, guide))
        fitting = _outline_agreement(pairing, match.field) >= _SAME_OUTLINE
        mirrored = not candidate.anchor.mirrors_as(match.field)
        # A scrap fits somewhere on another scrap, so only a torn section's parts are favoured.
        favoured = not mirrored and (candidate.torn or candidate.core or not pairing.inner)
        needed = match.needed - (GIVEN_ALLOWANCE if favoured else 0)
        if guided:
            needed = SAME_FROM - GIVEN_ALLOWANCE
        elif guide and fitting and not mirrored and _lies_near(match.pairing, match.field, guide):
            needed = _TURNED_LEAD  # A round core may turn where it lies.
        elif not mirrored and candidate.torn and pairing.inner and _fills(pairing, match.field):
            needed = _FILLING_LEAD
        in_place = guided and fitting and not candidate.doubted and match.lead > best - _BEATEN_BY
        options.append(Option(replace(match, needed=needed), in_place, least))
    return options


def _poses_near(candidate: Candidate, guide: ShiftField) -> list[ShiftField]:
    """A fragment grows or shrinks through the block, and its broad shading outlasts its detail."""
    pairing, scale = candidate.pairing, candidate.anchor.scale
    searches = [search(pairing, scale, guide)]
    if candidate.proven and not pairing.inner:
        by_size = pairing.moving_piece.size / pairing.fixed_piece.size
        halfway = math.sqrt(scale * np.clip(by_size, _NARROWER * scale, scale / _NARROWER))
        searches.append(search(pairing, halfway, guide, broad=True))
    poses = [guide]
    for found in searches:
        poses += [pose.field for pose in found if _agrees(pairing, pose.field, guide)][:1]
    return poses


def best_options(rated: Sequence[Sequence[Option]], leads: Sequence[float]) -> list[Match]:
    """The best pose of each candidate. `leads` are those of the fragments that are registered.

    Sections that were cut far apart share little but their outlines and their layout. So a pose
    that is in place needs a lead only as far as the slides' other fragments have one.
    """
    best = [
        max(o.match.lead for o in own if o.in_place)
        for own in rated
        if any(o.in_place for o in own)
    ]
    usual = float(np.median([*leads, *best] or [0]))
    needed = float(np.clip(0.5 * usual - 1.5, -0.5, SAME_FROM - GIVEN_ALLOWANCE))
    return [
        max(
            (
                replace(o.match, needed=max(needed, o.least_lead)) if o.in_place else o.match
                for o in own
            ),
            key=lambda match: (match.accepted, match.lead - 0.4 * match.needed),
        )
        for own in rated
    ]


def one_to_one(matches: Sequence[Match]) -> list[Match]:
    """The best first, and none that needs tissue that a better one has, on either slide."""
    kept: dict[Match, tuple[shapely.Geometry, ...]] = {}
    for match in sorted(matches, key=lambda match: -match.margin):
        own, other = match.pairing.fixed_piece, match.pairing.moving_piece
        back = ShiftField.plain(match.field.inverse_affine)
        areas = own.shape & back.moved(other), other.shape & match.field.moved(own)
        if not any(any(map(overlaps, areas, taken)) for taken in kept.values()):
            kept[match] = areas
    return list(kept)


def _fills(pairing: Pairing, field: ShiftField) -> bool:
    """Whether a torn part has the shape of the gap that its neighbours have left."""
    one, other = field.moved(pairing.fixed_piece), pairing.moving_piece.shape
    return bool((one & other).area > _FILLED * (one | other).area)


def _smaller_size(pairing: Pairing, field: ShiftField) -> float:
    return min(field.scale * pairing.fixed_piece.size, pairing.moving_piece.size)


def _agrees(pairing: Pairing, field: ShiftField, guide: ShiftField) -> bool:
    turned = guide.turn_to(field.affine[:, :2]) >= NEAR_DEGREES + 5
    return not turned and _lies_near(pairing, field, guide)


def _lies_near(pairing: Pairing, field: ShiftField, guide: ShiftField) -> bool:
    own, other = pairing.fixed_piece, pairing.moving_piece
    back = field.inverse_affine @ (*other.centre, 1)
    centre = (own.centre if field.scale * own.size < other.size else back)[None, None]
    apart = np.linalg.norm(field(centre) - guide(centre))
    return bool(apart < _DRIFT * _smaller_size(pairing, field))


def _outline_agreement(pairing: Pairing, field: ShiftField) -> float:
    """The share of the smaller piece's outline that lies along the other's."""
    shapes = field.moved(pairing.fixed_piece), pairing.moving_piece.shape
    within = _OUTLINE_WITHIN * _smaller_size(pairing, field)
    small, large = (shape.boundary for shape in sorted(shapes, key=shapely.area))
    points = shapely.line_interpolate_point(small, np.linspace(0, 1, 100), normalized=True)
    return float(shapely.dwithin(large, points, within).mean())
