"""Before a slide is scored: register its H&E section, and carry the outline drawn on that."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ki67dask.analysis.file_names import (
    CARRIED_ROI,
    HE_REGISTRATION,
    MEASUREMENTS,
    REGISTRATION,
    REPORT,
)
from ki67dask.analysis.he_facts import CarriedOutline, HeFacts
from ki67dask.analysis.he_outline import outline_shares
from ki67dask.analysis.request import ScoreRequest
from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.method import Job
from ki67dask.errors import SlideError, UsageError
from ki67dask.registration.request import Registration, Request
from ki67dask.scoring.row import SlideScore
from ki67dask.slides.opener import open_slide
from ki67dask.slides.region import read_region
from ki67dask.storage.files import encodable, make_folder, replace_bytes
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import hash_of, read_stamped
from ki67dask.workflows.carry import carry
from ki67dask.workflows.register import REGISTRATION_FILES, run_request, stored_registration

Scorer = Callable[[ScoreRequest, Location, Location | None], dict[str, Any]]


def with_he(job: Job, entry: SlideEntry, request: ScoreRequest, score: Scorer) -> Job:
    """`job` would score the slide alone, by giving `request` to `score`."""
    he = entry.he
    assert he
    try:
        fixed = open_slide(he.path, mpp=he.mpp)
        pair = Request.checked(fixed, request.slide, he.section, None, he.landmarks)
        outline = he.roi and read_region(he.roi).on(fixed).fingerprint
    except UsageError as error:  # It is this slide's alone.
        raise SlideError(str(error)) from error
    if fixed.content_hash == request.slide.content_hash:
        raise SlideError(f"{he.path} is the same image as {entry.path}; correct the column he.")
    return replace(
        job,
        fingerprint=hash_of(job.fingerprint, pair.fingerprint, outline),
        run=partial(_score_with_he, entry, pair, request, score),
        slides=(*job.slides, fixed),
        files=(*job.files, he.roi),
        only_summarises=_registered_and_measured(entry.folder, pair),
    )


def _registered_and_measured(folder: Location | None, pair: Request) -> bool:
    """A slide whose outline could not be carried was not measured."""
    if not (folder and (folder / MEASUREMENTS).exists()):
        return False
    record = read_stamped(folder / HE_REGISTRATION / REGISTRATION) or {}
    return record.get("fingerprint") == pair.fingerprint


def _score_with_he(
    entry: SlideEntry,
    pair: Request,
    request: ScoreRequest,
    score: Scorer,
    folder: Location,
    stored: Location | None,
) -> dict[str, Any]:
    found = _register(
        pair, folder / HE_REGISTRATION, entry.folder and entry.folder / HE_REGISTRATION
    )
    facts = HeFacts(file=found.record["fixed_name"], status=found.status, quality=found.quality)
    if roi := entry.he and entry.he.roi:
        try:
            carried = _carry(roi, pair, found, folder)
        except SlideError as error:  # The row is returned, so that the registration is kept.
            message = encodable(f"{error} See {HE_REGISTRATION}/{REPORT} in the slide's folder.")
            row = SlideScore(entry.name, "", "failed", message, request.slide.tabled_mpp)
            return {"score": asdict(row), "he": facts.model_dump()}
        facts = facts.model_copy(update={"outline": carried})
        request = replace(request, roi=folder / CARRIED_ROI)
    return score(replace(request, he=facts), folder, stored)


def _register(pair: Request, folder: Location, earlier: Location | None) -> Registration:
    make_folder(folder)
    if not (earlier and (found := stored_registration(pair, earlier))):
        return run_request(pair, folder)
    for name in REGISTRATION_FILES:
        if (earlier / name).exists():
            replace_bytes(folder / name, (earlier / name).read_bytes())
    return found


def _carry(roi: Location, pair: Request, found: Registration, folder: Location) -> CarriedOutline:
    """Write the outline in the slide's pixels."""
    if not found.transform:
        raise SlideError(
            f"{pair.moving.path} did not register with {pair.fixed.path}, so the outline cannot be "
            f"carried. {found.message} A manifest gives landmarks and a section in the columns "
            "he_landmarks and he_section."
        )
    region = read_region(roi).on(pair.fixed)
    if not region.classes:  # "All but this" would take in fragments that only one slide has.
        raise SlideError(f"{roi} has only areas to ignore; outline the tissue to count, too.")
    registered, confident = outline_shares(region, found)
    try:
        carried = carry(folder / HE_REGISTRATION, roi, folder / CARRIED_ROI, to="moving")
    except UsageError as error:
        raise SlideError(
            f"An outline in he_roi must be drawn on the H&E slide, which is the fixed one. {error}"
        ) from error
    return CarriedOutline(
        file=encodable(roi.name),
        registered=registered,
        confident=confident,
        left_out=carried.off_section,
    )
