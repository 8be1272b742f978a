"""A patient's figures, from those of their slides or cores."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from ki67dask.scoring.grades import GUIDELINES, stored
from ki67dask.scoring.index import Count
from ki67dask.storage.tables import MISSING

COLUMNS = (
    *("patient", "slides", "slides_counted", "mean_ki67_percent"),
    *("positive", "negative", "pooled_ki67_percent", "mean_pixel_percent", "message"),
    *("highest_hotspot_percent", "highest_grade"),
)
# These mean that the patient is unknown, so such slides are not grouped.
NOBODY = {*MISSING, "unknown", "?"}

TableRow = Mapping[str, Any]


def patient_rows(slides: Iterable[TableRow]) -> list[dict[str, Any]]:
    """A row of patients.csv for each patient in these rows of scores.csv.

    Rows with the same `wanted` are of one file, region and settings, and count once.
    """
    groups: dict[str, list[TableRow]] = {}
    owners: dict[str, set[str]] = {}
    for slide in slides:
        if slide["patient"].casefold() not in NOBODY:
            groups.setdefault(slide["patient"].casefold(), []).append(slide)
            owners.setdefault(slide["wanted"], set()).add(slide["patient"].casefold())
    shared = {wanted for wanted, patients in owners.items() if len(patients) > 1}
    return [dict.fromkeys(COLUMNS) | _figures(group, shared) for group in groups.values()]


def _figures(slides: Sequence[TableRow], shared: set[str]) -> dict[str, Any]:
    results = [slide for slide in slides if slide["status"] == "scored"]
    once = {slide["wanted"]: slide for slide in reversed(results)}
    scored = list(once.values())
    counts = [Count(s["positive"], s["negative"]) for s in scored if s["positive"] is not None]
    ratios = [slide["pixel_percent"] for slide in scored if slide["pixel_percent"] is not None]
    row = {"patient": slides[0]["patient"], "slides": len(slides), "slides_counted": len(counts)}
    if any(slide["status"] == "waiting" for slide in slides):
        return row | {"message": "Some slides are not finished."}
    if len({slide["settings_id"] for slide in scored}) > 1:
        return row | {"message": "The slides' settings or models differ; score them alike."}
    if doubtful := [slide["slide"] for slide in scored if slide["wanted"] in shared]:
        names = ", ".join(doubtful)
        return row | {"message": f"Another patient has the same image and region as {names}."}
    if counts:
        pooled = sum(counts, Count())
        row |= {
            "mean_ki67_percent": stored(fmean(100 * c.positive / c.total for c in counts)),
            "positive": pooled.positive,
            "negative": pooled.negative,
            "pooled_ki67_percent": stored(100 * pooled.positive / pooled.total),
        }
    if ratios:
        row["mean_pixel_percent"] = round(fmean(ratios), 3)
    spots = [s["hotspot_percent"] for s in scored if s.get("hotspot_percent") is not None]
    row["highest_hotspot_percent"] = max(spots, default=None)
    if graded := [slide for slide in scored if slide.get("grade")]:
        order = GUIDELINES[graded[0]["guideline"]].names
        row["highest_grade"] = max((slide["grade"] for slide in graded), key=order.index)
    notes = {
        "No grade for {}.": [s for s in results if s.get("guideline") and not s["grade"]],
        "No index for {}.": [slide for slide in slides if slide["positive"] is None],
        "Left out, as the same image as another: {}.": [
            s for s in results if s is not once[s["wanted"]]
        ],
    }
    message = " ".join(
        note.format(", ".join(slide["slide"] for slide in named))
        for note, named in notes.items()
        if named
    )
    return row | {"message": message}
