"""From two slides' pieces to one fitted transform: search, choose, join fragments, refine."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from ki67dask.cluster.pool import Pool
from ki67dask.registration.confidence import confidence_map
from ki67dask.registration.deform import Pairing
from ki67dask.registration.density import Density, Plane
from ki67dask.registration.field import Field
from ki67dask.registration.identity import Match, best_match, lands_on
from ki67dask.registration.pieces import Piece, joined
from ki67dask.registration.refine import bend, pixel_range, refine
from ki67dask.registration.search import SCALE_STEP

_MOST_SEARCHED = 6  # pieces of each slide
Job = tuple[Pairing, Sequence[float]]


@dataclass(frozen=True)
class Side:
    density: Density
    pieces: list[Piece]
    chosen: int | None = None  # the number of the piece that the user wants

    def searched(self, most: int) -> list[Piece]:
        if self.chosen:
            return [self.pieces[self.chosen - 1]]
        return sorted(self.pieces, key=lambda piece: -piece.area)[:most]

    @property
    def whole(self) -> Piece:
        return joined(self.searched(len(self.pieces)))


@dataclass(frozen=True, eq=False)
class Fit:
    """The maps have a value for each node of `field`."""

    match: Match
    pairing: Pairing  # the match's pieces, and the fragments that go with them
    field: Field
    confidence: Plane
    quality: float


def find_matches(fixed: Side, moving: Side, scale: float | None, pool: Pool) -> list[Match]:
    """Pairings of pieces, with the one to register first. The search widens until one holds."""
    matches: list[Match] = []
    for jobs in _searches(fixed, moving, scale):
        matches += pool.run("Matching pieces", _match, jobs)
        held = [match for match in matches if match.belief >= 0.5]
        if any(_share(match, fixed, moving) > 0.25 for match in held):
            break
    # Both slides may have a control, so the most tissue comes before the closest likeness.
    most = max((match.pairing.own.area for match in held), default=math.inf)
    return sorted(
        matches,
        key=lambda m: (m.belief < 0.5 or m.pairing.own.area < most / 2, m.belief < 0.5, -m.lead),
    )


def _share(match: Match, fixed: Side, moving: Side) -> float:
    """Of the largest piece, on the slide where that is smaller."""
    largest = fixed.searched(1)[0].area, moving.searched(1)[0].area / match.field.scale**2
    return match.pairing.own.area / min(largest)


def _match(job: Job) -> Match:
    return best_match(*job)


def _searches(fixed: Side, moving: Side, scale: float | None) -> Iterator[list[Job]]:
    def pairings(most: int) -> list[Pairing]:
        return [
            Pairing(fixed.density, own, moving.density, other)
            for own, other in product(fixed.searched(most), moving.searched(most))
        ]

    def around(centre: float, steps: int) -> list[float]:
        return [centre * SCALE_STEP**step for step in range(-steps, steps + 1)]

    def by_size(pairing: Pairing, steps: int) -> Job:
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


def fit(matches: Sequence[Match], fixed: Side, moving: Side, pool: Pool) -> Fit:
    """Refine the first of `matches`, with the fragments that lie with it on both slides."""
    match = matches[0]
    pairing, field = _with_fragments(matches, fixed, moving)
    field = bend(pairing, field, pool)
    if match.belief >= 0.5:  # If not, the attempt is only for the user to look at.
        field = refine(pairing, field, pool)
    there = field(field.nodes)
    confidence = match.belief * confidence_map(pairing, field, pixel_range(pairing, field)[0], pool)
    confidence *= lands_on(pairing.other, there, field.step * field.scale)

    def in_place(piece: Piece) -> bool:
        inside = field.mask(piece) > 0
        return bool(inside.any() and confidence[inside].mean() >= 0.5)

    # A piece that only happens to fall on other tissue is no part of the section.
    others = [p for p in fixed.pieces if p.numbers[0] in pairing.own.numbers]
    main = match.pairing.own
    if len(main.numbers) > 1:
        main = next((p for p in fixed.searched(len(others)) if in_place(p)), fixed.searched(1)[0])
    own = joined([main, *(p for p in others if p.numbers != main.numbers and in_place(p))])
    inside = field.mask(own) > 0
    reached = [
        p
        for p in moving.pieces
        if lands_on(p, there, field.step * field.scale)[inside].mean() > 0.02
    ]
    other = joined(
        sorted(reached, key=lambda p: (p.numbers != match.pairing.other.numbers, -p.area))
        or [match.pairing.other]
    )
    confidence *= field.mask(own, rim=1)
    smaller = min(inside.sum(), other.area / (field.step * field.scale) ** 2)
    quality = min(float(confidence[inside].sum() / max(smaller, 1)), match.belief)
    return Fit(match, replace(pairing, own=own, other=other), field, confidence, quality)


def _with_fragments(matches: Sequence[Match], fixed: Side, moving: Side) -> tuple[Pairing, Field]:
    """Fragments drift apart on the water bath, so each starts from its own pose if it has one."""
    main = matches[0]
    posed = [main]
    for match in matches[1:]:
        new = all(
            set(match.pairing.own.numbers).isdisjoint(m.pairing.own.numbers)
            and set(match.pairing.other.numbers).isdisjoint(m.pairing.other.numbers)
            for m in posed
        )
        if new and match.belief >= 0.5 and _lies_with(match, main):
            posed.append(match)
    own, everything = joined([match.pairing.own for match in posed]), joined(moving.pieces)
    for piece in fixed.pieces:
        start = Field.plain(main.field.affine).on(piece, piece.size / 60)
        landed = lands_on(everything, start(start.nodes), start.step * start.scale)
        if piece.numbers[0] not in own.numbers and landed[start.mask(piece) > 0].mean() > 0.5:
            own = joined([own, piece])
    pairing = replace(main.pairing, own=own, other=everything)
    if len(posed) == 1:
        return pairing, main.field
    field = main.field.on(own, pixel_range(pairing, main.field)[0])
    away = [
        cv2.distanceTransform((field.mask(m.pairing.own) == 0).view(np.uint8), 2, 3) for m in posed
    ]
    weights = (np.array(away) + 0.3)[..., None] ** -2.0
    targets = np.sum(weights * [match.field(field.nodes) for match in posed], 0) / weights.sum(0)
    return pairing, field.through(targets)


def _lies_with(match: Match, main: Match) -> bool:
    turn = np.linalg.solve(main.field.affine[:, :2], match.field.affine[:, :2])
    outline = np.concatenate(match.pairing.own.outlines)[None]
    apart = np.linalg.norm(match.field(outline) - main.field(outline), axis=-1).mean()
    near = apart < 0.3 * main.field.scale * main.pairing.own.size
    return bool(near and np.linalg.norm(turn - np.eye(2), 2) < 0.35)
