"""One slide of a cohort, from its header to its results in place, whatever goes wrong with it."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

from ki67dask.cluster.pool import Pool, workers_of
from ki67dask.files import make_folder, remove
from ki67dask.locations import Location
from ki67dask.nuclei.model_file import Model
from ki67dask.report.page import write_report
from ki67dask.slides.opener import PIECE_PX
from ki67dask.slides.region import read_region
from ki67dask.slides.working import detach_labels
from ki67dask.stains.graph import CLASS_MAP
from ki67dask.workflows.attempt import NamedSlide, attempt
from ki67dask.workflows.record import make_record, settings_id
from ki67dask.workflows.score_slide import examine, summarise
from ki67dask.workflows.settings import Settings
from ki67dask.workflows.store import CLASSES, PYRAMID, SlideScore, place_results


@dataclass(frozen=True)
class SlideJob(NamedSlide):
    settings: Settings
    model: Model

    def failure(self, message: str = "") -> SlideScore:
        mpp = self.slide.mpp and round(math.sqrt(math.prod(self.slide.mpp)), 6)
        return replace(failure(self.name, message), mpp=mpp)


def failure(name: str, message: str) -> SlideScore:
    return SlideScore(name, "", "failed", message.encode(errors="backslashreplace").decode())


def run_job(job: SlideJob, folder: Location, pool: Pool) -> SlideScore:
    """Score a slide into `folder`. What is raised is not known to be this slide's fault."""

    def work(scratch: Location) -> SlideScore:
        if _is_one_task(job, pool):
            # Its steps are too short to be worth a task each.
            ((made, record),) = pool.run("Scoring", partial(score_image, scratch=scratch), [job])
        else:
            made, record = score_image(job, scratch, pool)
        place_results(made, folder, record)
        return SlideScore(**record["score"])

    return attempt(job, folder, pool, work, job.failure)


def _is_one_task(job: SlideJob, pool: Pool) -> bool:
    settings = job.settings
    uses_gpu = settings.may_use_gpu and (
        settings.device == "gpu" or workers_of(pool.client, age_s=1).gpus
    )
    return not uses_gpu and max(job.slide.bounds.shape) <= min(PIECE_PX, settings.whole_chunks_px)


def score_image(
    job: SlideJob, scratch: Location, pool: Pool | None = None
) -> tuple[Location, dict[str, Any]]:
    """Make a slide's results in a new folder under `scratch`; give it, and their record."""
    # If this is a task whose worker is lost, the next attempt starts clean.
    folder, pool, settings = scratch / uuid4().hex[:8], pool or Pool(), job.settings
    make_folder(folder)
    region = read_region(job.roi) if job.roi else None
    found, refusal = examine(job.slide, region, settings, job.model, folder, pool)
    blank = replace(job.failure(), settings_id=settings_id(settings, job.model))
    record = make_record(summarise(blank, found, refusal, settings), found, settings, job.model)
    pool.run("Writing the report", partial(write_report, folder, record), [found])
    if found.patches:
        detach_labels(folder / PYRAMID, CLASS_MAP, folder / CLASSES)
    if not settings.keep_pyramids:
        remove(folder / PYRAMID)
    return folder, record
