"""Measure a model against marked nuclei, through the same steps as `score`."""

from __future__ import annotations

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.cell_types import ANY_TYPE, TUMOUR
from ki67dask.errors import UsageError
from ki67dask.nuclei.model_file import open_model
from ki67dask.report.overlay import write_overlay
from ki67dask.scoring.matching import Points, error_and_bias, pooled
from ki67dask.scoring.nuclei_table import COUNTED
from ki67dask.storage.files import folder_name, make_writable_folder, replace_text
from ki67dask.workflows.marked_slides import open_marked
from ki67dask.workflows.running import Watcher, check_cluster, working_pool
from ki67dask.workflows.score_slide import examine, summarise
from ki67dask.workflows.store import SlideScore

if TYPE_CHECKING:
    from distributed import Client

FORMAT_VERSION = 1
EVALUATION = "evaluation.json"


def evaluate(
    manifest: str | PathLike[str],
    points: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    mpp: float | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    client: Client | None = None,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Compare detections with marks, image by image and pooled.

    With `out`, the result is also written there, with a picture of each field's mistakes.

    Returns
    -------
    `pooled` and, in a list, `images`. Each has precision, recall and F1 under `negative`,
    `positive` and `class_blind`, and the index's and the pixel ratio's error and bias in points.
    """
    settings, watcher = settings or Settings(), watcher or Watcher()
    if settings.method == "pixels":
        raise UsageError("Nuclei must be counted to be evaluated; use the method both.")
    check_cluster(workers, client, settings.device)
    slides, model = open_marked(Path(manifest), Path(points), mpp=mpp), open_model(settings.model)
    types = np.concatenate([one.marks.types for one in slides])
    if settings.cells == "tumour" and ANY_TYPE in types and TUMOUR not in types:
        raise UsageError(
            f"{points} does not say which nuclei are tumour; give --cells all to compare every "
            "nucleus."
        )
    if out:
        make_writable_folder(Path(out) / "overlays")
    pixels = max(one.slide.bounds.width * one.slide.bounds.height for one in slides)
    images, comparisons = [], []
    with working_pool(workers, client, watcher, pixels=pixels, device=settings.device) as pool:
        pool = replace(pool, progress=None)
        for number, marked in enumerate(slides, 1):
            name, size_um = marked.entry.name, marked.slide.require_mpp()
            watcher.progress("Evaluating", number - 1, len(slides))
            with TemporaryDirectory(prefix=".ki67dask-", dir=out) as scratch:
                folder = Path(scratch).absolute()
                found, refusal = examine(marked.slide, marked.region, settings, model, folder, pool)
                detected = _detections(folder / COUNTED)
                comparison = marked.marks.compared(detected, settings.cells, size_um)
                if out and found.pyramid:
                    for index, box in enumerate(marked.boxes(found.pyramid), 1):
                        picture = Path(out) / "overlays" / f"{folder_name(name)}-{index}.jpg"
                        write_overlay(picture, found.pyramid, box, comparison)
            score = summarise(SlideScore(name, "", "failed"), found, refusal, settings)
            comparisons.append(comparison)
            images.append(
                {
                    "slide": name,
                    "message": score.message,
                    "marked_percent": comparison.marked.percent,
                }
                | {"ki67_percent": detected.percent, "pixel_percent": score.pixel_percent}
                | pooled([comparison])
            )
    result = {
        "ki67dask_format": FORMAT_VERSION,
        "model_sha256": model.sha256,
        "cells": settings.cells,
    }
    result |= {"pooled": pooled(comparisons) | _pixel_errors(images)}
    result |= {"images": [image | _pixel_errors([image]) for image in images]}
    if out:
        replace_text(Path(out) / EVALUATION, json.dumps(result, indent=1) + "\n")
    return result


def _detections(table: Path) -> Points:
    if not table.exists():  # The slide was refused, so all of its marks are missed.
        return Points(np.zeros((0, 2)), np.zeros(0, bool))
    nuclei = pd.read_parquet(table)
    return Points(nuclei[["x", "y"]].to_numpy(), (nuclei.label == "positive").to_numpy(bool))


def _pixel_errors(images: list[dict[str, Any]]) -> dict[str, Any]:
    error, bias = error_and_bias([(one["pixel_percent"], one["marked_percent"]) for one in images])
    return {"pixel_error": error, "pixel_bias": bias}
