"""Tables of points and of landmarks, in full-resolution pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ki67dask.errors import UsageError
from ki67dask.registration.fragment_map import Side as Side
from ki67dask.registration.transform import Coordinates, Transform
from ki67dask.slides.header import MAX_SIDE_PX
from ki67dask.storage import tables
from ki67dask.storage.locations import Location

LANDMARK_COLUMNS = ("fixed_x", "fixed_y", "moving_x", "moving_y")
MAX_LANDMARKS = 1000
MAX_COORDINATE_PX = 10 * MAX_SIDE_PX
_THINNEST = 0.02  # of landmarks' spread across their line, over that along it


@dataclass(frozen=True, eq=False)
class PointTable:
    xy: Coordinates  # (n, 2)
    others: list[dict[str, str]]  # each row's other cells, by their header as typed


def read_points(path: Location) -> PointTable:
    """A table with the columns `x` and `y`."""
    xy, rows = _coordinates(path, ("x", "y"))
    if not rows:
        raise UsageError(f"{path} has a header but no points; add some, or give another file.")
    return PointTable(xy, [row.others for row in rows])


def carried_table(points: PointTable, transform: Transform, *, to: Side) -> str:
    """CSV of the same rows, with `x` and `y` on the slide `to`, and the local `confidence`."""
    carried = transform.to_fixed(points.xy) if to == "fixed" else transform.to_moving(points.xy)
    confidence = transform.confidence_at(carried if to == "fixed" else points.xy)
    columns = ["x", "y", "confidence"]
    for title in points.others[0]:
        while title.lower() in map(str.lower, columns):
            title = f"input_{title}"
        columns.append(title)
    figures = np.column_stack([carried, confidence]).round(4).tolist()
    rows = (
        dict(zip(columns, [*own, *others.values()], strict=True))
        for own, others in zip(figures, points.others, strict=True)
    )
    return tables.csv_text(columns, rows)


def read_landmarks(path: Location) -> tuple[Coordinates, Coordinates]:
    """The same places on the fixed and on the moving slide, each as (n, 2)."""
    values, _ = _coordinates(path, LANDMARK_COLUMNS)
    if not 3 <= len(values) <= MAX_LANDMARKS:
        raise UsageError(
            f"{path} has {len(values):,} landmarks; give from 3 to {MAX_LANDMARKS:,}, "
            "spread over the section."
        )
    fixed, moving = values[:, :2], values[:, 2:]
    for side, xy in (("fixed", fixed), ("moving", moving)):
        along, across = np.linalg.svd(xy - xy.mean(axis=0), compute_uv=False)
        if across <= _THINNEST * along:
            raise UsageError(
                f"The landmarks in {path} lie on one line on the {side} slide, so they cannot show "
                "whether it is mirrored; add one well to the side of that line."
            )
    return fixed, moving


def _coordinates(path: Location, columns: Sequence[str]) -> tuple[Coordinates, list[tables.Row]]:
    rows = tables.read_table(path, columns, pixels=columns)
    marks = tables.decimal_marks(row.text(column) for row in rows for column in columns)
    values, problems = [], []
    for row in rows:
        try:
            values.append([row.decimal(column, unit="px", marks=marks) for column in columns])
            if max(map(abs, values[-1])) > MAX_COORDINATE_PX:
                raise ValueError(f"a coordinate is past the limit of {MAX_COORDINATE_PX:,} px")
        except ValueError as error:
            problems.append((row.number, str(error)))
    tables.refuse_rows(path, problems)
    return np.array(values, float).reshape(-1, len(columns)), rows
