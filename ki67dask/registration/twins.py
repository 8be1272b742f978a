"""Tissue that was left over, but matches registered tissue too: another section of the ribbon."""

from collections.abc import Sequence
from dataclasses import dataclass

from ki67dask.registration.anchor import best_matches
from ki67dask.registration.deform import Pairing
from ki67dask.registration.field import ShiftField
from ki67dask.registration.fit import Fit
from ki67dask.registration.fragment_map import Side
from ki67dask.registration.pieces import Piece, joined, overlaps
from ki67dask.registration.tissue import SlidePieces

_MOST_TRIED = 6  # fragments of each slide
_SMALLEST = 0.1  # of the largest registered fragment's area


@dataclass(frozen=True, order=True)
class Twin:
    side: Side
    number: int  # of the fragment on `side` that was not used
    matches: int  # the fragment on the other slide


def find_twins(fits: Sequence[Fit], fixed: SlidePieces, moving: SlidePieces) -> list[Twin]:
    slides: dict[Side, SlidePieces] = {"fixed": fixed, "moving": moving}
    used = {side: joined([fit.overlap[side] for fit in fits]) for side in slides}
    trials: list[tuple[Side, Pairing]] = []
    for side, slide in slides.items():
        least = _SMALLEST * max(fit.overlap[side].area for fit in fits)
        spare = [
            p for p in slide.candidates if p.area > least and p.numbers[0] not in used[side].numbers
        ]
        for piece in spare[:_MOST_TRIED] + ([joined(spare)] if spare[1:] else []):
            pieces = used | {side: piece}
            trials.append(
                (side, Pairing(fixed.density, pieces["fixed"], moving.density, pieces["moving"]))
            )
    matches = best_matches([(pairing, [fits[0].field.scale]) for _, pairing in trials])
    twins = set()
    for (side, pairing), match in zip(trials, matches, strict=True):
        if not match.accepted:
            continue
        own: Piece = getattr(pairing, f"{side}_piece")
        field = match.field if side == "fixed" else ShiftField.plain(match.field.inverse_affine)
        for number in own.numbers:
            there = field.moved(slides[side].pieces[number - 1])
            under = (fit.overlap["moving" if side == "fixed" else "fixed"] for fit in fits)
            twins |= {Twin(side, number, p.numbers[0]) for p in under if overlaps(there, p.shape)}
    return sorted(twins)
