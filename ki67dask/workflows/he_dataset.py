"""Make a data set of H&E patches, each labelled from the same place on a Ki67 section."""

from __future__ import annotations

import io
import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from ki67dask.analysis.detect import AnyModel, choose_model
from ki67dask.analysis.file_names import REPORT, TRANSFORM
from ki67dask.analysis.he_assembly import (
    PAIRS,
    PATCH_COLUMNS,
    MeasuredPair,
    PairRow,
    assemble,
    sources_of,
)
from ki67dask.analysis.he_labels import RULES
from ki67dask.analysis.he_patches import PairSlides, side_by_side, store_patches
from ki67dask.analysis.request import ScoreRequest
from ki67dask.analysis.settings import Settings
from ki67dask.cluster.local import is_worth_starting
from ki67dask.cluster.tasks import computing_on
from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.loop import run_cohort
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.pairs import Pair, read_pairs
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.errors import Ki67Error, UsageError
from ki67dask.he import dataset as stored
from ki67dask.he.dataset import Dataset
from ki67dask.inference.routing import DeviceChoice
from ki67dask.registration.request import Request
from ki67dask.report.dataset_page import CONTACT_SHEET, TILE_PX, examples, write_dataset_report
from ki67dask.slides.opener import open_slide
from ki67dask.slides.resampling import ANALYSIS_MPP, Resampling
from ki67dask.storage.files import make_writable_folder, output_lock, remove, replace_text
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import fingerprint_of
from ki67dask.storage.tables import csv_text
from ki67dask.workflows.he_pair import PATCHES, measure_pair
from ki67dask.workflows.register import REGISTRATION_FILES

if TYPE_CHECKING:
    from distributed import Client

SUMMARY = "summary.csv"
TABLE_CSV = "patches.csv"
_REWRITTEN = (stored.TABLE, TABLE_CSV, SUMMARY, REPORT, CONTACT_SHEET)


def he_dataset(
    pairs: AnyPath | pd.DataFrame,
    out: AnyPath,
    *,
    mpp: float | None = None,
    patch_px: int = 224,
    min_cover: float = 0.6,
    low: float = 30.0,
    high: float = 60.0,
    split_by: Literal["patient", "region"] = "patient",
    seed: int = 0,
    label_by: Literal["nuclei", "pixels"] = "nuclei",
    model: AnyPath | None = None,
    device: DeviceChoice = "auto",
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> Dataset:
    """Register each pair, and store its H&E patches with model-derived labels in `out`.

    Parameters
    ----------
    pairs : A table with the columns `he`, `ki67` and `patient`, and perhaps `pair`, `mpp`,
        `he_mpp`, `ki67_mpp`, `section`, `moving_section` and `landmarks`.
    out : The output folder. Registrations and measurements in it that are current are reused.
    mpp : The pixel size in µm, in place of the files' own. The table's value overrides it.
    patch_px : A patch's side, at 0.5 µm/px or the coarsest H&E slide's pixel size.
    min_cover : The minimum cell cover of a patch, on both slides, from 0 to 1.
    low, high : A patch is "low" below the one figure and "high" above the other, in percent.
    split_by : "region" divides each slide among the splits, so test patients are trained on too.
    label_by : "nuclei" is the index of the tumour nuclei, on Ki67 slides that are fine enough to
        count them. "pixels" is the paper's ratio, brown / (brown + blue).
    model, device, workers, client : As for `score`.

    Returns
    -------
    The data set. A pair that gave no measurements has the status "failed" in its `pairs`.

    Examples
    --------
    >>> ki67dask.he_dataset("pairs.csv", "dataset", patch_px=64).pairs[0]["status"]
    'ok'
    """
    watcher, out = watcher or Watcher(), locate(out)
    wanted = Dataset(
        out, pd.DataFrame(), patch_px, ANALYSIS_MPP, float(low), float(high), min_cover, split_by
    )
    _check(wanted := replace(wanted, label_by=label_by), seed, model)
    method: Literal["both", "pixels"] = "both" if label_by == "nuclei" else "pixels"
    settings = Settings(method=method, model=model, device=device)
    cluster = Workers(workers, client, watcher, device if settings.may_use_gpu else "cpu")
    network, requests, measured = choose_model(settings), {}, {}
    listed = read_pairs(pairs if isinstance(pairs, pd.DataFrame) else locate(pairs), mpp=mpp)
    for pair in listed:
        try:
            requests[pair] = _request(pair)
        except Ki67Error as error:
            message = str(error).replace("manifest's mpp", "table's mpp")
            measured[pair] = MeasuredPair(PairRow(pair.name, pair.patient, "failed", message))
    if not requests:
        raise UsageError("\n".join(dict.fromkeys(one.row.message for one in measured.values())))
    make_writable_folder(out)
    with output_lock(out, watcher.note), cluster:
        stored.mark_unfinished(out)
        for name in _REWRITTEN:
            remove(out / name)
        # The patches' pixel size is that of the coarsest H&E slide whose pair does not fail.
        sizes = {p: max(ANALYSIS_MPP, min(r.fixed.require_mpp())) for p, r in requests.items()}
        while left := [pair for pair in requests if pair not in measured]:
            if not sources_of(list(measured.values())):
                wanted = replace(wanted, mpp=max(sizes[pair] for pair in left))
                left = [pair for pair in left if sizes[pair] == wanted.mpp]
            chosen = {pair: requests[pair] for pair in left}
            measured |= _measure(chosen, wanted, settings, network, cluster)
        sources = sources_of(ordered := [measured[pair] for pair in listed])
        dataset = assemble(ordered, wanted if sources else replace(wanted, mpp=ANALYSIS_MPP), seed)
        pixels = sum(math.prod(one.he.bounds.shape) for one in sources.values())
        alone = cluster.is_default and not (cluster.has_started or is_worth_starting(pixels))
        with computing_on(None, watcher.progress) if alone else cluster.computing(pixels=pixels):
            _write(dataset, sources)
    return dataset


def _request(pair: Pair) -> Request:
    slides = (
        open_slide(pair.fixed, mpp=pair.fixed_mpp),
        open_slide(pair.moving, mpp=pair.moving_mpp),
    )
    for slide in slides:
        slide.require_mpp()
    return Request.checked(*slides, pair.section, pair.moving_section, pair.landmarks)


def _measure(
    requests: dict[Pair, Request],
    wanted: Dataset,
    settings: Settings,
    model: AnyModel,
    cluster: Workers,
) -> dict[Pair, MeasuredPair]:
    jobs, measured = {}, {}
    for pair, request in requests.items():
        resampling = Resampling.for_pixel_size(request.fixed.require_mpp(), wanted.mpp)
        scoring = ScoreRequest(request.moving, None, settings, model)
        jobs[pair.name] = Job(
            fingerprint_of(
                request.fingerprint, resampling.source_px, wanted.patch_px, scoring.measurements_id
            ),
            partial(
                measure_pair, pair.name, request, scoring, patch_px=wanted.patch_px, mpp=wanted.mpp
            ),
            (request.fixed, request.moving),
            (settings.model and locate(settings.model),),
            measurements=request.fingerprint,
            only_summarises=False,
        )
    method = Method(
        command="he dataset",
        row=PairRow,
        job=lambda entry, slide, region: jobs[entry.name],
        files=(PATCHES,),
        measured_files=REGISTRATION_FILES,
    )
    entries = [SlideEntry(pair.fixed, pair.name, pair.patient, pair.fixed_mpp) for pair in requests]
    store = run_cohort(method, entries, wanted.path / PAIRS, cluster)
    for pair, request in requests.items():
        row = replace(store.row_of(pair.name), patient=pair.patient)
        folder = store.folder(pair.name)
        measured[pair] = MeasuredPair(row)
        if row.status == "ok":
            slides = PairSlides(
                request.fixed, request.moving, folder / TRANSFORM, jobs[pair.name].fingerprint
            )
            patches = pd.read_parquet(io.BytesIO((folder / PATCHES).read_bytes()))
            measured[pair] = MeasuredPair(row, slides, patches)
    return measured


def _check(wanted: Dataset, seed: int, model: AnyPath | None) -> None:
    valid = {
        "--patch-px must be from 32 to 1024": 32 <= wanted.patch_px <= 1024,
        "--min-cover must be a share from 0 to 1, such as 0.6": 0 <= wanted.min_cover <= 1,
        "--low and --high must be between 0 and 100, with --low no higher than --high": (
            0 < wanted.low <= wanted.high < 100
        ),
        "--split-by must be patient or region": wanted.split_by in ("patient", "region"),
        "--label-by must be nuclei or pixels": wanted.label_by in ("nuclei", "pixels"),
        "--model needs --label-by nuclei": not model or wanted.label_by == "nuclei",
        "--seed must be 0 or more": seed >= 0,
    }
    if broken := [rule for rule, holds in valid.items() if not holds]:
        raise UsageError("; ".join(broken) + ".")
    out, names = wanted.path, (stored.STAMP, stored.PATCHES, PAIRS, *_REWRITTEN)
    if not stored.read_stamp(out) and (taken := [name for name in names if (out / name).exists()]):
        raise UsageError(
            f"{out} holds no data set, but has {', '.join(taken)}, which would be overwritten; "
            "choose another output folder."
        )


def _write(dataset: Dataset, sources: dict[str, PairSlides]) -> None:
    out, table = dataset.path, dataset.table
    by_pair = table.groupby("pair", sort=False)
    places = [(sources[name].fingerprint, [*rows.x, *rows.y]) for name, rows in by_pair]
    contents = fingerprint_of(dataset.patch_px, places)
    if not stored.holds_patches(out, contents):
        store_patches(out, table, sources, patch_px=dataset.patch_px)
        stored.seal_patches(out, contents)
    shown = side_by_side(examples(table), sources, side_px=TILE_PX)
    write_dataset_report(dataset, shown, RULES)
    _write_csv(out / TABLE_CSV, table.round(4).reset_index(names="index").to_dict("records"))
    _write_csv(out / SUMMARY, dataset.pairs)
    stored.finish(dataset)


def _write_csv(path: Location, rows: list[dict[str, Any]]) -> None:
    replace_text(path, csv_text(list(max(rows, key=len, default=("index", *PATCH_COLUMNS))), rows))
