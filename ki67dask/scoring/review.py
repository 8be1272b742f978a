"""Which slides a reviewer should look at first, and how far the review has come."""

from collections.abc import Mapping, Sequence
from typing import Any

ACCEPTED, EXCLUDED = "accepted", "excluded"
CHANGED = "changed"  # It was accepted, with other counts than it has now.
CELLS_POINTS = 5  # between the index of the tumour and that of all cells

Row = Mapping[str, Any]  # of scores.csv, with `pictured`, and the `positions` of an array


def can_be_reviewed(row: Row) -> bool:
    return row["status"] in ("scored", "no_score") and bool(row["pictured"])


def is_reviewed(row: Row) -> bool:
    return row["reviewed"] in (ACCEPTED, EXCLUDED)


def doubts(row: Row) -> list[str]:
    """Why a slide needs eyes."""
    flags = [name for name in (row["flags"] or "").split("; ") if name]
    index, everything = row["ki67_percent"], row["all_cells_percent"]
    by_cells = None not in (index, everything) and abs(index - everything) >= CELLS_POINTS
    reasons = {
        "changed since it was accepted": row["reviewed"] == CHANGED,
        "no score": row["status"] == "no_score" and row["reviewed"] != EXCLUDED,
        **{name.replace("_", "-"): name != "cells" for name in flags},
        "doubtful cores": any(core.get("status") == "doubtful" for core in row["positions"]),
        "near a boundary": row["grade_spans"],
        "depends on cell types": by_cells or "cells" in flags,
    }
    return [reason for reason, holds in reasons.items() if holds]


def progress(rows: Sequence[Row]) -> tuple[int, int]:
    """How many slides are reviewed, and how many can be."""
    return sum(map(is_reviewed, rows)), sum(map(can_be_reviewed, rows))
