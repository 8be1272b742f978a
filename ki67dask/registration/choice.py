"""Which piece of one slide is which piece of the other."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from ki67dask.cluster.tasks import run_tasks
from ki67dask.registration.deform import Pairing
from ki67dask.registration.density import Density
from ki67dask.registration.identity import Match, best_match
from ki67dask.registration.pieces import Piece, joined
from ki67dask.registration.search import SCALE_STEP

_MOST_SEARCHED = 6  # pieces of each slide
PoseSearch = tuple[Pairing, Sequence[float]]


@dataclass(frozen=True)
class SlidePieces:
    density: Density
    pieces: list[Piece]
    chosen: int | None = None  # the number of the piece that the user wants

    def candidates(self, most: int | None = None) -> list[Piece]:
        if self.chosen:
            return [self.pieces[self.chosen - 1]]
        return sorted(self.pieces, key=lambda piece: -piece.area)[:most]

    @property
    def whole(self) -> Piece:
        return joined(self.candidates())


def find_matches(fixed: SlidePieces, moving: SlidePieces, scale: float | None) -> list[Match]:
    """Pairings of pieces, best first. The search widens until one is accepted."""
    matches: list[Match] = []
    for searches in _searches(fixed, moving, scale):
        matches += run_tasks("Matching pieces", _match, searches)
        accepted = [match for match in matches if match.accepted]
        if any(is_main(match.pairing, fixed, moving) for match in accepted):
            break
    # Both slides may have a control, so a large piece ranks above a closer match.
    most = max((match.pairing.fixed_piece.area for match in accepted), default=math.inf)

    def merit(match: Match) -> tuple[bool, bool, float]:
        large = match.pairing.fixed_piece.area >= most / 2
        return match.accepted and large, match.accepted, match.lead

    return sorted(matches, key=merit, reverse=True)


def is_main(pairing: Pairing, fixed: SlidePieces, moving: SlidePieces) -> bool:
    """False for a fragment, or a control, that lies beside larger tissue on both slides."""
    return any(
        sum(side.pieces[number - 1].area for number in piece.numbers)
        > 0.7 * side.candidates(1)[0].area
        for side, piece in ((fixed, pairing.fixed_piece), (moving, pairing.moving_piece))
    )


def _match(search: PoseSearch) -> Match:
    return best_match(*search)


def _searches(
    fixed: SlidePieces, moving: SlidePieces, scale: float | None
) -> Iterator[list[PoseSearch]]:
    def pairings(most: int) -> list[Pairing]:
        return [
            Pairing(fixed.density, own, moving.density, other)
            for own, other in product(fixed.candidates(most), moving.candidates(most))
        ]

    def around(centre: float, steps: int) -> list[float]:
        return [centre * SCALE_STEP**step for step in range(-steps, steps + 1)]

    def by_size(pairing: Pairing, steps: int) -> PoseSearch:
        return pairing, around(pairing.moving_piece.size / pairing.fixed_piece.size, steps)

    pairs, whole = pairings(_MOST_SEARCHED), []
    if len(pairs) > 1:  # A section may be in many fragments, each too small to match alone.
        whole = [Pairing(fixed.density, fixed.whole, moving.density, moving.whole)]
    if scale:
        yield [(pairing, around(scale, 1)) for pairing in pairs]
        yield [(pairing, around(scale, 1)) for pairing in whole]
        pairs = pairings(2)  # From here on, assume that a file's pixel size is wrong.
    yield [by_size(pairing, 3) for pairing in pairs]
    yield [by_size(pairing, 3) for pairing in whole]
    yield [by_size(pairing, 14) for pairing in pairings(2)]
