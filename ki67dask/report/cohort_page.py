"""index.html: the cohort's slides and patients in sortable tables, and the spread of its scores."""

from collections import Counter
from collections.abc import Sequence

from ki67dask.analysis.file_names import REPORT, THUMBNAIL
from ki67dask.quality.flags import area_text
from ki67dask.report.html import render
from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES, shown
from ki67dask.scoring.patients import TableRow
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
    "other settings": "Its settings, model or version differ from those of most slides.",
}


def cohort_page(
    slides: Sequence[TableRow], patients: Sequence[TableRow], extras: Sequence[str]
) -> str:
    """`slides` are rows of scores.csv with `pictured`, and `extras` the manifest's columns."""
    scored = [slide for slide in slides if slide["status"] == "scored"]
    settings = Counter(slide["settings_id"] for slide in scored)
    usual = max(settings, key=settings.__getitem__, default="")
    figure = "ki67_percent" if any(s["positive"] is not None for s in scored) else "pixel_percent"
    values = [slide[figure] for slide in scored if slide[figure] is not None]
    bins = Counter(min(int(value), 99) // BIN_POINTS for value in values)
    rows = [{**slide, "flags": _flags(slide, usual)} for slide in slides]
    raised = {flag for row in rows for flag in row["flags"]}
    return render(
        "cohort.html",
        slides=rows,
        meanings={flag: meaning for flag, meaning in FLAG_MEANINGS.items() if flag in raised},
        ranks={name: n for one in GUIDELINES.values() for n, name in enumerate(one.names)},
        patients=patients,
        extras=extras,
        spotted=any(slide["hotspot_percent"] is not None for slide in scored),
        guidelines=[GUIDELINES[g] for g in GUIDELINES if any(s["guideline"] == g for s in scored)],
        reviewed=progress(slides),
        shown=shown,
        area_text=area_text,
        statuses=Counter(slide["status"] for slide in slides),
        mixed=len(settings) > 1,
        figure="Ki67 index" if figure == "ki67_percent" else "Pixel ratio",
        bins=[bins[number] for number in range(100 // BIN_POINTS)],
        bin_points=BIN_POINTS,
        report=REPORT,
        thumbnail=THUMBNAIL,
        scripts=["sort.js"],
    )


def _flags(slide: TableRow, usual_settings: str) -> list[str]:
    quality = [name.replace("_", "-") for name in (slide["flags"] or "").split("; ") if name]
    if slide["status"] != "scored":
        return [slide["status"].replace("_", " "), *quality]
    counted = slide["positive"] is not None
    raised = {
        "pixel ratio only": not counted,
        f"under {FEWEST_TO_GRADE} nuclei": counted
        and slide["positive"] + slide["negative"] < FEWEST_TO_GRADE,
        "other settings": slide["settings_id"] != usual_settings,
    }
    return quality + [flag for flag, holds in raised.items() if holds]
