"""A microarray's choices, with those that a reviewer made."""

from ki67dask.analysis.edits import CoreEdit, PlacingEdit
from ki67dask.analysis.history import History
from ki67dask.storage.stamped import hash_of
from ki67dask.tma.layout import ArrayMap, CoreChoices


def _placing(given: CoreChoices, history: History) -> str | None:
    return chosen.name if (chosen := history.last(PlacingEdit)) else given.placing


def arrangement_id(layout: ArrayMap | None, given: CoreChoices, history: History) -> str:
    """With another one, a core's name may stand for other tissue. Patients' names do not count."""
    names = layout and [layout.rows, layout.columns, [one.name for one in layout.positions]]
    return hash_of(names, _placing(given, history))[:16]


def edited_choices(layout: ArrayMap | None, given: CoreChoices, history: History) -> CoreChoices:
    arrangement = arrangement_id(layout, given, history)
    moved, verdicts = dict[str, tuple[float, float]](), dict[str, str]()
    for edit in history.of_kind(CoreEdit):
        if edit.arrangement != arrangement:
            continue
        if edit.to:
            moved[edit.core] = edit.to
        else:
            verdicts[edit.core] = edit.verdict
    return CoreChoices(
        placing=_placing(given, history),
        moved=tuple((core, x, y) for core, (x, y) in moved.items()),
        rejected=tuple(core for core, verdict in verdicts.items() if verdict == "rejected"),
        accepted=tuple(core for core, verdict in verdicts.items() if verdict == "accepted"),
    )


def describe_choices(given: CoreChoices, chosen: CoreChoices) -> list[str]:
    """For the `edits` column."""
    counts = {name: len(getattr(chosen, name)) for name in ("moved", "rejected", "accepted")}
    placing = [f"placing {chosen.placing}"] if chosen.placing != given.placing else []
    return placing + [f"cores {name}: {count}" for name, count in counts.items() if count]
