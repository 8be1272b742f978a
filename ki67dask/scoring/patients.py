"""A patient's figures, from those of their slides or cores."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from ki67dask.scoring import row as slide_row
from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES, stored
from ki67dask.scoring.index import Count
from ki67dask.scoring.intensity import Intensity
from ki67dask.scoring.markers import KI67, marker_key, marker_name
from ki67dask.scoring.patient_columns import (
    TableRow,
    cells_by_column,
    describes_patients,
    marks_occasions,
    values_by_column,
)
from ki67dask.storage.tables import MISSING
from ki67dask.wording import first_few

_FIGURES = (
    *("slides", "slides_counted", "mean_ki67_percent"),
    *("positive", "negative", "pooled_ki67_percent", "mean_pixel_percent", "message"),
    *("highest_hotspot_percent", "highest_grade"),
    *("ci_low", "ci_high", "guideline", "category", "category_spans", "h_score", "allred"),
    *("cores", "cores_counted", "min_ki67_percent", "max_ki67_percent", "sd_ki67_percent"),
    "pooled_across",
)
_TAKEN = {*_FIGURES, *slide_row.COLUMNS}
# These mean that the patient is unknown, so such slides are not grouped.
NOBODY = {*MISSING, "unknown", "?"}


def patient_rows(rows: Iterable[TableRow], group_by: Sequence[str] = ()) -> list[dict[str, Any]]:
    """The rows of patients.csv: one for each patient, marker and value of the `group_by` columns.

    `rows` are those of scores.csv, with the manifest's columns as `extras`. A microarray has one
    for each core, which has a `core` too. Slides with the same `wanted` are of one file, region and
    settings, and count once.
    """
    rows = [row for row in rows if row["patient"].casefold() not in NOBODY]
    titles = {title.casefold(): title for row in reversed(rows) for title in row.get("extras", {})}
    by = [column for column in map(str.casefold, group_by) if column in titles]
    groups: dict[tuple[str, ...], list[TableRow]] = {}
    owners: dict[object, set[str]] = {}
    for row in rows:
        patient, cells = row["patient"].casefold(), cells_by_column(row)
        key = patient, marker_key(row.get("marker")), *(cells.get(c, "").casefold() for c in by)
        groups.setdefault(key, []).append(row)
        owners.setdefault(_tissue(row), set()).add(patient)
    shared = {tissue for tissue, patients in owners.items() if len(patients) > 1}
    values = {key: values_by_column(group) for key, group in groups.items()}
    several = [values[key] for key, group in groups.items() if len({*_names(group)}) > 1]
    kept = [
        column
        for column in titles
        if column not in ("marker", *by)
        and describes_patients([own[column] for own in several if column in own])
    ]
    with_marker = "marker" in titles or any(key[1] != KI67 for key in groups)

    # One spelling of each value, so that R or Stata sees one level.
    markers = {
        key[1]: marker_name(group[0].get("marker")) for key, group in reversed(groups.items())
    }
    levels = {
        (c, value.casefold()): value for c, own in values_by_column(rows).items() for value in own
    }

    def copied(columns: Sequence[str], own: dict[str, list[str]]) -> dict[str, str | None]:
        return {
            _free(titles[column]): levels[column, own[column][0].casefold()]
            if len(own.get(column, ())) == 1
            else None
            for column in columns
        }

    table = []
    for key, group in groups.items():
        own, figures = values[key], dict.fromkeys(_FIGURES) | _figures(group, shared)
        differing = [column for column in own if len(own[column]) > 1 and column != "marker"]
        mixed = [column for column in differing if marks_occasions(column, own[column])]
        notes = [f"Pooled across {titles[c]}: {first_few(own[c])}." for c in mixed]
        parts = "cores" if figures["cores"] else "slides"
        notes += [
            f"Its {parts} differ in {titles[c]}." for c in differing if c in {*kept} - {*mixed}
        ]
        figures["pooled_across"] = "; ".join(titles[column] for column in mixed) or None
        figures["message"] = " ".join(filter(None, [*notes, figures["message"]]))
        naming = {"patient": group[0]["patient"]}
        naming |= {"marker": markers[key[1]]} if with_marker else {}
        table.append(naming | copied(by, own) | figures | copied(kept, own))
    return table


def columns_of(patients: Sequence[TableRow]) -> list[str]:
    return list(patients[0]) if patients else ["patient", *_FIGURES]


def pooling_note(patients: Sequence[TableRow]) -> str:
    """A warning if time points or sites are pooled."""
    if not (mixed := [row for row in patients if row["pooled_across"]]):
        return ""
    titles = dict.fromkeys(title for row in mixed for title in row["pooled_across"].split("; "))
    names = first_few(list(dict.fromkeys(row["patient"] for row in mixed)))
    options = " ".join(f'--group-by "{title}"' for title in titles)
    parts = "cores" if all(row["cores"] for row in mixed) else "slides"
    return (
        f"patients.csv pools {parts} that differ in {', '.join(titles)}, for {names}. To keep them "
        f"apart, run again with {options}; no slide is scored again."
    )


def _free(title: str) -> str:
    return f"manifest_{title}" if title.casefold() in _TAKEN else title


def _tissue(row: TableRow) -> object:
    return row.get("wanted") or row["slide"], row.get("core")


def _slides(rows: Iterable[TableRow]) -> int:
    return len({row["slide"] for row in rows})


def _names(rows: Iterable[TableRow]) -> list[str]:
    return [f"{r['slide']} core {r['core']}" if r.get("core") else r["slide"] for r in rows]


def _figures(rows: Sequence[TableRow], shared: set[object]) -> dict[str, Any]:
    results = [row for row in rows if row["status"] == "scored"]
    once = {_tissue(row): row for row in reversed(results)}
    scored = list(once.values())
    counted = [row for row in scored if row["positive"] is not None]
    own: dict[str, Any] = {"slides": _slides(rows), "slides_counted": _slides(counted)}
    if cores := sum(bool(row.get("core")) for row in rows):
        own |= {"cores": cores, "cores_counted": sum(bool(row.get("core")) for row in counted)}
    if any(row["status"] == "waiting" for row in rows):
        return own | {"message": "Some slides are not finished."}
    if len({row["settings_id"] for row in scored}) > 1:
        return own | {"message": "The slides' settings or models differ; score them alike."}
    if doubtful := ", ".join(_names(row for row in scored if _tissue(row) in shared)):
        return own | {"message": f"Another patient has the same image and region as {doubtful}."}
    if counted:
        own |= _pooled(counted) | _graded(counted)
    if ratios := [row["pixel_percent"] for row in scored if row.get("pixel_percent") is not None]:
        own["mean_pixel_percent"] = round(fmean(ratios), 3)
    spots = [row["hotspot_percent"] for row in scored if row.get("hotspot_percent") is not None]
    own["highest_hotspot_percent"] = max(spots, default=None)
    notes = {
        "No grade for {}.": [row for row in results if row.get("guideline") and not row["grade"]],
        "No index for {}.": [r for r in rows if r["status"] != "scored" or r["positive"] is None],
        "Left out, as the same image as another: {}.": [
            row for row in results if row is not once[_tissue(row)]
        ],
    }
    message = " ".join(note.format(", ".join(_names(rows))) for note, rows in notes.items() if rows)
    return own | {"message": message}


def _count(*rows: TableRow) -> Count:
    return sum((Count(row["positive"], row["negative"]) for row in rows), Count())


def _pooled(rows: Sequence[TableRow]) -> dict[str, Any]:
    pooled = _count(*rows)
    percents = [100 * count.positive / count.total for count in map(_count, rows)]
    own = {
        "positive": pooled.positive,
        "negative": pooled.negative,
        "pooled_ki67_percent": stored(100 * pooled.positive / pooled.total),
        **dict(zip(("ci_low", "ci_high"), map(stored, pooled.interval), strict=True)),
        "mean_ki67_percent": stored(fmean(percents)),
        "min_ki67_percent": stored(min(percents)),
        "max_ki67_percent": stored(max(percents)),
        "sd_ki67_percent": round(stdev(percents), 3) if len(rows) > 1 else None,
    }
    if all(row.get("weak") is not None for row in rows):
        intensity = Intensity(*(sum(row[level] for row in rows) for level in Intensity._fields))
        own |= {"h_score": round(intensity.h_score, 3), "allred": intensity.allred}
    return own


def _graded(rows: Sequence[TableRow]) -> dict[str, Any]:
    """A guideline that grades the hot spot takes the highest; another, the pooled nuclei."""
    if not (name := rows[0].get("guideline")) or marker_key(rows[0].get("marker")) != KI67:
        return {}
    guideline, graded = GUIDELINES[name], [row for row in rows if row["grade"]]
    own = {"guideline": name}
    if graded:
        top = max(
            graded, key=lambda r: (guideline.names.index(r["grade"]), r.get("hotspot_percent") or 0)
        )
        own["highest_grade"] = top["grade"]
        if guideline.by_hot_spot:
            return own | {"category": top["grade"], "category_spans": top.get("grade_spans")}
    # A slide with enough nuclei and no grade is in doubt, as when it may hold a control.
    in_doubt = any(not row["grade"] and _count(row).total >= FEWEST_TO_GRADE for row in rows)
    if guideline.by_hot_spot or in_doubt or not (grade := guideline.grade(_count(*rows))):
        return own
    return own | {"category": grade.name, "category_spans": grade.spans}
