"""What a run has to do, as far as the slides' headers and the earlier results tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic

import pandas as pd

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.records import read_record
from ki67dask.cohort.store import ResultStore, RowT
from ki67dask.errors import Ki67Error, SlideError
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.readers.dicom_series import listing_once
from ki67dask.slides.region import read_region
from ki67dask.slides.working import working_bytes
from ki67dask.storage.threads import map_in_threads

# A report's pictures; and the class map and nuclei, against the pyramid that they come from.
_REPORT_BYTES = 3 * 10**6
_RESULTS_SHARE = 0.12


@dataclass(frozen=True)
class Plan(Generic[RowT]):
    entries: list[SlideEntry]  # every slide, in order, with its hashes
    settled: dict[str, RowT]  # by name: reused, or failed already
    jobs: dict[str, Job]  # the others
    keeps_pyramids: bool = False

    def table(self) -> pd.DataFrame:
        """For each slide its `action` (score, reuse or fail), `pixels` to read, and `message`."""
        rows = {
            name: ("score", job.pixels, "From its stored measurements." if job.reuses else "")
            for name, job in self.jobs.items()
        } | {
            name: ("fail" if row.status == "failed" else "reuse", 0, row.message)
            for name, row in self.settled.items()
        }
        return pd.DataFrame(
            [(entry.name, str(entry.path), *rows[entry.name]) for entry in self.entries],
            columns=["slide", "path", "action", "pixels", "message"],
        )

    def disk_bytes(self, threads: int) -> tuple[int, int]:
        """At most, with no glass: the room that stays taken, and that is needed for a while."""
        sizes = sorted(working_bytes(job.slides[0]) for job in self.jobs.values() if job.pixels)
        staying = round(_REPORT_BYTES * len(self.jobs) + _RESULTS_SHARE * sum(sizes))
        if self.keeps_pyramids:
            return staying + sum(sizes), 0
        return staying, sum(sizes[-threads - 2 :])  # one for each thread, and two that are shared


def make_plan(
    method: Method[RowT], entries: Sequence[SlideEntry], store: ResultStore[RowT]
) -> Plan[RowT]:
    region_at, slides = lru_cache(maxsize=1)(read_region), _open_all(entries)
    hashed, found = [], dict[str, Job | RowT]()
    for entry in entries:
        try:
            if isinstance(slide := slides[entry.name], str):
                raise SlideError(slide)
            entry = replace(entry, content_hash=slide.content_hash)
            region = region_at(entry.roi) if entry.roi else None
            found[entry.name] = job = method.job(entry, slide, region)
            if region and not region.touches(slide.bounds):
                raise SlideError(
                    f"{entry.roi} does not overlap {entry.path}; give a region drawn on this "
                    "slide, in its full-resolution pixels."
                )
            entry = replace(entry, fingerprint=job.fingerprint)
        except SlideError as error:
            found[entry.name] = method.failure(entry.name, str(error))
        hashed.append(entry)

    def reused(name: str) -> Job | RowT:
        """The stored row if it is current; else the job, told if its measurements are."""
        job = found[name]
        if not (
            isinstance(job, Job) and name in store and (old := read_record(store.folder(name)))
        ):
            return job
        lost = method.needed(old.files) - {file.name for file in store.folder(name).iterdir()}
        if old.fingerprint == job.fingerprint and old.score["status"] != "failed" and not lost:
            return method.row(**old.score)
        current = old.measurements == job.measurements and lost.isdisjoint(method.measured_files)
        return replace(job, reuses=bool(job.measurements) and current)

    outcomes = dict(zip(found, map_in_threads(reused, list(found)), strict=True))
    if method.tables:
        store.check_names(hashed)
    return Plan(
        hashed,
        {name: row for name, row in outcomes.items() if not isinstance(row, Job)},
        {name: job for name, job in outcomes.items() if isinstance(job, Job)},
    )


def _open_all(entries: Sequence[SlideEntry]) -> dict[str, Slide | str]:
    """By name, each slide or why it does not open."""

    def opened(entry: SlideEntry) -> tuple[str, Slide | str]:
        try:
            return entry.name, open_slide(entry.path, mpp=entry.mpp)
        except Ki67Error as error:  # A link that leads nowhere is this slide's fault, too.
            return entry.name, str(error)

    with listing_once():
        # One of each format goes first: threads that import together can find a module half made.
        slides = dict(map(opened, {e.path.suffix.lower(): e for e in entries}.values()))
        return slides | dict(map_in_threads(opened, [e for e in entries if e.name not in slides]))
