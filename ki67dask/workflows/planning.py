"""What a run has to do, as far as the slides' headers and the earlier results tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike
from typing import Generic

import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.errors import Ki67Error, SlideError
from ki67dask.nuclei.model_file import Model, open_model
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.readers.dicom_series import listing_once
from ki67dask.slides.region import Region, read_region
from ki67dask.slides.working import working_bytes
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.threads import map_in_threads
from ki67dask.workflows.cohort_tables import CohortTables
from ki67dask.workflows.flight import MOST_IN_FLIGHT, Job, goes_whole, has_room
from ki67dask.workflows.inputs import Entry, gather
from ki67dask.workflows.record import fingerprint
from ki67dask.workflows.slide_job import SlideJob, failure
from ki67dask.workflows.store import Claim, ResultStore, Row, SlideScore, SlideStore

Inputs = AnyPath | Sequence[AnyPath]
# A report's pictures; and the class map and nuclei, against the pyramid that they come from.
_REPORT_BYTES = 2 * 10**6
_RESULTS_SHARE = 0.08


@dataclass
class Agenda(Generic[Job, Row]):
    claims: dict[str, Claim] = field(default_factory=dict)  # every slide, in order
    settled: dict[str, Row] = field(default_factory=dict)  # reused, or failed already
    jobs: list[Job] = field(default_factory=list)  # the others


class Plan(Agenda[SlideJob, SlideScore]):
    def table(self) -> pd.DataFrame:
        """For each slide its `action` (score, reuse or fail), `pixels` to read, and `message`."""
        rows = {job.name: ("score", job.pixels, "") for job in self.jobs} | {
            name: ("fail" if score.status == "failed" else "reuse", 0, score.message)
            for name, score in self.settled.items()
        }
        return pd.DataFrame(
            [(name, str(claim.source), *rows[name]) for name, claim in self.claims.items()],
            columns=["slide", "path", "action", "pixels", "message"],
        )

    def disk_bytes(self, threads: int) -> tuple[int, int]:
        """At most, with no glass: the room that stays taken, and that is needed for a while."""
        sizes = {job.name: working_bytes(job.slide) for job in self.jobs}
        staying = round(_REPORT_BYTES * len(sizes) + _RESULTS_SHARE * sum(sizes.values()))
        if any(job.settings.keep_pyramids for job in self.jobs):
            return staying + sum(sizes.values()), 0
        behind, whole = sum(job.breadth for job in self.jobs), 0
        for job in self.jobs:
            behind -= job.breadth
            whole += goes_whole(job.breadth, behind, threads)
        # A whole slide takes no room until a worker begins it.
        breadths = [1] * min(whole, threads, MOST_IN_FLIGHT)
        largest = sorted(self.jobs, key=lambda job: -sizes[job.name])
        for job in largest[len(breadths) :]:
            if has_room(breadths, threads):
                breadths.append(job.breadth)
        return staying, sum(sizes[job.name] for job in largest[: len(breadths)])


def plan(
    inputs: Inputs,
    out: AnyPath,
    *,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    settings: Settings | None = None,
) -> Plan:
    """What `score` would do with the same arguments. Nothing is written, and no pixel decoded."""
    settings, paths = settings or Settings(), locate_all(inputs)
    entries = gather(paths, mpp=mpp, roi=locate(roi) if roi else None)
    store = ResultStore(locate(out))
    CohortTables(store, paths)
    return make_plan(entries, store, settings, open_model(settings.model))


def locate_all(inputs: Inputs) -> list[Location]:
    one = isinstance(inputs, str | PathLike) or hasattr(inputs, "protocol")
    return list(map(locate, [inputs] if one else inputs))  # type: ignore[arg-type]


def make_plan(entries: list[Entry], store: ResultStore, settings: Settings, model: Model) -> Plan:
    def prepare(entry: Entry, slide: Slide, region: Region | None) -> tuple[SlideJob, str]:
        if slide.header.colour == "rgb":  # Any other is refused for that, whatever its scale.
            slide.require_mpp()
        job = SlideJob(entry.name, slide, entry.roi, settings, model)
        return job, fingerprint(slide, region, settings, model)

    made = make_agenda(entries, store, prepare, failure, pyramids=settings.keep_pyramids)
    return Plan(made.claims, made.settled, made.jobs)


def make_agenda(
    entries: list[Entry],
    store: SlideStore[Row],
    prepare: Callable[[Entry, Slide, Region | None], tuple[Job, str]],
    failed: Callable[[str, str], Row],
    *,
    pyramids: bool = False,
) -> Agenda[Job, Row]:
    """`prepare` gives a slide's job and fingerprint, and `failed` a row for a name and message."""
    made, region_at = Agenda[Job, Row](), lru_cache(maxsize=1)(read_region)
    jobs, slides = dict[str, Job](), _open_all(entries)
    for entry in entries:
        contents = wanted = None
        try:
            if isinstance(slide := slides[entry.name], str):
                raise SlideError(slide)
            contents, region = slide.content_hash, region_at(entry.roi) if entry.roi else None
            job, mark = prepare(entry, slide, region)
            if region and not region.touches(slide.bounds):
                raise SlideError(
                    f"{entry.roi} leaves nothing of {entry.path} to count; give a region drawn on "
                    "this slide, in its full-resolution pixels."
                )
        except Ki67Error as error:
            made.settled[entry.name] = failed(entry.name, str(error))
        else:
            jobs[entry.name], wanted = job, mark
        made.claims[entry.name] = Claim(
            entry.path,
            contents,
            wanted,
            entry.by_file,
            entry.manifest,
            entry.patient,
            dict(entry.extras),
        )

    def reusable(name: str) -> Row | None:
        return store.reusable(name, made.claims[name].wanted, pyramid=pyramids)

    rows = made.settled | dict(zip(jobs, map_in_threads(reusable, list(jobs)), strict=True))
    made.settled = {name: row for name in made.claims if (row := rows[name])}
    made.jobs = [job for name, job in jobs.items() if name not in made.settled]
    store.check_names(made.claims)
    return made


def _open_all(entries: list[Entry]) -> dict[str, Slide | str]:
    """By name, each slide or why it does not open."""

    def opened(entry: Entry) -> tuple[str, Slide | str]:
        try:
            return entry.name, open_slide(entry.path, mpp=entry.mpp)
        except Ki67Error as error:  # A link that leads nowhere is this slide's fault, too.
            return entry.name, str(error)

    with listing_once():
        # One of each format goes first: threads that import together can find a module half made.
        slides = dict(map(opened, {e.path.suffix.lower(): e for e in entries}.values()))
        return slides | dict(map_in_threads(opened, [e for e in entries if e.name not in slides]))
