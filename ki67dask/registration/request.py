"""One pair of slides to register: their transform, and the record of how good it is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ki67dask.errors import SlideError, UsageError
from ki67dask.registration.choice import SlidePieces, find_matches, is_main
from ki67dask.registration.density import Density
from ki67dask.registration.graph import Fit, fit_matches
from ki67dask.registration.identity import Match
from ki67dask.registration.landmarks import match_at
from ki67dask.registration.pieces import find_pieces
from ki67dask.registration.points import read_landmarks
from ki67dask.registration.result import describe_fit, describe_pieces, to_transform
from ki67dask.registration.transform import Coordinates, Frame, Transform
from ki67dask.slides.glass import estimate_glass, lighting_fault
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.resampling import Resampling
from ki67dask.slides.working import WorkingImage, survey_slide
from ki67dask.storage.files import encodable
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import fingerprint_of, versions

MIN_QUALITY = 0.4
FINEST_MPP = 2.0  # Serial sections hold different cells, so finer detail is not shared.
_UNKNOWN_SCALE_PX = 8192  # With no pixel size, a slide is shrunk to about a square of this side.
_SMALL_PX = 2048  # An image is not made smaller than this.
_FAR_LANDMARK = 0.04  # of the section's width
_SCALES_DIFFER = 1.25  # by more than cutting and mounting stretch a section


@dataclass(frozen=True)
class Registration:
    """`quality` is the mean confidence over the section, and `record` is registration.json."""

    record: dict[str, Any]
    transform: Transform | None  # None if it failed

    @property
    def status(self) -> str:
        return str(self.record["status"])

    @property
    def quality(self) -> float:
        return float(self.record["quality"])

    @property
    def message(self) -> str:
        return str(self.record["message"])


@dataclass(frozen=True)
class Request:
    fixed: Slide
    moving: Slide
    section: int | None = None
    moving_section: int | None = None
    landmarks: tuple[Coordinates, Coordinates] | None = None

    @classmethod
    def checked(
        cls,
        fixed: Slide,
        moving: Slide,
        section: int | None,
        moving_section: int | None,
        landmarks: Location | None,
    ) -> Request:
        for slide in (fixed, moving):
            if slide.header.colour == "fluorescence":
                raise SlideError(f"{slide.path} is not a brightfield scan; give one that is.")
        chosen = [number for number in (section, moving_section) if number is not None]
        if min(chosen, default=1) < 1:
            raise UsageError("Sections are numbered from 1; see the report.")
        marks = read_landmarks(landmarks) if landmarks else None
        for slide, points in zip((fixed, moving), marks or (), strict=False):
            if (points < 0).any() or (points > slide.header.levels[0]).any():
                raise UsageError(
                    f"{landmarks} has landmarks outside {slide.path}; give them in its "
                    "full-resolution pixels, and check which slide is the fixed one."
                )
        return cls(fixed, moving, section, moving_section, marks)

    @property
    def fingerprint(self) -> str:
        slides = [(slide.fingerprint, slide.mpp) for slide in (self.fixed, self.moving)]
        marks = self.landmarks and np.array(self.landmarks).tolist()
        return fingerprint_of(slides, self.section, self.moving_section, marks)


def align(
    request: Request, scratch: Location
) -> tuple[dict[str, Any], Transform | None, SlidePieces, SlidePieces]:
    """The record, the transform even if it failed, and the two slides as they were matched."""
    fixed = _find_tissue(request.fixed, request.section, scratch / "fixed.ome.zarr")
    moving = _find_tissue(request.moving, request.moving_section, scratch / "moving.ome.zarr")
    matches = _matches(request, fixed, moving)
    found = fit_matches(matches, fixed, moving) if matches else None
    frames = Frame.of(request.fixed), Frame.of(request.moving)
    transform = to_transform(found, *frames) if found else None
    return _record(request, fixed, moving, matches, found, transform), transform, fixed, moving


def _find_tissue(slide: Slide, chosen: int | None, path: Location) -> SlidePieces:
    mpp, side = slide.mpp or (1, 1), math.sqrt(math.prod(slide.bounds.shape))
    wanted = 1.05 * FINEST_MPP / min(mpp) if slide.mpp else 2 * side / _UNKNOWN_SCALE_PX
    factor = max(1, int(min(wanted, side / _SMALL_PX, 16)))
    resampling = Resampling.for_pixel_size(mpp, factor * min(mpp))
    read = survey_slide(WorkingImage.of(slide, resampling), path)
    pyramid, survey = read.pixels, read.survey
    assert isinstance(pyramid, Pyramid)
    if lighting_fault(survey) == "fluorescence":
        raise SlideError(f"{slide.path} is dark, as in fluorescence; give a brightfield scan.")
    density, pieces = find_pieces(Density(pyramid, estimate_glass(survey)))
    if pieces and (chosen or 0) > len(pieces):
        raise UsageError(
            f"{slide.path} has no section {chosen}, only {len(pieces)}; register with no section "
            "chosen, and see their numbers in the report."
        )
    return SlidePieces(density, pieces, chosen)


def _matches(request: Request, fixed: SlidePieces, moving: SlidePieces) -> list[Match]:
    if not (fixed.pieces and moving.pieces):
        return []
    own, other = fixed.density.pyramid, moving.density.pyramid
    if marks := request.landmarks:
        return [match_at(fixed, marks[0] / own.scale, moving, marks[1] / other.scale)]
    scale = own.mean_mpp / other.mean_mpp if own.mpp and other.mpp else None
    return find_matches(fixed, moving, scale)


def _record(
    request: Request,
    fixed: SlidePieces,
    moving: SlidePieces,
    matches: list[Match],
    found: Fit | None,
    transform: Transform | None,
) -> dict[str, Any]:
    names = [encodable(slide.path.name) for slide in (request.fixed, request.moving)]
    facts, own, other = describe_fit(found, transform), request.fixed.mpp, request.moving.mpp
    source, notes = "estimated", []
    fault = _failure_reason(request, fixed, moving, found, names)
    if own and other and facts["scale"]:
        ratio = facts["scale"] / math.sqrt(math.prod(own) / math.prod(other))
        if 1 / _SCALES_DIFFER < ratio < _SCALES_DIFFER:
            source = "pixel sizes"
        else:
            notes.append(
                f"By the slides' pixel sizes, the moving section is {ratio:.2f} times as wide as "
                "the fixed one; check them before you measure anything in µm."
            )
    if found and len(fixed.pieces) > len(used := found.pairing.fixed_piece.numbers):
        notes.append(
            f"Of the {len(fixed.pieces)} pieces on {names[0]}, the transform is valid only "
            f"for number{'s' if len(used) > 1 else ''} {', '.join(map(str, sorted(used)))}."
        )
    misses = None
    if found and transform and (marks := request.landmarks):
        misses = np.linalg.norm(transform.to_fixed(marks[1]) - marks[0], axis=1).round(1).tolist()
        far = _FAR_LANDMARK * (found.pairing.fixed_piece.size * fixed.density.pyramid.scale[0])
        if outliers := [str(number) for number, miss in enumerate(misses, 1) if miss > far]:
            notes.append(
                f"The images disagree with landmark {', '.join(outliers[:10])}; check the overlay."
            )
    return {
        "status": "failed" if fault else "ok",
        "message": fault or " ".join(notes),
        **facts,
        "landmark_misses_px": misses,
        "min_quality": MIN_QUALITY,
        "fixed_name": names[0],
        "moving_name": names[1],
        "scale_source": "landmarks" if request.landmarks else source,
        "sections": describe_pieces(fixed, "fixed_piece", matches, found),
        "moving_sections": describe_pieces(moving, "moving_piece", matches, found),
        "fingerprint": request.fingerprint,
        "versions": versions(),
    }


def _failure_reason(
    request: Request, fixed: SlidePieces, moving: SlidePieces, found: Fit | None, names: list[str]
) -> str:
    if not found:
        empty = names[1] if fixed.pieces else names[0]
        return f"No tissue was found on {empty}; check that it is the right scan."
    if not found.match.accepted:
        remedy = "and that each row marks one place" if request.landmarks else "or give --landmarks"
        return (
            "The slides share no more detail than unrelated tissue does; check that they are "
            f"sections of one block, {remedy}."
        )
    guided = request.landmarks or fixed.chosen or moving.chosen
    if not (guided or is_main(found.pairing, fixed, moving)):
        number = found.pairing.fixed_piece.numbers[0]
        return (
            "Only a smaller piece matches, as a control would; check that the slides are of one "
            f"block, or give --section {number} if that is the piece to use."
        )
    if found.quality < MIN_QUALITY:
        return (
            "Too little of the section could be aligned; see the confidence map in the report, "
            "and give landmarks or choose another section."
        )
    return ""
