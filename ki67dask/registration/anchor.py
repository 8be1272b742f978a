"""The first match of two slides, which shows that they are of one block, and at what scale."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from ki67dask.cluster.tasks import run_tasks
from ki67dask.registration.deform import Pairing
from ki67dask.registration.identity import Match, best_match
from ki67dask.registration.neighbours import (
    Candidate,
    lying_at,
    one_to_one,
    pair_up,
    rate_candidate,
)
from ki67dask.registration.pieces import Piece
from ki67dask.registration.search import around
from ki67dask.registration.splitting import segments
from ki67dask.registration.tissue import SlidePieces
from ki67dask.registration.torn import joint_lead, match_parts

_MOST_PAIRINGS = 12
_LAYOUT_FROM = 2.5  # the fragments' leads together, in standard deviations of chance
PoseSearch = tuple[Pairing, Sequence[float]]


def find_anchors(fixed: SlidePieces, moving: SlidePieces, scale: float | None) -> list[Match]:
    """The search widens until a match is accepted. If none is, this is the best attempt."""
    if parts := match_parts(fixed, moving, scale or moving.whole.size / fixed.whole.size):
        return parts
    matches: list[Match] = []
    for stage, searches in enumerate(_searches(fixed, moving, scale)):
        matches += best_matches(searches)
        if stage == 1 and not any(match.accepted for match in matches):
            matches += _by_layout(matches[0], fixed, moving)
        if any(match.accepted for match in matches):
            break
    return [max(matches, key=lambda match: match.margin)]


def best_matches(searches: Sequence[PoseSearch]) -> list[Match]:
    return run_tasks("Matching fragments", _match, searches)


def _by_layout(whole: Match, fixed: SlidePieces, moving: SlidePieces) -> list[Match]:
    """`whole` again, with the evidence of its fragments, each free to shift and turn a little."""
    if min(len(fixed.candidates), len(moving.candidates)) < 3:
        return []
    candidates = [
        Candidate.of(fixed, own, moving, other, whole.field, whole.field)
        for own in fixed.candidates[:_MOST_PAIRINGS]
        for other in lying_at(whole.field, own, moving.candidates)
    ]
    rated = run_tasks("Matching fragments", rate_candidate, candidates)
    placed = one_to_one([option.match for own in rated for option in own if option.in_place])
    if len(placed) < 3:
        return []
    return [replace(whole, lead=joint_lead(placed), needed=_LAYOUT_FROM)]


def _match(search: PoseSearch) -> Match:
    return best_match(*search)


def _searches(
    fixed: SlidePieces, moving: SlidePieces, scale: float | None
) -> Iterator[list[PoseSearch]]:
    def pairings(own: list[Piece], other: list[Piece], scale: float | None = None) -> list[Pairing]:
        ranks = sorted(product(range(len(own)), range(len(other))), key=lambda n: (max(n), min(n)))
        return [
            pair_up(fixed, own[one], moving, other[two], scale)
            for one, two in ranks[:_MOST_PAIRINGS]
        ]

    def by_size(pairing: Pairing, steps: int) -> PoseSearch:
        return pairing, around(pairing.moving_piece.size / pairing.fixed_piece.size, steps)

    # Fragments keep their places in the wax, so together they say more than any one alone.
    whole = Pairing(fixed.density, fixed.whole, moving.density, moving.whole)
    pairs = pairings(fixed.candidates, moving.candidates)
    likely = scale or moving.whole.size / fixed.whole.size
    several = pairings(fixed.candidates, moving.candidates, likely) if pairs[1:] else []
    lengths = [part for piece in fixed.candidates[:2] for part in segments(piece)]
    bent = [part for part in lengths if part not in fixed.pieces]
    yield [(whole, around(scale, 2)) if scale else by_size(whole, 3)]
    for some in (several[:4], several[4:], pairings(bent, moving.candidates[:2])):
        yield [(pairing, around(likely, 1)) for pairing in some]
    # From here on, assume that a file's pixel size is wrong, or that one slide has more tissue.
    yield [by_size(pairing, 3) for pairing in pairs[:9] if scale or several]
    yield [by_size(pairing, 14) for pairing in pairs[:4]]
