"""Measure a model against marked nuclei, through the same steps as `score`."""

from __future__ import annotations

import io
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ki67dask.analysis.detect import choose_model
from ki67dask.analysis.marked_slides import MarkedSlide, marked_slide
from ki67dask.analysis.request import MEASURED_FILES, ScoreRequest
from ki67dask.analysis.settings import Settings
from ki67dask.cell_types import ANY_TYPE, TUMOUR, Cells
from ki67dask.cohort.inputs import Input, Inputs, SlideEntry
from ki67dask.cohort.loop import run_cohort
from ki67dask.cohort.marked import gather_marked
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import UsageError
from ki67dask.nuclei.detectors import DetectorFunction
from ki67dask.report.overlay import overlay_jpeg
from ki67dask.scoring.matching import Comparison, Points, error_and_bias, pooled
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT, write_nuclei
from ki67dask.scoring.row import SlideScore
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.slides.working import WorkingImage
from ki67dask.storage.files import folder_name, make_folder, make_writable_folder, replace_bytes
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import FORMAT_VERSION, hash_of, write_stamped

if TYPE_CHECKING:
    from distributed import Client

EVALUATION, IMAGES, OVERLAYS = "evaluation.json", "evaluated", "overlays"


def evaluate(
    manifest: Input,
    points: AnyPath | None = None,
    *,
    slides: Inputs | None = None,
    out: AnyPath | None = None,
    mpp: float | None = None,
    settings: Settings | None = None,
    detector: DetectorFunction | None = None,
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Compare detections with marks, image by image and pooled.

    `manifest`, `points` and `slides` are as for `train`, and the other arguments as for `score`.
    With `out`, the result is also written there, with a picture of each field's mistakes, and an
    interrupted call resumes. Workers on other machines need `out`.

    Returns
    -------
    `pooled` and, in a list, `images`. Each has precision, recall and F1 under `negative`,
    `positive` and `class_blind`, and the index's and the pixel ratio's error and bias in points.
    Images that cannot be read are in neither: `failed` has their messages, by name.

    Examples
    --------
    >>> ki67dask.evaluate("manifest.csv", "points.csv")["pooled"]["class_blind"]["f1"] > 0.8
    True
    """
    settings = settings or Settings()
    if settings.method == "pixels":
        raise UsageError("Nuclei must be counted to be evaluated; use the method both.")
    cluster = Workers(workers, client, watcher, settings.device, pytorch=not detector)
    given = gather_marked(manifest, points, mpp=mpp, slides=slides)
    entries, marks, model = given.entries, given.marks, choose_model(settings, detector)
    marked: dict[str, MarkedSlide] = {}
    types = np.concatenate([one.types for one in marks.values()])
    if settings.cells == "tumour" and ANY_TYPE in types and TUMOUR not in types:
        raise UsageError(
            f"{given.source} does not say which nuclei are tumour; give --cells all to compare "
            "every nucleus."
        )

    def job(entry: SlideEntry, slide: Slide, region: Region | None) -> Job:
        marked[entry.name] = own = marked_slide(
            entry.name, entry.patient, slide, region, marks[entry.name], given.source
        )
        request = ScoreRequest(slide, None, settings, model)
        drawn = [
            np.asarray(one).tolist() for one in (*vars(own.marks.points).values(), own.marks.types)
        ]
        area = own.region.fingerprint if own.region else None
        fingerprint = hash_of(request.results_id(area), drawn)
        run = partial(_evaluate_slide, request, own, with_pictures=bool(out))
        files = entry.roi, settings.model and locate(settings.model)
        return Job(fingerprint, run, (slide,), files, request.measurements_id)

    files = COUNTED, LEFT_OUT, OVERLAYS
    method = Method(
        command="evaluate", row=SlideScore, job=job, files=files, measured_files=MEASURED_FILES
    )
    comparisons, images, failed = [], [], {}
    with TemporaryDirectory(prefix="ki67dask-") as scratch, cluster:
        folder = locate(out or scratch)
        make_writable_folder(folder)
        store = run_cohort(method, entries, folder / IMAGES, cluster)
        for row in (store.row_of(entry.name) for entry in entries):
            if row.status == "failed":
                failed[row.slide] = row.message
                continue
            one = _compare(marked[row.slide], store.folder(row.slide), settings.cells)
            comparisons.append(one)
            percents = {"marked_percent": one.marked.percent, "ki67_percent": one.detected.percent}
            image = {"slide": row.slide, "message": row.message, **percents}
            images.append(image | {"pixel_percent": row.pixel_percent} | pooled([one]))
            if (pictures := store.folder(row.slide) / OVERLAYS).exists():
                make_folder(folder / OVERLAYS)
                for picture in pictures.iterdir():
                    name = f"{folder_name(row.slide)}-{picture.name}"
                    replace_bytes(folder / OVERLAYS / name, picture.read_bytes())
        if not images:
            raise UsageError("\n".join(failed.values()))
        result = {
            "model_sha256": model.sha256,
            "cells": settings.cells,
            "failed": failed,
            "pooled": pooled(comparisons) | _pixel_errors(images),
            "images": [image | _pixel_errors([image]) for image in images],
        }
        write_stamped(folder / EVALUATION, result)
    return {"ki67dask_format": FORMAT_VERSION} | result


def _evaluate_slide(
    request: ScoreRequest,
    marked: MarkedSlide,
    folder: Location,
    stored: Location | None,
    *,
    with_pictures: bool,
) -> dict[str, Any]:
    summary = request.summarise(folder, stored, marked.region)
    if summary.nuclei is not None:
        write_nuclei(summary.nuclei, folder)
    if with_pictures:
        image = WorkingImage.of(marked.slide)
        comparison = _compare(marked, folder, request.settings.cells)
        make_folder(folder / OVERLAYS)
        for number, box in enumerate(marked.boxes(image), 1):
            replace_bytes(folder / OVERLAYS / f"{number}.jpg", overlay_jpeg(image, box, comparison))
    return summary.record(marked.name, request.settings_id) | request.record(summary)


def _compare(marked: MarkedSlide, folder: Location, cells: Cells) -> Comparison:
    detected = Points(np.zeros((0, 2)), np.zeros(0, bool))
    if (folder / COUNTED).exists():  # If not, the slide got no score, and every mark is missed.
        nuclei = pd.read_parquet(io.BytesIO((folder / COUNTED).read_bytes()))
        detected = Points(
            nuclei[["x", "y"]].to_numpy(), (nuclei.label == "positive").to_numpy(bool)
        )
    return marked.marks.compared(detected, cells, marked.slide.require_mpp())


def _pixel_errors(images: list[dict[str, Any]]) -> dict[str, Any]:
    error, bias = error_and_bias([(one["pixel_percent"], one["marked_percent"]) for one in images])
    return {"pixel_error": error, "pixel_bias": bias}
