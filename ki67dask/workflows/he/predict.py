"""Call patches low or high in Ki67 from H&E slides alone. A slide that fails stops no other."""

from __future__ import annotations

import hashlib
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.cluster.pool import LOST, Pool
from ki67dask.errors import (
    ClusterError,
    Ki67Error,
    SlideError,
    UsageError,
    WorkerCrashError,
    is_disk_full,
)
from ki67dask.he.model_file import Classifier, open_classifier
from ki67dask.inference.routing import DeviceChoice
from ki67dask.slides.opener import open_slide
from ki67dask.slides.region import read_region
from ki67dask.storage.files import (
    clear_scratch,
    encodable,
    make_folder,
    make_writable_folder,
    output_lock,
)
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.workflows.flight import fly
from ki67dask.workflows.he.slide import HEAT_MAP, HeJob, Summary, predict_slide
from ki67dask.workflows.he.store import COLUMNS, RECORD, Predictions
from ki67dask.workflows.inputs import Entry, gather
from ki67dask.workflows.planning import Inputs, locate_all
from ki67dask.workflows.record import versions
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Pace, Watcher, check_cluster, working_pool
from ki67dask.workflows.store import PYRAMID, WORKING

if TYPE_CHECKING:
    from distributed import Client

    from ki67dask.inference.device import Precision


def he_predict(
    inputs: Inputs,
    out: AnyPath,
    *,
    model: AnyPath,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    block_px: int = 4096,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> pd.DataFrame:
    """Write each H&E slide's patch calls, heat map and report into `out`.

    `model` is a file from `he_train`. The other arguments are those of `score` and its `Settings`.

    Returns
    -------
    These slides' rows of predictions.csv. Its shares are of patches, and are no Ki67 index.
    """
    watcher, out, classifier = watcher or Watcher(), locate(out), open_classifier(model)
    settings = Settings(block_px=block_px, device=device, precision=precision)
    if classifier.card.shuffled_labels:
        raise UsageError(
            f"{classifier.path} is a control, trained on shuffled labels, so its calls mean "
            "nothing; give a model trained without --shuffle-labels."
        )
    check_cluster(workers, client, device)
    entries = [
        entry
        for entry in gather(locate_all(inputs), mpp=mpp, roi=locate(roi) if roi else None)
        if not (entry.path.name == HEAT_MAP and (entry.path.parent / RECORD).exists())
    ]
    if not entries:
        raise UsageError("These are results of `he predict`; give H&E slides.")
    make_writable_folder(out)
    with output_lock(out, watcher.note), ExitStack() as stack:
        store, scratch = Predictions(out, classifier), out / WORKING
        clear_scratch(scratch)
        stack.callback(clear_scratch, scratch)
        rows: dict[str, Summary] = {}
        jobs, prints, faults = [], {}, []
        for entry in entries:
            try:
                job, prints[entry.name] = _job(entry, classifier, settings)
            except Ki67Error as error:
                faults.append(_failure(entry.name, entry.patient, str(error)))
                continue
            if row := store.reusable(entry.name, prints[entry.name]):
                rows[entry.name] = row
            else:
                jobs.append(job)
        pool, left = Pool(), {job.name: job.breadth for job in jobs}
        if jobs:
            files = [file for job in jobs for file in (job.slide.path, job.roi) if file]
            pool = stack.enter_context(
                working_pool(
                    workers,
                    client,
                    watcher,
                    pixels=sum(job.pixels for job in jobs),
                    device=device,
                    wanted=lambda: sum(list(left.values())),
                    files=([*files, classifier.path], scratch),
                )
            )
        for kept in store.make_way([entry.name for entry in entries if entry.name not in rows]):
            watcher.note(f"Earlier results are kept as {kept}")
        stack.callback(store.write_table)
        for row in faults:
            rows[row.slide] = store.place(row, scratch / uuid4().hex, None)
        began, pixels = time.monotonic(), 0
        with closing(fly(jobs, partial(_attempt, scratch), pool, watcher)) as ticks:
            for job, result in (one for ended in ticks for one in ended):
                if isinstance(result, WorkerCrashError):
                    message = f"{job.slide.path}: {result}"
                    result = _failure(job.name, job.patient, message), scratch / uuid4().hex
                row, results = result
                mark = None if row.status == "failed" else prints[job.name]
                rows[job.name] = store.place(row, results, mark)
                del left[job.name]
                pixels += job.pixels
                watcher.pace(
                    Pace(len(jobs) - len(left), len(jobs), pixels, time.monotonic() - began)
                )
    return pd.DataFrame([asdict(rows[entry.name]) for entry in entries], columns=COLUMNS)


def _job(entry: Entry, model: Classifier, settings: Settings) -> tuple[HeJob, str]:
    """With the fingerprint of all that its results depend on."""
    slide = open_slide(entry.path, mpp=entry.mpp)
    region = read_region(entry.roi) if entry.roi else None
    if slide.header.colour == "rgb":
        slide.require_mpp()
    if region and not region.touches(slide.bounds):
        raise SlideError(
            f"{entry.roi} leaves nothing of {entry.path}; give a region drawn on this slide, in "
            "its full-resolution pixels."
        )
    facts = [slide.fingerprint, slide.mpp, region and region.sha256, entry.patient, model.sha256]
    facts += [settings.device, settings.precision, versions()["ki67dask"]]
    job = HeJob(entry.name, slide, entry.roi, entry.patient, model, settings)
    return job, hashlib.sha256(repr(facts).encode()).hexdigest()


def _attempt(scratch: Location, job: HeJob, pool: Pool) -> tuple[Summary, Location]:
    """A slide's row, and the folder of its files. What is raised is not this slide's fault."""
    results, store = scratch / uuid4().hex, scratch / f"{uuid4().hex}-{PYRAMID}"
    try:
        make_folder(results)
        return predict_slide(job, results, store, pool), results
    except Exception as error:
        if isinstance(error, ClusterError | WorkerCrashError) or is_disk_full(error):
            raise
        if pool.client and pool.client.status != "running":
            raise ClusterError(LOST) from error
        unforeseen = f"{job.slide.path} failed ({type(error).__name__}: {error}); run it again."
        message = str(error) if isinstance(error, Ki67Error) else unforeseen
        return _failure(job.name, job.patient, message), scratch / uuid4().hex
    finally:
        clear_scratch(store)


def _failure(name: str, patient: str, message: str) -> Summary:
    return Summary(name, patient, "failed", encodable(message))
