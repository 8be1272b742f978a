"""The settings of `score`, checked before any work starts."""

from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic.dataclasses import dataclass

from ki67dask.cell_types import Cells
from ki67dask.errors import UsageError
from ki67dask.validation import list_problems

_OF_NUCLEI = ("model", "dab_cutoff", "guideline", "hotspot_cells", "cells", "cell_types")
_CLASSES = "a cluster from 1 to --k, with one of background, negative, positive"


def _must_be(description: str, **limits: Any) -> Any:
    return pydantic.Field(description=description, **limits)


@dataclass(frozen=True, config={"extra": "forbid"})
class Settings:
    """How slides are scored. The defaults are the published methods' own.

    Attributes
    ----------
    method : Count nuclei, measure stained pixels, or both.
    model : A model file from `train`; the bundled model by default.
    dab_cutoff : Call a nucleus positive from this optical density of DAB, whatever the model says.
    k, colour_space : Of the k-means model of the slide's colours.
    assign : Classes for clusters, by their number in the report: ``{2: "positive"}``.
    elbow : Add the elbow plot over RGB, HSV and Lab to the report.
    patch_px : Sides of the patches, at the analysis resolution.
    block_px : The largest side of the square that one task works on. It changes no result.
    device : Where the network runs. "auto" takes GPU workers if there are any.
    precision : "auto" is half precision where that is fast.
    keep_pyramids : Keep each slide's working pyramid, which is otherwise removed as it finishes.
    guideline : "net" gives the WHO grade by Ki67, and "breast" the Working Group's category.
    hotspot_cells : The nuclei in a hot spot.
    cells : The nuclei that are counted. "all" takes in immune and stromal ones, as for a lymphoma.
    cell_types : A file of cell types that were taught in the viewer, in place of the model's own.

    Examples
    --------
    >>> ki67dask.Settings(guideline="net", dab_cutoff=0.2).hotspot_cells
    2000
    """

    method: Annotated[
        Literal["both", "nuclei", "pixels"], _must_be("one of both, nuclei, pixels")
    ] = "both"
    model: Any = None
    dab_cutoff: Annotated[
        float | None, _must_be("an optical density above 0 and up to 2, such as 0.2", gt=0, le=2)
    ] = None
    k: Annotated[int, _must_be("from 2 to 32", ge=2, le=32)] = 6
    colour_space: Annotated[Literal["hsv", "rgb", "lab"], _must_be("one of hsv, rgb, lab")] = "hsv"
    assign: Annotated[
        Mapping[int, Literal["background", "negative", "positive"]], _must_be(_CLASSES)
    ] = field(default_factory=dict)
    elbow: Annotated[bool, _must_be("true or false")] = False
    patch_px: Annotated[
        tuple[Annotated[int, pydantic.Field(ge=32, le=10_000)], ...],
        _must_be("from 32 to 10000", min_length=1),
    ] = (224, 600)
    block_px: Annotated[int, _must_be("from 1 to 16384", ge=1, le=16_384)] = 2048
    device: Annotated[Literal["auto", "cpu", "gpu"], _must_be("one of auto, cpu, gpu")] = "auto"
    precision: Annotated[Literal["auto", "float32"], _must_be("one of auto, float32")] = "auto"
    keep_pyramids: Annotated[bool, _must_be("true or false")] = False
    guideline: Annotated[Literal["net", "breast"] | None, _must_be("net or breast")] = None
    hotspot_cells: Annotated[
        int, _must_be("a whole number from 500 to 10000", ge=500, le=10_000)
    ] = 2000
    cells: Annotated[Cells, _must_be("one of tumour, all")] = "tumour"
    cell_types: Any = None

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _checked(cls, given: Any, validate: pydantic.ModelWrapValidatorHandler[Self]) -> Self:
        try:
            settings = validate(given)
            problems = settings._conflicts()
        except pydantic.ValidationError as error:
            problems = list_problems(error, cls)
        if problems:
            lines = [f"--{name.replace('_', '-')} {reason}" for name, reason in problems.items()]
            raise UsageError("\n".join(lines))
        return settings

    def _conflicts(self) -> dict[str, str]:
        unused = {"nuclei": ("assign", "elbow"), "pixels": _OF_NUCLEI, "both": ()}[self.method]
        problems = {
            name: f"must be left out with --method {self.method}."
            for name in unused
            if (getattr(self, name) or None) not in (None, getattr(Settings, name, None))
        }
        if any(number not in range(1, self.k + 1) for number in self.assign):
            problems["assign"] = f"must be {_CLASSES.replace('--k', str(self.k))}."
        return problems

    @property
    def may_use_gpu(self) -> bool:
        return self.method != "pixels" and self.device != "cpu"
