"""One slide of a cohort, from its header to its results in place, whatever goes wrong with it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

from ki67dask.analysis.settings import Settings
from ki67dask.cluster.pool import Pool
from ki67dask.inference.routing import goes_to_gpus
from ki67dask.nuclei.model_file import Model
from ki67dask.report.page import write_report
from ki67dask.slides.opener import PIECE_PX
from ki67dask.slides.region import read_region
from ki67dask.slides.working import detach_labels, working_bytes
from ki67dask.stains.graph import CLASS_MAP
from ki67dask.storage.files import encodable, make_folder, remove
from ki67dask.storage.locations import Location
from ki67dask.workflows.attempt import NamedSlide, attempt, on_one_worker
from ki67dask.workflows.record import make_record, settings_id
from ki67dask.workflows.score_slide import examine, summarise
from ki67dask.workflows.store import CLASSES, PYRAMID, SlideScore, place_results

# Of its working pyramid: about 9 Gpx at 0.25 µm/px. A worker holds the maps of a whole slide.
_LARGEST_WHOLE_BYTES = 12 * 2**30


@dataclass(frozen=True)
class SlideJob(NamedSlide):
    settings: Settings
    model: Model

    def failure(self, message: str = "") -> SlideScore:
        return replace(failure(self.name, message), mpp=self.slide.tabled_mpp)


def failure(name: str, message: str) -> SlideScore:
    return SlideScore(name, "", "failed", encodable(message))


def run_job(job: SlideJob, folder: Location, pool: Pool) -> SlideScore:
    """Score a slide into `folder`. What is raised is not known to be this slide's fault."""

    def work(scratch: Location) -> SlideScore:
        if _is_one_task(job, pool):
            # Its steps are too short to be worth a task each.
            ((made, record),) = pool.run("Scoring", partial(score_image, scratch=scratch), [job])
        elif job.whole:
            made, record = on_one_worker(partial(score_image, job), scratch, pool)
        else:
            made, record = score_image(job, scratch, pool)
        place_results(made, folder, record)
        return SlideScore(**record["score"])

    return attempt(job, folder, pool, work, job.failure)


def as_whole(job: SlideJob, pool: Pool) -> SlideJob:
    """The job for one worker alone, unless it needs a GPU worker too, or too much memory."""
    fits = working_bytes(job.slide) <= _LARGEST_WHOLE_BYTES
    return replace(job, whole=fits and not _uses_gpu(job.settings, pool))


def _is_one_task(job: SlideJob, pool: Pool) -> bool:
    small = max(job.slide.bounds.shape) <= min(PIECE_PX, job.settings.whole_chunks_px)
    return small and not _uses_gpu(job.settings, pool)


def _uses_gpu(settings: Settings, pool: Pool) -> bool:
    return settings.may_use_gpu and goes_to_gpus(pool, settings.device)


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
