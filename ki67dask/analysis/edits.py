"""What a reviewer can change. Each edit names places, so it outlives the model that it corrects."""

from typing import Annotated, Any, Literal

import shapely
from pydantic import BaseModel, Field, FiniteFloat, PlainSerializer, PlainValidator

from ki67dask.cell_types import CellType
from ki67dask.slides.features import MALFORMED, valid_shape


def _area(given: Any) -> shapely.Geometry:
    try:
        drawn = given if isinstance(given, shapely.Geometry) else valid_shape(given)
    except MALFORMED as error:
        raise ValueError("it is not an outline") from error
    if not (parts := [part for part in shapely.get_parts(drawn) if part.area]):
        raise ValueError("it encloses no area")
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


# GeoJSON in a file, in the source's pixels.
Area = Annotated[Any, PlainValidator(_area), PlainSerializer(shapely.geometry.mapping)]
Text = Annotated[str, Field(max_length=500)]


class _Value(BaseModel):
    model_config = {"frozen": True, "extra": "forbid"}


class NucleusEdit(_Value):
    """It is about the nearest nucleus within `reach_px`. With none, flip and add make one."""

    kind: Literal["flip", "add", "delete"]
    x: FiniteFloat
    y: FiniteFloat
    reach_px: FiniteFloat
    positive: bool = False
    cell_type: CellType = CellType.TUMOUR  # of a nucleus that is added


class Paint(_Value):
    """It gives the nuclei under a brush or in a lasso their type, and is an example to teach by."""

    kind: Literal["paint"]
    area: Area
    cell_type: CellType


class CorrectedField(_Value):
    """These are all the nuclei in the area, whatever a later model finds there."""

    kind: Literal["field"]
    area: Area
    nuclei: list[tuple[FiniteFloat, FiniteFloat, bool, CellType]]  # x, y, positive, type


class Cutoff(_Value):
    kind: Literal["cutoff"]
    dab_od: Annotated[float, Field(gt=0, le=2)] | None  # None goes back to the run's own calls


class Taught(_Value):
    kind: Literal["taught"]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None  # of the classifier


class Shape(_Value):
    include: bool  # else it is excluded
    area: Area
    name: Text = ""


class ShapesEdit(_Value):
    kind: Literal["shapes"]
    shapes: dict[Text, Shape | None]  # by their ids; None deletes one


class PlacingEdit(_Value):
    """How a microarray's map lies on the slide."""

    kind: Literal["placing"]
    name: Text


class CoreEdit(_Value):
    """With `to` it moves the core. Without, it gives a verdict, or takes one back."""

    kind: Literal["core"]
    core: Text
    arrangement: Text  # It holds only while the core's name stands for the same tissue.
    verdict: Literal["accepted", "rejected"] | None = None
    to: tuple[FiniteFloat, FiniteFloat] | None = None


class Review(_Value):
    kind: Literal["review"]
    verdict: Literal["accepted", "excluded"] | None  # None takes a verdict back
    reason: Text = ""
    counts: tuple[int, int] | None = None  # the positives and negatives that the reviewer saw


class Undo(_Value):
    """To undo an `Undo` is to redo."""

    kind: Literal["undo"]
    of: Text  # the id of an earlier entry


Correction = NucleusEdit | Paint | CorrectedField
Edit = Annotated[
    Correction | Cutoff | Taught | ShapesEdit | PlacingEdit | CoreEdit | Review | Undo,
    Field(discriminator="kind"),
]
