"""One pair of slides to register: their transform, and the record of how good it is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ki67dask.errors import SlideError, UsageError
from ki67dask.registration.anchor import find_anchors
from ki67dask.registration.density import Density
from ki67dask.registration.fit import Fit
from ki67dask.registration.fragments import fit_fragments
from ki67dask.registration.landmarks import match_at
from ki67dask.registration.points import read_landmarks
from ki67dask.registration.result import SIDES, fragment_maps
from ki67dask.registration.tissue import SlidePieces, find_pieces
from ki67dask.registration.transform import FORMAT_VERSION, Coordinates, Frame, Transform
from ki67dask.registration.twins import find_twins
from ki67dask.registration.verdict import Verdict
from ki67dask.slides.glass import estimate_glass, lighting_fault
from ki67dask.slides.opener import Slide
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.resampling import Resampling
from ki67dask.slides.working import WorkingImage, survey_slide
from ki67dask.storage.files import encodable
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import fingerprint_of, versions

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
    def summary(self) -> str:
        """How much was registered, in a few words."""
        count = len(self.transform.fragments) if self.transform else 0
        own, other = (self.record[key] for key in ("registered_share", "moving_registered_share"))
        return (
            f"{own:.0%} of the fixed slide's tissue and {other:.0%} of the moving one's is "
            f"registered, in {count} fragment{'' if count == 1 else 's'}"
        )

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
        return fingerprint_of(FORMAT_VERSION, slides, self.section, self.moving_section, marks)


def align(
    request: Request, scratch: Location
) -> tuple[dict[str, Any], Transform | None, SlidePieces, SlidePieces]:
    """The record, the transform even if it failed, and the two slides as they were matched."""
    fixed = _find_tissue(request.fixed, request.section, scratch / "fixed.ome.zarr")
    moving = _find_tissue(request.moving, request.moving_section, scratch / "moving.ome.zarr")
    fits = sorted(_fits(request, fixed, moving), key=lambda fit: -fit.overlap["fixed"].area)
    passed = [fit for fit in fits if fit.passed]
    verdict = Verdict(
        {"fixed": fixed, "moving": moving},
        {side: encodable(getattr(request, side).path.name) for side in SIDES},
        fits,
        find_twins(passed, fixed, moving) if passed else [],
        bool(request.landmarks),
    )
    frames = Frame.of(request.fixed), Frame.of(request.moving)
    maps = fragment_maps(passed or fits[:1], fixed, moving)
    transform = Transform(*frames, maps) if maps else None
    return _record(request, verdict, transform), transform, fixed, moving


def _find_tissue(slide: Slide, chosen: int | None, path: Location) -> SlidePieces:
    mpp, side = slide.mpp or (1, 1), math.sqrt(math.prod(slide.bounds.shape))
    wanted = round(FINEST_MPP / min(mpp)) if slide.mpp else 2 * side / _UNKNOWN_SCALE_PX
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


def _fits(request: Request, fixed: SlidePieces, moving: SlidePieces) -> list[Fit]:
    if not (fixed.pieces and moving.pieces):
        return []
    own, other = fixed.density.pyramid, moving.density.pyramid
    if marks := request.landmarks:
        anchor = match_at(fixed, marks[0] / own.scale, moving, marks[1] / other.scale)
        return fit_fragments([anchor], fixed, moving, as_given=True)
    scale = own.mean_mpp / other.mean_mpp if own.mpp and other.mpp else None
    return fit_fragments(find_anchors(fixed, moving, scale), fixed, moving)


def _record(request: Request, verdict: Verdict, transform: Transform | None) -> dict[str, Any]:
    facts, own, other = verdict.facts(), request.fixed.mpp, request.moving.mpp
    source, notes = "estimated", [] if verdict.fault else verdict.notes()
    if own and other and facts["scale"]:
        ratio = facts["scale"] / math.sqrt(math.prod(own) / math.prod(other))
        if 1 / _SCALES_DIFFER < ratio < _SCALES_DIFFER:
            source = "pixel sizes"
        else:
            notes.append(
                f"By the slides' pixel sizes, the moving section is {ratio:.2f} times as wide as "
                "the fixed one; check them before you measure anything in µm."
            )
    misses = None
    if transform and (marks := request.landmarks):
        misses = np.linalg.norm(transform.to_fixed(marks[1]) - marks[0], axis=1).round(1).tolist()
        pairing = verdict.fits[0].match.pairing
        far = _FAR_LANDMARK * pairing.fixed_piece.size * pairing.fixed.pyramid.scale[0]
        if outliers := [str(number) for number, miss in enumerate(misses, 1) if miss > far]:
            notes.append(
                f"The images disagree with landmark {', '.join(outliers[:10])}; check the overlay."
            )
    return {
        "status": "failed" if verdict.fault else "ok",
        "message": verdict.fault or " ".join(notes),
        **facts,
        "landmark_misses_px": misses,
        "fixed_name": verdict.names["fixed"],
        "moving_name": verdict.names["moving"],
        "scale_source": "landmarks" if request.landmarks else source,
        "fingerprint": request.fingerprint,
        "versions": versions(),
    }
