"""A slide's history in words, and what Undo and Redo would do."""

from typing import Any

import shapely

from ki67dask.analysis import edits
from ki67dask.analysis.history import Entry, History
from ki67dask.cell_types import TYPE_NAMES

_MOST_LISTED = 300


def describe_history(history: History) -> dict[str, Any]:
    undone = history.undone_by
    made = [entry for entry in history.own if not isinstance(entry.edit, edits.Undo)]
    # Only what was undone since the last new edit can be redone by the button.
    redoable = [one for entry in made if (one := undone.get(entry.id, "")) > made[-1].id]
    listed = [
        {"id": entry.id, "time": entry.time.isoformat(), "undone_by": undone.get(entry.id)}
        | {"title": _title(entry.edit), "box": _box(entry)}
        for entry in made[-_MOST_LISTED:]
    ]
    review = history.last(edits.Review)
    return {
        "history": listed[::-1],
        "earlier": len(made) - len(listed),
        "undo": history.in_force[-1].id if history.in_force else None,
        "redo": max(redoable, default=None),
        "review": review and review.model_dump(),
    }


def _title(edit: edits.Edit) -> str:
    match edit:
        case edits.NucleusEdit(kind="delete"):
            return "Deleted a nucleus"
        case edits.NucleusEdit():
            call = "positive" if edit.positive else "negative"
            return f"Added a {call} nucleus" if edit.kind == "add" else f"Made a nucleus {call}"
        case edits.Paint():
            return f"Typed an area as {TYPE_NAMES[edit.cell_type]}"
        case edits.CorrectedField():
            return f"Marked a field of {len(edit.nuclei):,} nuclei as corrected"
        case edits.Cutoff():
            return f"Set the cut-off to {edit.dab_od:g}" if edit.dab_od else "Removed the cut-off"
        case edits.Taught():
            return "Applied taught cell types" if edit.sha256 else "Removed taught cell types"
        case edits.ShapesEdit():
            shapes = [shape for shape in edit.shapes.values() if shape]
            if len(shapes) != 1:
                return f"Imported {len(shapes)} shapes" if shapes else "Deleted a shape"
            return (
                f"{'Included' if shapes[0].include else 'Excluded'} {shapes[0].name or 'an area'}"
            )
        case edits.PlacingEdit():
            return f"Chose the placing {edit.name}"
        case edits.CoreEdit():
            return f"{'Moved' if edit.to else (edit.verdict or 'reset').title()} core {edit.core}"
        case edits.Review(verdict="excluded"):
            return f"Excluded the slide: {edit.reason}"
        case edits.Review():
            return "Accepted the slide" if edit.verdict else "Reopened the review"
    raise AssertionError(f"{edit.kind} has no title")


def _box(entry: Entry) -> list[float] | None:
    edit = entry.edit
    if isinstance(edit, edits.NucleusEdit):
        return [edit.x, edit.y, edit.x, edit.y]
    shapes = edit.shapes.values() if isinstance(edit, edits.ShapesEdit) else [edit]
    areas = [area for shape in shapes if (area := getattr(shape, "area", None))]
    return list(shapely.total_bounds(areas)) if areas else None
