"""Whether a pair is registered, and the record that says so."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ki67dask.registration.fit import MIN_QUALITY, Fit
from ki67dask.registration.fragment_map import Side
from ki67dask.registration.pieces import Piece
from ki67dask.registration.result import (
    SIDES,
    describe_fit,
    describe_pieces,
    outline_of,
    stained_areas,
)
from ki67dask.registration.tissue import SlidePieces
from ki67dask.registration.twins import Twin

_BESIDE_ONE, _BESIDE_SEVERAL = 0.15, 1.0  # unmatched tissue on both slides, over what matched
_MEAN_LEAD = 0.7  # of the registered fragments, by area
_NAMED_FROM = 0.02  # of a slide's tissue; smaller fragments are left out of the message


@dataclass(frozen=True)
class Verdict:
    slides: dict[Side, SlidePieces]
    names: dict[Side, str]
    fits: Sequence[Fit]  # the largest first
    twins: Sequence[Twin]
    landmarks: bool

    @cached_property
    def passed(self) -> list[Fit]:
        return [fit for fit in self.fits if fit.passed]

    @cached_property
    def fault(self) -> str:
        """Why the pair failed; empty if it did not."""
        if empty := [self.names[side] for side in SIDES if not self.slides[side].pieces]:
            return f"No tissue was found on {empty[0]}; check that it is the right scan."
        if not any(fit.match.accepted for fit in self.fits) or self._layout_alone():
            remedy = (
                "and that each row marks one place" if self.landmarks else "or give --landmarks"
            )
            return (
                "The slides share no more detail than unrelated tissue does; check that they are "
                f"sections of one block, {remedy}."
            )
        if not self.passed:
            return (
                "Too little of the section could be aligned; see the confidence map in the report, "
                "and give landmarks or choose another section."
            )
        chosen = self.landmarks or any(slide.chosen for slide in self.slides.values())
        if not chosen and self._may_be_a_control():
            return (
                "Only a part of each slide matches, as a control would; check that the slides are "
                f"of one block, or give --section {self.passed[0].fixed.numbers[0]} if that is the "
                "piece to use."
            )
        return ""

    def notes(self) -> list[str]:
        notes = []
        for side in SIDES:
            name, least = self.names[side], _NAMED_FROM * self.slides[side].whole.area
            if twins := sorted(self._twins(side)):
                option = "--section" if side == "fixed" else "--moving-section"
                notes.append(
                    f"The match is ambiguous: on {name}, {_listed(twins)} "
                    f"{'match' if twins[1:] else 'matches'} too; give {option} N to choose."
                )
            if left := sorted(p.numbers[0] for p in self._unmatched(side) if p.area > least):
                notes.append(
                    f"On {name}, {_listed(left)} {'are' if left[1:] else 'is'} not registered."
                )
        return notes

    def facts(self) -> dict[str, Any]:
        """The pose is the largest fragment's, and the quality is the mean of all, by area."""
        shown, kept = self.passed or self.fits[:1], [] if self.fault else self.passed
        facts = describe_fit(shown[0] if shown else None) | {"min_quality": MIN_QUALITY}
        if shown:
            areas = [fit.overlap["fixed"].area + 1 for fit in shown]
            facts["quality"] = round(float(np.average([f.quality for f in shown], None, areas)), 3)
        for side, prefix in zip(SIDES, ("", "moving_"), strict=True):
            slide = self.slides[side]
            areas, registered = stained_areas(slide, [getattr(fit, side) for fit in kept]).T
            shares = (registered / areas.clip(1)).tolist()
            share = float(registered.sum() / max(areas.sum(), 1))
            used = self._used(side) if kept else set()
            facts[f"{prefix}registered_share"] = round(share, 3)
            matching = self._used(side) | self._twins(side)
            facts[f"{prefix}sections"] = describe_pieces(slide, shares, used, matching)
        facts["fragments"] = [
            describe_fit(fit)
            | {
                "status": "ok" if fit in kept else "failed",
                "outline": outline_of(fit.overlap["fixed"], self.slides["fixed"]),
                "moving_outline": outline_of(fit.overlap["moving"], self.slides["moving"]),
            }
            for fit in sorted(self.fits, key=lambda fit: not fit.passed)
        ]
        facts["ambiguous"] = [
            {"side": twin.side, "section": twin.number, "matches": twin.matches}
            for twin in self.twins
        ]
        return facts

    def _used(self, side: Side) -> set[int]:
        return {number for fit in self.passed for number in getattr(fit, side).numbers}

    def _twins(self, side: Side) -> set[int]:
        return {twin.number for twin in self.twins if twin.side == side}

    def _unmatched(self, side: Side) -> list[Piece]:
        matching = self._used(side) | self._twins(side)
        return [p for p in self.slides[side].candidates if p.numbers[0] not in matching]

    def _layout_alone(self) -> bool:
        """Two microarrays of one design match as wholes, though their cores do not."""
        areas = [fit.overlap["fixed"].area + 1 for fit in self.passed]
        leads = [fit.match.lead for fit in self.passed]
        return bool(leads and np.average(leads, None, areas) < _MEAN_LEAD)

    def _may_be_a_control(self) -> bool:
        """Both slides have other tissue that does not match. A control is not repeated."""
        several = self.twins or any(len(self._used(side)) > 1 for side in SIDES)
        return all(
            sum(piece.area for piece in self._unmatched(side))
            > (_BESIDE_SEVERAL if several else _BESIDE_ONE)
            * sum(self.slides[side].pieces[number - 1].area for number in self._used(side))
            for side in SIDES
        )


def _listed(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - 10} more" if numbers[10:] else ""
    return f"section{'s' if numbers[1:] else ''} {', '.join(map(str, numbers[:10]))}{more}"
