"""Call patches low or high in Ki67 from H&E slides alone. A slide that fails stops no other."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ki67dask.analysis.file_names import PATCHES, REPORT, SCRATCH_IMAGE
from ki67dask.analysis.he_cells import call_patches
from ki67dask.analysis.prepare import make_section
from ki67dask.analysis.settings import Settings
from ki67dask.cohort.inputs import Inputs, SlideEntry, gather
from ki67dask.cohort.loop import run_cohort
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.records import PREDICTION, RECORD
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.store import ResultStore
from ki67dask.cohort.tables import rows_as_frame, slides_table
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import Unscorable, UsageError
from ki67dask.he.calls import PredictionRow
from ki67dask.he.model_file import Classifier, open_classifier
from ki67dask.inference.routing import DeviceChoice
from ki67dask.report.he_heat_map import heat_map
from ki67dask.report.he_pages import prediction_page
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region, read_region
from ki67dask.storage.files import replace_bytes, replace_text
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import fingerprint_of, read_stamped

if TYPE_CHECKING:
    from distributed import Client

    from ki67dask.inference.device import Precision

HEAT_MAP = "heat_map.png"
# The network depends on nuclear size, so a slide's pixels may be only this much coarser.
SCALE_TOLERANCE = 0.04


def he_predict(
    inputs: Inputs,
    out: AnyPath,
    *,
    model: AnyPath,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    block_px: int = 2048,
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
    These slides' rows of predictions.csv. Its shares are of patches, and are not a Ki67 index.

    Examples
    --------
    >>> ki67dask.he_predict("he.svs", "predicted", model="he.safetensors").status.tolist()
    ['predicted']
    """
    out, classifier = locate(out), open_classifier(model)
    settings = Settings(block_px=block_px, device=device, precision=precision)
    if classifier.card.shuffled_labels:
        raise UsageError(
            f"{classifier.path} is a control, trained on shuffled labels, so its calls mean "
            "nothing; give a model trained without --shuffle-labels."
        )
    cluster = Workers(workers, client, watcher, device)
    entries = [
        entry
        for entry in gather(inputs, mpp=mpp, roi=roi)
        if not (entry.path.name == HEAT_MAP and _record_in(entry.path.parent))
    ]
    if not entries:
        raise UsageError("These are results of `he predict`; give H&E slides.")

    def job(entry: SlideEntry, slide: Slide, region: Region | None) -> Job:
        if slide.header.colour == "rgb":
            slide.require_mpp()
        facts = slide.fingerprint, slide.mpp, region and region.fingerprint, entry.patient
        fingerprint = fingerprint_of(*facts, classifier.sha256, device, precision)
        run = partial(_predict_slide, entry, slide, classifier, settings)
        return Job(fingerprint, run, (slide,), (entry.roi, classifier.path))

    def check(store: ResultStore[PredictionRow]) -> None:
        records = (_record_in(out / row["folder"]) for row in store.rows())
        record = next(filter(None, records), None)
        if record and record["model"]["sha256"] != classifier.sha256:
            raise UsageError(f"{out} holds another model's results; choose another output folder.")

    method = Method(
        command="he predict",
        row=PredictionRow,
        job=job,
        files=(PATCHES, HEAT_MAP, REPORT),
        keeps_earlier=True,
        tables={"predictions.csv": partial(slides_table, PredictionRow)},
        block_px=block_px,
    )
    with cluster:
        store = run_cohort(method, entries, out, cluster, check=check)
    return rows_as_frame(store, [entry.name for entry in entries])


def _record_in(folder: Location) -> dict[str, Any] | None:
    return read_stamped(folder / RECORD) or read_stamped(folder / PREDICTION)


def _predict_slide(
    entry: SlideEntry,
    slide: Slide,
    model: Classifier,
    settings: Settings,
    folder: Location,
    stored: Location | None,
) -> dict[str, Any]:
    row = PredictionRow(entry.name, entry.patient, "predicted", slide.caution, slide.tabled_mpp)
    card, picture, devices = model.card, None, []
    try:
        if slide.mpp and max(slide.mpp) > (1 + SCALE_TOLERANCE) * card.mpp:
            raise Unscorable(
                "too_coarse",
                f"Pixels of {max(slide.mpp):.3g} µm are too coarse for this model, which was "
                f"trained at {card.mpp:.3g} µm; give a finer scan, or train on slides like this.",
            )
        section = make_section(
            slide, "he", folder / SCRATCH_IMAGE, mpp=card.mpp, block_px=settings.block_px
        )
        region = read_region(entry.roi).on(slide) if entry.roi else None
        calls = call_patches(section, model, region, settings)
    except Unscorable as refusal:
        row = replace(row, status="no_prediction", message=refusal.message)
    else:
        row, devices = replace(row, **calls.figures), calls.devices
        replace_text(folder / PATCHES, calls.table().round(4).to_csv(index=False))
        replace_bytes(folder / HEAT_MAP, picture := heat_map(section, calls))
    page = prediction_page(asdict(row), model, picture, devices, in_region=bool(entry.roi))
    replace_text(folder / REPORT, page)
    return {"score": asdict(row), "model": asdict(card) | {"sha256": model.sha256}}
