"""What a run has to do, as far as the slides' headers and the earlier results tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic

import pandas as pd

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.mix_ups import check_shared_regions, shared_by_patients
from ki67dask.cohort.opening import open_slides
from ki67dask.cohort.records import read_record
from ki67dask.cohort.store import ResultStore, RowT
from ki67dask.errors import SlideError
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
    slides = open_slides([(entry.path, entry.mpp) for entry in entries])
    check_shared_regions(entries, slides)
    region_at, hashed = lru_cache(maxsize=1)(read_region), []
    found, tissues = dict[str, Job | RowT](), dict[SlideEntry, object]()
    for entry, slide in zip(entries, slides, strict=True):
        if not entry.manifest and entry.name in store:
            patient = "" if entry.layout else store.patient(entry.name)
            entry = replace(entry, patient=patient, extras=store.extras(entry.name))
        entry = replace(entry, folder=store.folder(entry.name) if entry.name in store else None)
        try:
            if isinstance(slide, str):
                raise SlideError(slide)
            entry = replace(entry, content_hash=slide.content_hash)
            region = region_at(entry.roi).on(slide) if entry.roi else None
            found[entry.name] = job = method.job(entry, slide, region)
            if region and not region.touches(slide.bounds):
                raise SlideError(
                    f"{entry.roi} does not overlap {entry.path}; give a region drawn on this "
                    "slide, in its full-resolution pixels."
                )
            entry = replace(entry, fingerprint=job.fingerprint)
            he_roi = entry.he and entry.he.roi
            tissues[entry] = slide.content_hash, region and hash(region.area.wkb), he_roi
        except SlideError as error:
            found[entry.name] = method.failure(entry.name, str(error))
        hashed.append(entry)
    mixed_up = shared_by_patients(tissues) if method.tables else {}
    found |= {name: method.failure(name, message) for name, message in mixed_up.items()}
    hashed = [replace(one, fingerprint=None) if one.name in mixed_up else one for one in hashed]

    def reused(name: str) -> Job | RowT:
        """The stored row if it is current; else the job, told if its measurements are."""
        job = found[name]
        if not (
            isinstance(job, Job) and name in store and (old := read_record(store.folder(name)))
        ):
            return job
        lost = method.needed(old.files) - {file.name for file in store.folder(name).iterdir()}
        same = (old.fingerprint, old.revision) == (job.fingerprint, job.revision)
        if same and old.score["status"] != "failed" and not lost:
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
