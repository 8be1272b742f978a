"""Register fragment after fragment, until no tissue that is left on both slides matches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from ki67dask.cluster.tasks import run_tasks
from ki67dask.registration.fit import Fit, fit_match
from ki67dask.registration.identity import Match
from ki67dask.registration.neighbours import (
    Candidate,
    best_options,
    local_pose,
    lying_at,
    one_to_one,
    rate_candidate,
)
from ki67dask.registration.pieces import Piece, joined
from ki67dask.registration.splitting import remainder, segments
from ki67dask.registration.tissue import SlidePieces

_SMALLEST_PART = 0.06  # of its fragment
_SMALLEST_ALONE = 0.1  # of the largest fragment's area; a smaller one matches only in place
_MOST_UNGUIDED = 36  # pairings in a round
_Trial = tuple[Piece, Piece, Fit | Match | None]  # the two pieces, and what guides the pose


def fit_fragments(
    anchors: list[Match], fixed: SlidePieces, moving: SlidePieces, *, as_given: bool = False
) -> list[Fit]:
    """Every fit that was made, passed or not. `as_given` fits the anchor's fragments as one."""
    anchor = anchors[0]
    work = _Work(anchor, fixed, moving, fixed.candidates, moving.candidates)
    pieces = anchor.pairing.fixed_piece, anchor.pairing.moving_piece
    if as_given or not anchor.accepted or all(len(piece.numbers) == 1 for piece in pieces):
        work.fit(anchors)
    while anchor.accepted and any(work.match(some) for some in work.candidates()):
        pass
    return work.fits or [fit_match(anchor)]


@dataclass
class _Work:
    anchor: Match
    fixed: SlidePieces
    moving: SlidePieces
    own: list[Piece]  # the tissue that is not yet registered, on each slide
    other: list[Piece]
    fits: list[Fit] = field(default_factory=list)
    tried: set[_Trial] = field(default_factory=set)

    @property
    def passed(self) -> list[Fit]:
        return [fit for fit in self.fits if fit.passed]

    def candidates(self) -> Iterator[list[Candidate]]:
        """The likeliest first: in place, then anywhere, and then with long cores cut in lengths."""
        for _ in range(2):
            yield self._new(self._in_place())
            yield self._new(self._anywhere())
            self.own = [part for piece in self.own for part in segments(piece)]

    def match(self, candidates: Sequence[Candidate]) -> bool:
        """Whether any was registered."""
        rated = run_tasks("Matching fragments", rate_candidate, candidates)
        matches = best_options(rated, [fit.match.lead for fit in self.passed])
        return self.fit(one_to_one([match for match in matches if match.accepted]))

    def fit(self, matches: Sequence[Match]) -> bool:
        size = self.fixed.whole.size
        matches = [replace(m, pairing=replace(m.pairing, tissue_size=size)) for m in matches]
        matches.sort(key=lambda match: -match.pairing.fixed_piece.area)  # for the workers' balance
        # One fragment shares out its blocks instead.
        fits = (
            run_tasks("Fitting fragments", fit_match, matches)
            if matches[1:]
            else list(map(fit_match, matches))
        )
        self.fits += fits
        passed = [fit for fit in fits if fit.passed]
        self.own = left_over(self.own, [fit.taken("fixed") for fit in passed], self.fixed)
        self.other = left_over(self.other, [fit.taken("moving") for fit in passed], self.moving)
        return bool(passed)

    def _new(self, trials: Sequence[_Trial]) -> list[Candidate]:
        new = [trial for trial in trials if trial not in self.tried]
        self.tried |= {(own, other, by) for own, other, guide in new for by in (None, guide)}
        candidates, torn = [], self.anchor.pairing.inner
        for own, other, by in new:
            guide = local_pose(by.field, own) if by else None
            candidate = Candidate.of(self.fixed, own, self.moving, other, self.anchor.field, guide)
            candidates.append(
                replace(candidate, doubted=self._doubted(own), torn=torn, proven=True)
            )
        return candidates

    def _doubted(self, own: Piece) -> bool:
        """Whether a fit lays it on tissue already, though with no confidence."""
        fitted = joined([fit.overlap["fixed"] for fit in self.passed]).shape
        return bool((own.shape & fitted).area > 0.7 * own.area)

    def _in_place(self) -> list[_Trial]:
        """Each piece, and what lies where its nearest registered neighbour puts it."""
        trials: list[_Trial] = []
        least = _SMALLEST_ALONE * self.fixed.candidates[0].area
        for own in self.own:
            if own.area < least and self._doubted(own):  # Neither contents nor place could vouch.
                continue
            by = (
                min(self.passed, key=lambda fit: fit.fixed.shape.distance(own.shape), default=None)
                or self.anchor
            )
            under = lying_at(local_pose(by.field, own), own, self.other)
            trials += [(own, other, by) for other in under]
        return trials

    def _anywhere(self) -> list[_Trial]:
        """The pairs of larger pieces that are not yet tried, those most alike in size first."""
        scale = self.anchor.field.scale
        least = _SMALLEST_ALONE * min(
            scale**2 * self.fixed.candidates[0].area, self.moving.candidates[0].area
        )
        free = [own for own in self.own if own.area > least / scale**2 and not self._doubted(own)]
        pairs = [
            (own, other, None)
            for own, other in product(free, self.other)
            if other.area > least and (own, other, None) not in self.tried
        ]
        pairs.sort(key=lambda pair: abs(math.log(scale * pair[0].size / pair[1].size)))
        return [*pairs[:_MOST_UNGUIDED]]


def left_over(pieces: list[Piece], taken: list[Piece], side: SlidePieces) -> list[Piece]:
    shapes = [piece.shape for piece in taken]
    return [
        part
        for piece in pieces
        for part in remainder(piece, shapes, _SMALLEST_PART * side.fragment_of(piece).area)
    ]
