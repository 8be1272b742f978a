"""The settings of `score`, checked before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ki67dask.cell_types import Cells
from ki67dask.errors import UsageError
from ki67dask.locations import AnyPath

CHOICES = {
    "method": ("both", "nuclei", "pixels"),
    "cells": ("tumour", "all"),
    "colour_space": ("hsv", "rgb", "lab"),
    "device": ("auto", "cpu", "gpu"),
    "precision": ("auto", "float32"),
}
_OF_NUCLEI = ("model", "dab_cutoff", "guideline", "hotspot_cells", "cells")
CLASS_NAMES = ("background", "negative", "positive")


@dataclass(frozen=True)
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
    block_px : Side of the square that one task works on. It changes no result.
    device : Where the network runs. "auto" takes GPU workers if there are any.
    precision : "auto" is half precision where that is fast.
    keep_pyramids : Keep each slide's working pyramid, which is otherwise removed as it finishes.
    guideline : "net" gives the WHO grade by Ki67, and "breast" the Working Group's category.
    hotspot_cells : The nuclei in a hot spot.
    cells : The nuclei that are counted. "all" takes in immune and stromal ones, as for a lymphoma.
    """

    method: Literal["both", "nuclei", "pixels"] = "both"
    model: AnyPath | None = None
    dab_cutoff: float | None = None
    k: int = 6
    colour_space: Literal["hsv", "rgb", "lab"] = "hsv"
    assign: Mapping[int, str] = field(default_factory=dict)
    elbow: bool = False
    patch_px: tuple[int, ...] = (224, 600)
    block_px: int = 4096
    device: Literal["auto", "cpu", "gpu"] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    keep_pyramids: bool = False
    guideline: Literal["net", "breast"] | None = None
    hotspot_cells: int = 2000
    cells: Cells = "tumour"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            _require(getattr(self, name) in choices, name, f"one of {', '.join(choices)}")
        _require(self.guideline in (None, "net", "breast"), "guideline", "net or breast")
        _require(
            isinstance(self.hotspot_cells, int) and 500 <= self.hotspot_cells <= 10_000,
            "hotspot_cells",
            "a whole number from 500 to 10000",
        )
        _require(2 <= self.k <= 32, "k", "from 2 to 32")
        _require(1 <= self.block_px <= 16_384, "block_px", "from 1 to 16384")
        _require(
            bool(self.patch_px) and all(32 <= side <= 10_000 for side in self.patch_px),
            "patch_px",
            "from 32 to 10000",
        )
        _require(
            self.dab_cutoff is None or 0 < self.dab_cutoff <= 2,
            "dab_cutoff",
            "an optical density above 0 and up to 2, such as 0.2",
        )
        _require(
            all(n in range(1, self.k + 1) and c in CLASS_NAMES for n, c in self.assign.items()),
            "assign",
            f"a cluster from 1 to {self.k}, with one of {', '.join(CLASS_NAMES)}",
        )
        unused = {"nuclei": ("assign", "elbow"), "pixels": _OF_NUCLEI, "both": ()}
        for name in unused[self.method]:
            unset = (getattr(self, name) or None) in (None, getattr(Settings, name, None))
            _require(unset, name, f"left out with --method {self.method}")

    @property
    def may_use_gpu(self) -> bool:
        return self.method != "pixels" and self.device != "cpu"

    @property
    def whole_chunks_px(self) -> int:
        """`block_px`, rounded up so that no chunk of a store has two writers."""
        return self.block_px + -self.block_px % 512


def _require(holds: bool, name: str, what: str) -> None:
    if not holds:
        raise UsageError(f"--{name.replace('_', '-')} must be {what}.")
