"""From measured pairs to a data set's table: the patches kept, their labels and their splits."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from ki67dask.analysis.file_names import REPORT
from ki67dask.analysis.he_labels import RULES, first_failed_rule, ki67_percent
from ki67dask.analysis.he_patches import PairSlides
from ki67dask.he.dataset import CLASSES, SPLITS, Dataset
from ki67dask.he.splits import FEWEST_PATIENTS, split_by_patient, split_by_region
from ki67dask.nuclei.lazy import COARSEST_MPP
from ki67dask.slides.resampling import ANALYSIS_MPP
from ki67dask.storage.files import encodable
from ki67dask.storage.stamped import fingerprint_of

PAIRS = "pairs"
PATCH_COLUMNS = (
    *("patient", "pair", "x", "y", "width", "height", "ki67_percent", "label", "split"),
    *("negative_px", "positive_px", "he_cover", "ki67_cover", "confidence", "ki67_x", "ki67_y"),
    *("negative", "positive"),
)


@dataclass(frozen=True)
class PairRow:
    slide: str  # the pair's name
    patient: str
    status: Literal["ok", "failed"]
    message: str = ""
    mpp: float | None = None
    quality: float | None = None  # of its registration, if that was tried
    folder: str = ""


@dataclass(frozen=True, eq=False)
class MeasuredPair:
    row: PairRow
    source: PairSlides | None = None  # None if it failed
    patches: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def label_by(self) -> str:
        return "pixels" if self.patches.positive.isna().all() else "nuclei"

    @property
    def he_mpp(self) -> float:
        return min(self.source.he.require_mpp()) if self.source else 0.0


def sources_of(works: list[MeasuredPair]) -> dict[str, PairSlides]:
    return {work.row.slide: work.source for work in works if work.source}


def assemble(works: list[MeasuredPair], wanted: Dataset, seed: int) -> Dataset:
    parts, summaries, sources = [], [], sources_of(works)
    places: dict[str, set[tuple[float, float]]] = {}
    for work in works:
        pair, counts = work.row, dict[str, object]()
        if work.source:
            taken = places.setdefault(work.source.he.content_hash, set())
            dropped = first_failed_rule(work.patches, taken, min_cover=wanted.min_cover)
            kept = work.patches[dropped == ""].assign(patient=pair.patient, pair=pair.slide)
            taken.update(zip(kept.x, kept.y, strict=True))
            percent = ki67_percent(kept)
            label = np.select([percent < wanted.low, percent > wanted.high], CLASSES, "")
            parts.append(
                kept.assign(ki67_percent=percent, label=label, split="")[list(PATCH_COLUMNS)]
            )
            counts = {"label_by": work.label_by, "patches": len(dropped), "kept": len(kept)}
            counts |= {name: int((label == name).sum()) for name in CLASSES}
            counts |= {f"dropped_{rule}": int((dropped == rule).sum()) for rule in RULES}
        summaries.append(
            {
                "pair": pair.slide,
                "patient": pair.patient,
                "status": pair.status,
                "message": encodable(pair.message),
                "quality": pair.quality,
                "report": None if pair.quality is None else f"{PAIRS}/{pair.folder}/{REPORT}",
                **counts,
            }
        )
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=PATCH_COLUMNS)
    dataset = _split(replace(wanted, table=table, pairs=summaries), sources, seed)
    made_of = [(w.row.slide, w.row.patient, w.source.fingerprint) for w in works if w.source]
    rules = dataset.low, dataset.high, float(dataset.min_cover), dataset.split_by, seed
    kinds = {pair["label_by"] for pair in summaries if pair.get("kept")} or {wanted.label_by}
    return replace(
        dataset,
        fingerprint=fingerprint_of(made_of, rules),
        cautions=_cautions(dataset, works),
        label_by=str(kinds.pop()) if len(kinds) == 1 else "both",
    )


def _split(dataset: Dataset, sources: dict[str, PairSlides], seed: int) -> Dataset:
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


def _cautions(dataset: Dataset, works: list[MeasuredPair]) -> list[str]:
    table, cautions, patients = dataset.table, [], _patients(dataset.table)
    if table.empty:
        return ["No patch was kept, so the data set is empty."]
    measured = [work for work in works if work.source]
    if any(1.1 * max(work.he_mpp, ANALYSIS_MPP) < dataset.mpp for work in measured):
        coarsest = max(measured, key=lambda work: work.he_mpp).row.slide
        cautions.append(
            f"The H&E slides' pixel sizes differ, so all patches are at {dataset.mpp:.3g} µm/px, "
            f"as pair {coarsest!r} is; leave out the coarse pairs for finer patches."
        )
    coarse = [work.row.slide for work in measured if work.label_by == "pixels"]
    if coarse and dataset.label_by == "nuclei":  # as was asked for
        mixed = "; for labels of one kind, leave them out, or give --label-by pixels"
        cautions.append(
            f"In {len(coarse)} of {len(measured)} pairs, such as {coarse[0]!r}, the Ki67 slide is "
            f"too coarse to count nuclei (the limit is {COARSEST_MPP} µm), so the labels are pixel "
            f"ratios{mixed if len(coarse) < len(measured) else ''}."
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
