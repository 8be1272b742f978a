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
class Side:
    density: Density
    pieces: list[Piece]
    chosen: int | None = None  # the number of the piece that the user wants

    def searched(self, most: int | None = None) -> list[Piece]:
        if self.chosen:
            return [self.pieces[self.chosen - 1]]
        return sorted(self.pieces, key=lambda piece: -piece.area)[:most]

    @property
    def whole(self) -> Piece:
        return joined(self.searched())


def find_matches(fixed: Side, moving: Side, scale: float | None) -> list[Match]:
    """Pairings of pieces, with the one to register first. The search widens until one holds."""
    matches: list[Match] = []
    for jobs in _searches(fixed, moving, scale):
        matches += run_tasks("Matching pieces", _match, jobs)
        held = [match for match in matches if match.accepted]
        if any(is_main(match.pairing, fixed, moving) for match in held):
            break
    # Both slides may have a control, so the most tissue comes before the closest similarity.
    most = max((match.pairing.own.area for match in held), default=math.inf)

    def merit(match: Match) -> tuple[bool, bool, float]:
        return match.accepted and match.pairing.own.area >= most / 2, match.accepted, match.lead

    return sorted(matches, key=merit, reverse=True)


def is_main(pairing: Pairing, fixed: Side, moving: Side) -> bool:
    """False for a scrap, or a control, that lies beside larger tissue on both slides."""
    return any(
        sum(side.pieces[number - 1].area for number in piece.numbers)
        > 0.7 * side.searched(1)[0].area
        for side, piece in ((fixed, pairing.own), (moving, pairing.other))
    )


def _match(job: PoseSearch) -> Match:
    return best_match(*job)


def _searches(fixed: Side, moving: Side, scale: float | None) -> Iterator[list[PoseSearch]]:
    def pairings(most: int) -> list[Pairing]:
        return [
            Pairing(fixed.density, own, moving.density, other)
            for own, other in product(fixed.searched(most), moving.searched(most))
        ]

    def around(centre: float, steps: int) -> list[float]:
        return [centre * SCALE_STEP**step for step in range(-steps, steps + 1)]

    def by_size(pairing: Pairing, steps: int) -> PoseSearch:
        return pairing, around(pairing.other.size / pairing.own.size, steps)

    pairs, whole = pairings(_MOST_SEARCHED), []
    if len(pairs) > 1:  # A section may be in many fragments, none of them telling alone.
        whole = [Pairing(fixed.density, fixed.whole, moving.density, moving.whole)]
    if scale:
        yield [(pairing, around(scale, 1)) for pairing in pairs]
        yield [(pairing, around(scale, 1)) for pairing in whole]
        pairs = pairings(2)  # What is left is the chance that a file's pixel size is wrong.
    yield [by_size(pairing, 3) for pairing in pairs]
    yield [by_size(pairing, 3) for pairing in whole]
    yield [by_size(pairing, 14) for pairing in pairings(2)]
