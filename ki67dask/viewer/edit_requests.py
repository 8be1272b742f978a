"""From what the page asks for to an edit that stands by itself, and is checked."""

from collections.abc import Callable
from typing import Annotated, Literal

import shapely
from pydantic import BaseModel, Field, FiniteFloat

from ki67dask.analysis import edits
from ki67dask.analysis.core_edits import arrangement_id
from ki67dask.analysis.corrections import CorrectedNuclei
from ki67dask.analysis.history import History
from ki67dask.cell_types import CellType, Reason
from ki67dask.cohort.records import RECORD
from ki67dask.errors import UsageError
from ki67dask.storage.stamped import read_stamped
from ki67dask.viewer.nuclei import ShownNuclei
from ki67dask.viewer.server import parsed
from ki67dask.workflows.update import ScoredSlide

MOST_IN_A_FIELD = 20_000
_SAME_NUCLEUS = 0.4  # of the reach: a click this near adds no second nucleus


class _Click(BaseModel):
    kind: Literal["flip", "add", "delete"]
    x: FiniteFloat
    y: FiniteFloat
    positive: bool = False


class _Stroke(BaseModel):
    kind: Literal["brush"]
    line: Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(min_length=1, max_length=10_000)]
    radius_px: Annotated[float, Field(gt=0, lt=1e6)]
    cell_type: CellType


class _Field(BaseModel):
    kind: Literal["field"]
    area: edits.Area


_OfArray = edits.PlacingEdit | edits.CoreEdit
_AsGiven = _OfArray | edits.Paint | edits.Cutoff | edits.ShapesEdit | edits.Review | edits.Undo
_Request = Annotated[_Click | _Stroke | _Field | _AsGiven, Field(discriminator="kind")]


def edit_from(
    body: bytes,
    scored: ScoredSlide,
    history: History,
    nuclei: ShownNuclei | None,
    corrected: Callable[[], CorrectedNuclei],
) -> edits.Edit:
    asked: _Request = parsed(_Request, body)
    slide = _outline(scored)
    if isinstance(asked, edits.Undo):
        if asked.of not in (entry.id for entry in history.own):
            raise UsageError("This slide has no such edit.")
        return asked
    if isinstance(asked, edits.Review):
        if asked.verdict == "excluded" and not asked.reason.strip():
            raise UsageError("Give a reason for excluding the slide.")
        counts = nuclei and (nuclei.count.positive, nuclei.count.negative)
        return asked.model_copy(update={"counts": counts, "reason": asked.reason.strip()})
    if isinstance(asked, edits.ShapesEdit):
        if any(
            shape and not shape.area.intersection(slide).area for shape in asked.shapes.values()
        ):
            raise UsageError("That shape is off the slide.")
        return asked
    if isinstance(asked, _OfArray):
        _check_against_array(asked, scored, history)
        return asked
    if not nuclei:
        raise UsageError("No nuclei were counted on this slide, so there are none to correct.")
    if isinstance(asked, _Click):
        if not shapely.intersects_xy(slide, asked.x, asked.y):
            raise UsageError("That place is off the slide.")
        return _nucleus_edit(asked, corrected())
    if isinstance(asked, _Stroke):
        line = shapely.linestrings([*asked.line, asked.line[-1]])
        area = line.buffer(asked.radius_px, 4).simplify(asked.radius_px / 20)
        return edits.Paint(kind="paint", area=area, cell_type=asked.cell_type)
    return _corrected_field(asked.area, corrected()) if isinstance(asked, _Field) else asked


def _check_against_array(edit: _OfArray, scored: ScoredSlide, history: History) -> None:
    if not (array := (read_stamped(scored.folder / RECORD) or {}).get("array")):
        raise UsageError("This slide is not scored as a microarray.")
    if isinstance(edit, edits.PlacingEdit):
        if edit.name not in (placing["name"] for placing in array["placings"]):
            raise UsageError("That placing does not fit the cores.")
    elif edit.arrangement != arrangement_id(scored.layout, scored.choices, history):
        raise UsageError("The placing has changed; wait until the page shows the new one.")
    elif edit.core not in (core["core"] for core in array["cores"]):
        raise UsageError("This array has no such core.")
    elif edit.to and not shapely.intersects_xy(_outline(scored), *edit.to):
        raise UsageError("That place is off the slide.")


def _outline(scored: ScoredSlide) -> shapely.Polygon:
    return shapely.box(0, 0, scored.slide.bounds.width, scored.slide.bounds.height)


def _nucleus_edit(click: _Click, nuclei: CorrectedNuclei) -> edits.NucleusEdit:
    """Its reach stops halfway to the next nucleus, so that it can never be taken for that one."""
    x, y, cell_type = click.x, click.y, CellType.TUMOUR
    rows, distances = nuclei.nearest(x, y, 2 * nuclei.reach_px)
    if len(rows) and distances[0] <= _SAME_NUCLEUS * nuclei.reach_px:
        own = nuclei.table[rows[0]]
        x, y = float(own["x"]), float(own["y"])
        cell_type = cell_type if click.kind == "add" else CellType(own["cell_type"])
        distances = nuclei.nearest(x, y, 2 * nuclei.reach_px)[1][1:]
    elif click.kind != "add":
        raise UsageError("There is no nucleus there.")
    reach_px = distances[0] / 2 if len(distances) else nuclei.reach_px
    place = {"x": x, "y": y, "reach_px": reach_px}
    return edits.NucleusEdit(kind=click.kind, **place, positive=click.positive, cell_type=cell_type)


def _corrected_field(area: shapely.Geometry, nuclei: CorrectedNuclei) -> edits.CorrectedField:
    own = nuclei.table[nuclei.inside(area)]
    own = own[own["reason"] == Reason.COUNTED]  # Before any region or type leaves one out.
    if len(own) > MOST_IN_A_FIELD:
        raise UsageError(
            f"That field holds {len(own):,} nuclei, and the limit is {MOST_IN_A_FIELD:,}; mark "
            "only what you have checked nucleus by nucleus."
        )
    listed = own[["x", "y", "positive", "cell_type"]].tolist()
    return edits.CorrectedField(kind="field", area=area, nuclei=listed)
