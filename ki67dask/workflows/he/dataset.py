"""Make a data set of H&E patches, each labelled from the same place on a Ki67 section."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from ki67dask.cluster.pool import LOST, Pool
from ki67dask.errors import ClusterError, Ki67Error, UsageError, is_disk_full
from ki67dask.he import dataset as stored
from ki67dask.he.dataset import CLASSES, SPLITS, Dataset
from ki67dask.he.splits import FEWEST_PATIENTS, split_by_patient, split_by_region
from ki67dask.report.dataset_page import CONTACT_SHEET, TILE_PX, examples, write_dataset_report
from ki67dask.report.page import REPORT
from ki67dask.slides.working import ANALYSIS_MPP
from ki67dask.storage.files import (
    encodable,
    make_writable_folder,
    output_lock,
    remove,
    replace_text,
)
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.tables import csv_text
from ki67dask.workflows.he.cutting import Source, side_by_side, store_patches
from ki67dask.workflows.he.labels import RULES, first_failed_rule
from ki67dask.workflows.he.measuring import PAIRS, PairWork, digest, measure_pair, open_pair
from ki67dask.workflows.he.pairs import read_pairs
from ki67dask.workflows.remote import Remote
from ki67dask.workflows.running import Watcher, check_cluster, working_pool
from ki67dask.workflows.store import WORKING

if TYPE_CHECKING:
    from distributed import Client

SUMMARY = "summary.csv"
TABLE_CSV = "patches.csv"
_REMADE = (stored.TABLE, TABLE_CSV, SUMMARY, REPORT, CONTACT_SHEET)
_COLUMNS = (
    *("patient", "pair", "x", "y", "width", "height", "ki67_percent", "label", "split"),
    *("negative_px", "positive_px", "he_cover", "ki67_cover", "confidence", "ki67_x", "ki67_y"),
)


def he_dataset(
    pairs: AnyPath,
    out: AnyPath,
    *,
    mpp: float | None = None,
    patch_px: int = 224,
    min_cover: float = 0.6,
    low: float = 30.0,
    high: float = 60.0,
    split_by: Literal["patient", "region"] = "patient",
    seed: int = 0,
    workers: int | None = None,
    client: Client | Remote | None = None,
    watcher: Watcher | None = None,
) -> Dataset:
    """Register each pair, and store its H&E patches with model-derived labels in `out`.

    Parameters
    ----------
    pairs : A table with the columns `he`, `ki67` and `patient`, and perhaps `pair`, `mpp`,
        `he_mpp`, `ki67_mpp`, `section` and `landmarks`.
    out : The output folder. Registrations and measurements in it that are current are reused.
    mpp : The pixel size in µm, in place of the files' own. The table's comes first.
    patch_px : A patch's side, at 0.5 µm/px or the coarsest H&E slide's pixel size.
    min_cover : The least cellular share of a patch, on both slides, from 0 to 1.
    low, high : A patch is "low" below the one ratio and "high" above the other, in percent.
    split_by : "region" puts parts of each slide in each split, so it tests on no new patient.
    workers, client : As for `score`.

    Returns
    -------
    The data set. A pair that gave no measurements has the status "failed" in its `pairs`.
    """
    watcher, out = watcher or Watcher(), locate(out)
    wanted = Dataset(
        out, pd.DataFrame(), patch_px, ANALYSIS_MPP, float(low), float(high), min_cover, split_by
    )
    _check(wanted, seed)
    check_cluster(workers, client, "cpu")
    works = [open_pair(pair) for pair in read_pairs(locate(pairs), mpp=mpp)]
    if not any(work.slides for work in works):
        raise UsageError("\n".join(dict.fromkeys(work.message for work in works)))
    slides = [slide for work in works for slide in work.slides or ()]
    pixels = sum(math.prod(slide.bounds.shape) for slide in slides)
    files = [slide.path for slide in slides], out / WORKING
    make_writable_folder(out)
    with (
        output_lock(out, watcher.note),
        working_pool(workers, client, watcher, pixels=pixels, files=files) as pool,
    ):
        stored.mark_unfinished(out)
        for name in (*_REMADE, WORKING):
            remove(out / name)
        wanted = replace(wanted, mpp=_measure_all(works, wanted, pool, watcher))
        sources = {work.pair.name: work.source for work in works if work.source}
        dataset = _assemble(works, sources, wanted, seed)
        _write(dataset, sources, pool)
    return dataset


def _check(wanted: Dataset, seed: int) -> None:
    faults = {
        "--patch-px must be from 32 to 1024": not 32 <= wanted.patch_px <= 1024,
        "--min-cover must be a share from 0 to 1, such as 0.6": not 0 <= wanted.min_cover <= 1,
        "--low and --high must be between 0 and 100, with --low no higher than --high": not (
            0 < wanted.low <= wanted.high < 100
        ),
        "--split-by must be patient or region": wanted.split_by not in ("patient", "region"),
        "--seed must be 0 or more": seed < 0,
    }
    if broken := [fault for fault, holds in faults.items() if holds]:
        raise UsageError("; ".join(broken) + ".")
    out, ours = wanted.path, (stored.STAMP, stored.PATCHES, PAIRS, *_REMADE)
    if not stored.read_stamp(out) and (taken := [name for name in ours if (out / name).exists()]):
        raise UsageError(
            f"{out} holds no data set, but has {', '.join(taken)}, which one would overwrite; "
            "choose another output folder."
        )


def _measure_all(works: list[PairWork], wanted: Dataset, pool: Pool, watcher: Watcher) -> float:
    """Give the patches' pixel size: that of the coarsest H&E slide whose pair does not fail."""
    mpp = None
    for done, work in enumerate(sorted(works, key=lambda work: -work.he_mpp), 1):
        if work.slides:
            watcher.note(f"Pair {done} of {len(works)}: {work.pair.name!r}")
            own = mpp or max(ANALYSIS_MPP, work.he_mpp)
            try:
                measure_pair(work, wanted.path, pool, patch_px=wanted.patch_px, mpp=own)
                mpp = own
            except Exception as error:
                if isinstance(error, ClusterError) or is_disk_full(error):
                    raise
                if pool.client and pool.client.status != "running":
                    raise ClusterError(LOST) from error
                unforeseen = f"{type(error).__name__}: {error}; report this if it comes back."
                work.message = str(error) if isinstance(error, Ki67Error) else unforeseen
    return mpp or ANALYSIS_MPP


def _assemble(
    works: list[PairWork], sources: dict[str, Source], wanted: Dataset, seed: int
) -> Dataset:
    parts, summaries = [], []
    places: dict[str, set[tuple[float, float]]] = {}
    for work in works:
        pair, counts = work.pair, {}
        if work.source:
            taken = places.setdefault(work.source.he.content_hash, set())
            dropped = first_failed_rule(work.patches, taken, min_cover=wanted.min_cover)
            kept = work.patches[dropped == ""].assign(patient=pair.patient, pair=pair.name)
            taken.update(zip(kept.x, kept.y, strict=True))
            percent = 100 * kept.positive_px / (kept.positive_px + kept.negative_px)
            label = np.select([percent < wanted.low, percent > wanted.high], CLASSES, "")
            parts.append(kept.assign(ki67_percent=percent, label=label, split="")[list(_COLUMNS)])
            counts = {"patches": len(dropped), "kept": len(kept)}
            counts |= {name: int((label == name).sum()) for name in CLASSES}
            counts |= {f"dropped_{rule}": int((dropped == rule).sum()) for rule in RULES}
        summaries.append(
            {
                "pair": pair.name,
                "patient": pair.patient,
                "status": "ok" if work.source else "failed",
                "message": encodable(work.message),
                "quality": work.quality,
                "report": f"{work.folder}/{REPORT}" if work.reported else None,
                **counts,
            }
        )
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_COLUMNS)
    dataset = _split(replace(wanted, table=table, pairs=summaries), sources, seed)
    made_of = [(w.pair.name, w.pair.patient, w.source.fingerprint) for w in works if w.source]
    rules = dataset.low, dataset.high, float(dataset.min_cover), dataset.split_by, seed
    return replace(dataset, fingerprint=digest(made_of, rules), cautions=_cautions(dataset, works))


def _split(dataset: Dataset, sources: dict[str, Source], seed: int) -> Dataset:
    table, labels = dataset.table, dataset.table.label.to_numpy(str)
    if dataset.split_by == "region" and len(table):
        # On the Ki67 slide, where the H&E sections that share it overlap.
        slides = [sources[name].ki67 for name in table.pair]
        centres = table[["ki67_x", "ki67_y"]].to_numpy() * [s.require_mpp() for s in slides]
        images, side = np.array([s.content_hash for s in slides]), dataset.patch_px * dataset.mpp
        splits = split_by_region(images, centres, labels, side_um=side, seed=seed)
    elif _patients(table) >= FEWEST_PATIENTS:
        splits = split_by_patient(table.patient.to_numpy(str), labels, seed=seed)
    else:
        return replace(dataset, split_by="")
    return replace(dataset, table=table.assign(split=splits))


def _patients(table: pd.DataFrame) -> int:
    return int(table.patient[table.label != ""].nunique())


def _cautions(dataset: Dataset, works: list[PairWork]) -> list[str]:
    table, cautions, patients = dataset.table, [], _patients(dataset.table)
    if table.empty:
        return ["No patch was kept, so the data set is empty."]
    measured = [work for work in works if work.source]
    if any(1.1 * max(work.he_mpp, ANALYSIS_MPP) < dataset.mpp for work in measured):
        coarsest = max(measured, key=lambda work: work.he_mpp).pair.name
        cautions.append(
            f"The H&E slides' pixel sizes differ, so all patches are at {dataset.mpp:.3g} µm/px, "
            f"as pair {coarsest!r} is; leave out the coarse pairs for finer patches."
        )
    if not dataset.split_by:
        cautions.append(
            f"Too few patients to split: {patients} with labelled patches, and a split by patient "
            f"needs {FEWEST_PATIENTS}. Nothing can be trained on this; add patients, or ask for "
            "--split-by region, which tests on no new patient."
        )
    elif dataset.split_by == "region":
        cautions.append(
            "The split is by region, so the test patches are of patients that training has seen, "
            "and will flatter a classifier."
        )
    elif patients < 10:
        cautions.append(
            f"{patients} patients are too few for 8:1:1: they are split {patients - 2}:1:1, and a "
            "test on one patient says little."
        )
    remedy = "training needs both classes in each split: add patients, or set --low and --high."
    present = set(zip(table.split, table.label, strict=True))
    if absent := [name for name in CLASSES if name not in set(table.label)]:
        ratios = f"{table.ki67_percent.min():.1f}% to {table.ki67_percent.max():.1f}%"
        cautions.append(f"No patch is {' or '.join(absent)} (ratios run from {ratios}); {remedy}")
    elif dataset.split_by:
        gaps = [f"{c} in {s}" for s in SPLITS for c in CLASSES if (s, c) not in present]
        cautions += [f"No patch is {', or '.join(gaps)}; {remedy}"] if gaps else []
    return cautions


def _write(dataset: Dataset, sources: dict[str, Source], pool: Pool) -> None:
    out, table = dataset.path, dataset.table
    contents = digest(
        dataset.patch_px,
        [
            (sources[n].fingerprint, [*rows.x, *rows.y])
            for n, rows in table.groupby("pair", sort=False)
        ],
    )
    if not stored.holds_patches(out, contents):
        store_patches(out, table, sources, pool, patch_px=dataset.patch_px)
        stored.seal_patches(out, contents)
    shown = side_by_side(examples(table), sources, pool, side_px=TILE_PX)
    write_dataset_report(dataset, shown, RULES)
    _write_csv(out / TABLE_CSV, table.round(4).reset_index(names="index").to_dict("records"))
    _write_csv(out / SUMMARY, dataset.pairs)
    stored.finish(dataset)


def _write_csv(path: Location, rows: list[dict[str, Any]]) -> None:
    replace_text(path, csv_text(list(max(rows, key=len, default=("index", *_COLUMNS))), rows))
