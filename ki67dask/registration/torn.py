"""A section that is whole on one slide and in parts on the other, put together like a jigsaw.

A part of a distant section has too little detail to be placed alone. But each part that is placed
leaves less room for the rest, and wrong poses do not fit together.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import shapely

from ki67dask.cluster.tasks import run_tasks
from ki67dask.registration.deform import Pairing
from ki67dask.registration.field import ShiftField
from ki67dask.registration.identity import Match, rate_another, rate_poses
from ki67dask.registration.jigsaw import CONTINUOUS, join_parts
from ki67dask.registration.neighbours import pair_up
from ki67dask.registration.pieces import Piece, polygons_of
from ki67dask.registration.search import around, search
from ki67dask.registration.tissue import SlidePieces

_MOST_PARTS = 12
_TORN_BELOW = 0.85  # the largest piece's size, over that of the other slide's
_SMALLEST = 0.03  # of the section's area
_PART_LEAD = 0.7  # that a part needs, unless all of them fill the section
_FIRSTS = 3  # poses to start from
_CLEAR_LEAD = 1.3  # With no such pose left, the parts are sought again in the gap.
_BEST_FOUND = 0.8  # added to the lead of the search's best pose, which is usually the true one
_OVERHANG = 0.03  # of the section's width
_MOST_OUTSIDE = 0.2  # of a part: on another, or off the section
_ADDED_FROM = 0.5  # More than `CONTINUOUS`, since it is the best of several poses.
_MOSTLY, _FILLED = 0.7, 0.9  # of the section is covered
_FILLED_FROM, _UNFILLED_FROM = 1.8, 2.8  # the parts' leads together


def match_parts(fixed: SlidePieces, moving: SlidePieces, scale: float) -> list[Match]:
    """A match for each part that fits; none if the slides are not such a pair."""
    own, other = fixed.candidates[:_MOST_PARTS], moving.candidates[:_MOST_PARTS]
    ratio = scale * own[0].size / other[0].size
    if _TORN_BELOW < ratio < 1 / _TORN_BELOW:
        return []
    pieces = product(own[:1], other) if ratio > 1 else product(own, other[:1])
    parts = [
        pair_up(fixed, one, moving, two, scale, torn="moving" if ratio > 1 else "fixed")
        for one, two in pieces
        if _SMALLEST < scale**2 * one.area / two.area < 1 / _SMALLEST
    ]
    if len(parts) < 3:
        return []
    rated = run_tasks("Matching fragments", partial(rate_poses, scales=around(scale, 1)), parts)
    firsts = {(m, n): _merit(m, poses) for n, poses in enumerate(rated) for m in poses}
    for first, number in sorted(firsts, key=firsts.__getitem__, reverse=True)[:_FIRSTS]:
        if firsts[first, number] < _PART_LEAD:
            break
        rest = [part for n, part in enumerate(zip(parts, rated, strict=True)) if n != number]
        placed, filled = _assemble(first, _section(parts[0]), rest, scale)
        least = -_PART_LEAD if filled > _FILLED and len(placed) == len(parts) else _PART_LEAD
        kept = [replace(match, needed=least) for match in placed if match.lead > least]
        fitting = filled > _MOSTLY and joint_lead(placed) > _FILLED_FROM
        if kept[1:] and (fitting or joint_lead(kept) > _UNFILLED_FROM):
            joined = _join(placed, list(zip(parts, rated, strict=True)))
            sure = [replace(m, needed=-_PART_LEAD) for m in joined if m.lead > -_PART_LEAD]
            return sure + [match for match in kept if not _is_among(match, sure)]
    return []


def joint_lead(matches: Sequence[Match]) -> float:
    return sum(match.lead for match in matches) / math.sqrt(len(matches))


def _assemble(
    first: Match, section: Piece, rest: list[tuple[Pairing, list[Match]]], scale: float
) -> tuple[list[Match], float]:
    """The parts that fit beside `first`, the clearest first, and the share that they cover."""
    placed, room = [first], _room(section, [first])
    while rest:
        options = _options(rest, first, room)
        if max(options.values(), default=0) < _CLEAR_LEAD:
            gap = _gap(section, room)
            found = run_tasks("Matching fragments", partial(_place_in, gap, first, scale), rest)
            rest = [(part, poses) for (part, _), poses in zip(rest, found, strict=True)]
            if not (options := _options(rest, first, room)):
                break
        placed.append(max(options, key=options.__getitem__))
        room -= _covered(placed[-1])
        rest = [(part, poses) for part, poses in rest if placed[-1] not in poses]
    return placed, 1 - (section.shape & room).area / section.area


def _join(placed: list[Match], parts: list[tuple[Pairing, list[Match]]]) -> list[Match]:
    """The parts whose tissue runs on into each other's, in their joint pose."""
    joined = _continuous(placed)
    for pairing, poses in parts:
        if joined and not _is_among(poses[0], joined):
            joined = _with_part(joined, pairing, poses)
    return joined


def _with_part(joined: list[Match], pairing: Pairing, poses: list[Match]) -> list[Match]:
    """With one more part, if its tissue runs on from theirs in any pose. It may overhang."""
    first, section = joined[0], _section(pairing)
    found = _search_gap(_gap(section, _room(section, joined)), first, first.field.scale, pairing)
    options = [*poses, *(replace(poses[0], field=field) for field in found)]
    beside = _room(section, joined, overhang=1)
    tried = [
        join_parts([*joined, match])[-1]
        for match in options
        if first.field.mirrors_as(match.field) and _outside(match, beside) < 2 * _MOST_OUTSIDE
    ]
    fitting = [pair for pair in tried if _outside(pair[0], beside) < _MOST_OUTSIDE / 2]
    best, runs_on = max(fitting, key=lambda pair: pair[1], default=(first, 0))
    if runs_on < _ADDED_FROM:
        return joined
    rated = rate_another(poses[0], pairing, best.field)
    return _continuous([*joined, replace(rated, field=best.field)])


def _continuous(matches: list[Match]) -> list[Match]:
    """Those that join. One that does not pulls the others out of place, so they join again."""
    if len(matches) < 2:
        return []
    joined, runs_on = zip(*join_parts(matches), strict=True)
    worst = int(np.argmin(runs_on))
    if runs_on[worst] >= CONTINUOUS:
        return list(joined)
    return _continuous(matches[:worst] + matches[worst + 1 :])


def _is_among(match: Match, matches: Sequence[Match]) -> bool:
    return _part(match).numbers in [_part(other).numbers for other in matches]


def _room(section: Piece, placed: Sequence[Match], overhang: float = _OVERHANG) -> shapely.Geometry:
    covered = shapely.union_all(list(map(_covered, placed)))
    return section.shape.buffer(overhang * section.size, 2) - covered


def _gap(section: Piece, room: shapely.Geometry) -> Piece:
    return Piece(section.numbers, shapely.MultiPolygon(polygons_of([room])))


def _outside(match: Match, room: shapely.Geometry) -> float:
    there = _covered(match)
    return float((there - room).area / there.area)


def _options(
    parts: list[tuple[Pairing, list[Match]]], first: Match, room: shapely.Geometry
) -> dict[Match, float]:
    """The merit of each pose that fits in `room`. A part's first pose is the search's best."""
    merits = {}
    for _, poses in parts:
        for match in poses:
            outside = _outside(match, room)
            if first.field.mirrors_as(match.field) and outside < _MOST_OUTSIDE:
                merits[match] = _merit(match, poses) - 10 * outside
    return merits


def _merit(match: Match, poses: list[Match]) -> float:
    return match.lead + (_BEST_FOUND if match is poses[0] else 0)


def _place_in(
    gap: Piece, first: Match, scale: float, part: tuple[Pairing, list[Match]]
) -> list[Match]:
    """The part's poses, now headed by its best one in `gap`."""
    pairing, poses = part
    for field in _search_gap(gap, first, scale, pairing):
        best = next((match for match in poses if _is_near(match, field)), None)
        best = best or rate_another(poses[0], pairing, field)
        return [best, *(match for match in poses if match is not best)]
    return poses


def _search_gap(gap: Piece, first: Match, scale: float, pairing: Pairing) -> list[ShiftField]:
    own, other = (pairing.fixed_piece, gap) if pairing.fixed.only else (gap, pairing.moving_piece)
    within = replace(pairing, fixed_piece=own, moving_piece=other)
    found = search(within, scale, confine=0.7) if gap.area else []
    return [pose.field for pose in found if first.field.mirrors_as(pose.field)]


def _part(match: Match) -> Piece:
    return match.pairing.fixed.only or match.pairing.moving_piece


def _is_near(match: Match, field: ShiftField) -> bool:
    own = match.pairing.fixed_piece
    outline = np.concatenate(own.outlines)[None]
    apart = np.linalg.norm(match.field(outline) - field(outline), axis=-1).mean()
    return bool(apart < 0.08 * field.scale * own.size)


def _section(pairing: Pairing) -> Piece:
    return pairing.moving_piece if pairing.fixed.only else pairing.fixed_piece


def _covered(match: Match) -> shapely.Geometry:
    """Where a part lies on the whole section."""
    if match.pairing.fixed.only:
        return match.field.moved(match.pairing.fixed.only)
    return ShiftField.plain(match.field.inverse_affine).moved(match.pairing.moving_piece)
