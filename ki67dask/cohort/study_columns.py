"""A manifest's `marker` and `batch`. They are stored with its other columns, under these names."""

from collections.abc import Sequence

from ki67dask.scoring.markers import KI67, is_other_marker, marker_key
from ki67dask.storage.headers import plainly_means
from ki67dask.storage.tables import Row

STUDY_COLUMNS = ("marker", "batch")


def extra_columns(rows: Sequence[Row], problems: list[tuple[int, str]]) -> list[dict[str, str]]:
    """Each row's marker and batch, if the table has them, and its other columns."""
    if not rows:
        return []
    given = [column for column in STUDY_COLUMNS if column in rows[0].titles]
    extras = [
        {column: row.name(column) if row.given(column) else "" for column in given} | row.others
        for row in rows
    ]
    # A column such as Stain may hold "IHC" or a clone, so its cells decide.
    stains = [title for title in rows[0].others if plainly_means(title, "stain")]
    for title in stains:
        if "marker" not in extras[0] and any(is_other_marker(row[title]) for row in extras):
            extras = [{"marker": row[title]} | row for row in extras]
    # Where Ki67 is spelt out beside other markers, an empty cell may stand for the one above it.
    named = {marker_key(row["marker"]) for row in extras if row.get("marker")}
    if KI67 in named and len(named) > 1:
        problems += [
            (row.number, "the marker is empty, and other rows have several; fill it in")
            for row, own in zip(rows, extras, strict=True)
            if not own["marker"]
        ]
    return extras
