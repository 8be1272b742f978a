"""Compare a table of scores with a pathologist's."""

import os
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import numpy as np

from ki67dask.analysis.file_names import REPORT
from ki67dask.errors import UsageError
from ki67dask.report.agreement_page import agreement_page
from ki67dask.scoring.agreement import FEWEST_SLIDES, compare, compare_categories
from ki67dask.scoring.grades import GUIDELINES
from ki67dask.scoring.rated import Joined, Rating, check_not_fractions, join, read_manual, read_ours
from ki67dask.scoring.row import SCORES
from ki67dask.storage.files import make_writable_folder, replace_text
from ki67dask.storage.locations import AnyPath, Location, canonical, locate
from ki67dask.storage.stamped import read_stamped, write_stamped
from ki67dask.storage.tables import csv_text

FIGURES, TABLE, PAGE = FILES = "agreement.json", "agreement.csv", "agreement.html"


def agree(
    scores: AnyPath,
    manual: AnyPath,
    out: AnyPath,
    *,
    hotspot: bool | None = None,
    guideline: Literal["net", "breast"] | None = None,
) -> dict[str, Any]:
    """Write the agreement's figures, table and page into `out`, and return the figures.

    Parameters
    ----------
    scores : A scores.csv, or the folder that holds it.
    manual : A CSV or xlsx table with the columns `slide` and `ki67_percent`, or for the hot spot,
        `hotspot_percent` if it has one.
    hotspot : Compare the hot spot, or else the global index; by default, the one that is graded.
    guideline : The categories for kappa; by default the one that graded the slides, or else each.

    Examples
    --------
    >>> _ = ki67dask.score("validation/", "results")
    >>> ki67dask.agree("results", "manual.xlsx", "agreement")["n"]
    3
    """
    scores, manual, out = locate(scores), locate(manual), locate(out)
    scores = scores / SCORES if scores.is_dir() else scores
    if guideline not in (None, *GUIDELINES):
        raise UsageError(f"--guideline must be one of {', '.join(GUIDELINES)}.")
    _check_files(scores, manual, out)
    graded = {rating.row.text("guideline") for rating in read_ours(scores, "ki67_percent")}
    chosen = [guideline] if guideline else [name for name in GUIDELINES if name in graded]
    if hotspot is None:
        hotspot = bool(chosen) and all(GUIDELINES[name].by_hot_spot for name in chosen)
    unfit = [name for name in chosen if GUIDELINES[name].by_hot_spot != hotspot]
    column = "hotspot_percent" if hotspot else "ki67_percent"
    rated = read_ours(scores, column)
    by_hand, header = read_manual(manual, hotspot=hotspot)
    joined = join(rated, by_hand, manual)
    pairs = [pair for pair in joined.pairs if all(one.percent is not None for one in pair)]
    if len(pairs) < FEWEST_SLIDES:
        raise UsageError(_too_few_message(joined, len(pairs), scores, manual, column))
    check_not_fractions(manual, pairs)

    ours, theirs = np.array([[one.percent for one in pair] for pair in pairs], float).T
    figures = compare(ours, theirs) | {
        "compared": column,
        "manual_column": header,
        "categories": {
            name: categories
            for name in chosen or GUIDELINES
            if name not in unfit and (categories := _categories(pairs, name))
        },
        "only_in_scores": [rating.slide for rating in joined.only_ours],
        "only_in_manual": [rating.slide for rating in joined.only_manual],
        "without_a_score": [
            {"slide": own.slide, "reason": _why_no_score(own)}
            for own, other in joined.pairs
            if None in (own.percent, other.percent)
        ],
        "cautions": _cautions([own for own, _ in pairs])
        + [
            f"The {name} categories are not compared, as they are not of this figure."
            for name in unfit
        ],
    }
    rows = [
        {
            "slide": own.slide,
            "manual_slide": other.slide,
            column: own.percent,
            "manual_percent": other.percent,
            "difference": round(difference, 6),
        }
        for (own, other), difference in zip(pairs, (ours - theirs).tolist(), strict=True)
    ]
    page = agreement_page(figures, rows, lambda number: _link(pairs[number][0], scores, out))
    make_writable_folder(out)
    write_stamped(out / FIGURES, figures)
    replace_text(out / TABLE, csv_text(list(rows[0]), rows))
    replace_text(out / PAGE, page)
    return figures


def _categories(pairs: list[tuple[Rating, Rating]], name: str) -> dict[str, Any] | None:
    """A slide that `score` would not grade is not graded here."""
    percents = [
        (own.percent or 0, other.percent or 0)
        for own, other in pairs
        if own.row.text("guideline") != name or own.row.given("grade")
    ]
    if not percents:
        return None
    ours, manual = zip(*percents, strict=True)
    return compare_categories(ours, manual, GUIDELINES[name])


def _check_files(scores: Location, manual: Location, out: Location) -> None:
    inputs, earlier = {canonical(scores), canonical(manual)}, read_stamped(out / FIGURES)
    if len(inputs) == 1:
        raise UsageError("Both tables are the same file; give scores.csv, then the manual scores.")
    for path in (out / name for name in FILES):
        if path.exists() and (canonical(path) in inputs or not earlier):
            raise UsageError(f"{path} would be replaced; choose another output folder.")


def _too_few_message(
    joined: Joined, count: int, scores: Location, manual: Location, column: str
) -> str:
    lines = [f"{count} slides have a score in both tables, and agreement needs {FEWEST_SLIDES}."]
    for path, ratings in ((scores, joined.only_ours), (manual, joined.only_manual)):
        if ratings:
            names = ", ".join(repr(rating.slide) for rating in ratings[:5])
            lines.append(
                f"Only in {path}: {names}{', ...' if len(ratings) > 5 else ''}; check the names."
            )
    if any(own.percent is None for own, _ in joined.pairs):
        lines.append(f"Some slides have no {column} in {scores}; see their messages.")
    return "\n".join(lines)


def _why_no_score(ours: Rating) -> str:
    if ours.percent is not None:
        return "The manual table gives no score."
    return ours.row.text("message") or "scores.csv has no value for it."


def _cautions(ours: list[Rating]) -> list[str]:
    cautions = []
    if len({rating.row.text("settings_id") for rating in ours}) > 1:
        cautions.append("These slides were not all scored with the same settings and model.")
    patients = [rating.row.name("patient") for rating in ours if rating.row.given("patient")]
    if len(set(patients)) < len(patients):
        cautions.append(
            "Some slides are of one patient. The intervals take slides as independent, so they "
            "are too narrow."
        )
    return cautions


def _link(rating: Rating, scores: Location, out: Location) -> str | None:
    report = scores.parent / rating.row.text("folder") / REPORT
    if isinstance(report, Path) != isinstance(out, Path) or not report.exists():
        return None
    return quote(Path(os.path.relpath(canonical(report), canonical(out))).as_posix())
