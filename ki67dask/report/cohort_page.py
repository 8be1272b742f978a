"""index.html: the cohort's slides and patients in sortable tables, and the spread of its scores."""

from collections import Counter
from collections.abc import Sequence
from statistics import median, mode
from typing import Any

from ki67dask.analysis.file_names import REPORT, THUMBNAIL
from ki67dask.quality.flags import area_text
from ki67dask.report.html import render
from ki67dask.scoring.batches import MEASURES, Batch, compare_batches
from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES, shown
from ki67dask.scoring.markers import KI67, marker_key, marker_name
from ki67dask.scoring.patient_columns import TableRow
from ki67dask.scoring.patients import columns_of, pooling_note
from ki67dask.scoring.review import progress

BIN_POINTS = 5
FLAG_MEANINGS = {
    "failed": "The slide could not be read or scored.",
    "no score": "Any figure from the slide would be wrong.",
    "waiting": "The slide is not finished.",
    "blur": "Tissue is out of focus. Heavy blur is left out, and slight blur is counted.",
    "pen": "Pen or ink is left out.",
    "pigment": "Carbon, melanin or other pigment is left out.",
    "non-nuclear": "Much of the brown is outside nuclei, and may be counted as positive.",
    "nuclear-size": "The nuclei are unusually small or large; check the pixel size.",
    "cells": "Tumour alone and all cells give different categories; look at the cell types.",
    "control": "A piece lies apart with a far higher index, as a control would.",
    "disagreement": "The count of nuclei and the pixel ratio are far apart.",
    "pixel ratio only": "No nuclei were counted.",
    f"under {FEWEST_TO_GRADE} nuclei": "There are too few nuclei to grade.",
    "other settings": "Its settings, model or version are not the usual ones for its marker.",
    "stands out": "Its stain or nuclear size is unlike the rest of its batch.",
    "odd batch": "Its batch is unlike the others; see Batches.",
}


def cohort_page(
    slides: Sequence[TableRow], patients: Sequence[TableRow], extras: Sequence[str]
) -> str:
    """`slides` are rows of scores.csv with `pictured`, and `extras` the manifest's columns."""
    scored = [slide for slide in slides if slide["status"] == "scored"]
    markers: dict[str, list[TableRow]] = {}
    for slide in scored:
        markers.setdefault(marker_key(slide["marker"]), []).append(slide)
    usual = {key: mode(slide["settings_id"] for slide in own) for key, own in markers.items()}
    rows = [
        {**slide, "flags": _flags(slide, usual.get(marker_key(slide["marker"]))), "odd": []}
        for slide in slides
    ]
    _add_batch_flags({row["slide"]: row for row in rows}, batches := compare_batches(slides))
    columns = columns_of(patients)
    raised = {flag for row in rows for flag in row["flags"]}
    return render(
        "cohort.html",
        slides=rows,
        meanings={flag: meaning for flag, meaning in FLAG_MEANINGS.items() if flag in raised},
        ranks={name: n for one in GUIDELINES.values() for n, name in enumerate(one.names)},
        patients=patients,
        groups=columns[1 : columns.index("slides")],
        pooling_note=pooling_note(patients),
        extras=extras,
        other_markers=any(marker_key(slide["marker"]) != KI67 for slide in slides),
        marker_name=marker_name,
        batches=batches,
        measures=MEASURES,
        median=median,
        spotted=any(slide["hotspot_percent"] is not None for slide in scored),
        patients_spotted=any(row["highest_hotspot_percent"] is not None for row in patients),
        guidelines=[GUIDELINES[g] for g in GUIDELINES if any(s["guideline"] == g for s in scored)],
        reviewed=progress(slides),
        shown=shown,
        area_text=area_text,
        statuses=Counter(slide["status"] for slide in slides),
        mixed="other settings" in raised,
        histograms=list(map(_histogram, markers.values())),
        bin_points=BIN_POINTS,
        report=REPORT,
        thumbnail=THUMBNAIL,
        scripts=["sort.js"],
    )


def _histogram(slides: Sequence[TableRow]) -> tuple[str, list[int]]:
    """The title and the bins, for the scored slides of one marker. An array gives its cores."""
    counted = any(slide["positive"] is not None for slide in slides)
    column, figure = ("ki67_percent", "index") if counted else ("pixel_percent", "pixel ratio")
    arrays = [slide for slide in slides if slide["cores"]]
    parts = {
        "slide": [slide for slide in slides if not slide["cores"]],
        "core": [core for array in arrays for core in array["positions"] if not core["label"]],
    }
    values = {
        kind: [row[column] for row in rows if row.get(column) is not None]
        for kind, rows in parts.items()
    }
    bins = Counter(min(int(value), 99) // BIN_POINTS for own in values.values() for value in own)
    sizes = [f"{len(own)} {kind}{'s' if own[1:] else ''}" for kind, own in values.items() if own]
    title = f"{marker_name(slides[0]['marker'])} {figure} of {' and '.join(sizes)}"
    return title, [bins[number] for number in range(100 // BIN_POINTS)]


def _add_batch_flags(rows: dict[str, dict[str, Any]], batches: list[list[Batch]]) -> None:
    for batch in (batch for of_marker in batches for batch in of_marker):
        for row in (rows[slide["slide"]] for slide in batch.slides):
            row["odd"] = [
                odd[row["slide"]] for odd in batch.odd_slides.values() if row["slide"] in odd
            ]
            row["flags"] += ["stands out"] if row["odd"] else []
            row["flags"] += ["odd batch"] if batch.flags else []


def _flags(slide: TableRow, usual_settings: str | None) -> list[str]:
    quality = [name.replace("_", "-") for name in (slide["flags"] or "").split("; ") if name]
    if slide["status"] != "scored":
        return [slide["status"].replace("_", " "), *quality]
    counted = slide["positive"] is not None
    raised = {
        "pixel ratio only": not counted,
        f"under {FEWEST_TO_GRADE} nuclei": counted
        and marker_key(slide["marker"]) == KI67
        and slide["positive"] + slide["negative"] < FEWEST_TO_GRADE,
        "other settings": slide["settings_id"] != usual_settings,
    }
    return quality + [flag for flag, holds in raised.items() if holds]
