"""What a slide's measurements come to, for one region and one choice of settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.analysis.cores import Array
from ki67dask.analysis.he_facts import HeFacts
from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.scope import Scope
from ki67dask.analysis.settings import Settings
from ki67dask.errors import Unscorable
from ki67dask.nuclei.lazy import COARSEST_MPP
from ki67dask.quality.flags import Flag
from ki67dask.scoring.assessment import Assessment, grade_note
from ki67dask.scoring.batches import stain_columns
from ki67dask.scoring.grades import stored
from ki67dask.scoring.nuclei_table import Tally
from ki67dask.scoring.row import SlideScore
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.stains.patches import PatchGrid

_OF_AN_ARRAY = "positive", "negative", "ki67_percent", "ci_low", "ci_high"


@dataclass(frozen=True, eq=False)
class Summary:
    """A method that did not run leaves its part empty."""

    slide: Slide
    settings: Settings
    scope: Scope
    measured: Measurements | None = None
    refusal: Unscorable | None = None
    nuclei: NDArray[np.void] | None = None  # `MEASURED` records, with their calls and reasons
    tally: Tally | None = None
    tumour_area: shapely.Geometry | None = None
    assessment: Assessment | None = None
    patches: list[PatchGrid] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    left_out_mm2: float | None = None  # for artefacts
    corrected_fields: list[shapely.Geometry] = field(default_factory=list)
    given_region: Region | None = None  # the run's own, before any edit
    review: Mapping[str, Any] = field(default_factory=dict)  # the row's columns that tell of edits
    review_note: str = ""
    array: Array | None = None
    arrangement: str = ""  # of its cores; a reviewer's edits of them name it

    @property
    def pixel_percent(self) -> float | None:
        return self.patches[0].whole_percent if self.patches else None

    def record(
        self, name: str, settings_id: str, marker: str, he: HeFacts | None = None
    ) -> dict[str, Any]:
        """The part of record.json that a new summary changes."""
        region, tally, row = self.scope.region, self.tally, self.row(name, settings_id)
        notes = row.message, self.review_note, he.note if he else ""
        return {
            "score": asdict(replace(row, marker=marker, message=" ".join(filter(None, notes)))),
            "cell_types": tally and {name: asdict(n) for name, n in tally.by_type.items()},
            "region": region and {"sha256": region.sha256, "classes": region.classes},
            "refusal": self.refusal and self.refusal.code,
            "flags": {flag.name: flag.message for flag in self.flags},
            "array": self.array and self.array.record() | {"arrangement": self.arrangement},
        }

    def row(self, name: str, settings_id: str = "") -> SlideScore:
        blank = SlideScore(
            name,
            "",
            "no_score",
            mpp=self.slide.tabled_mpp,
            settings_id=settings_id,
            flags="; ".join(flag.name for flag in self.flags) or None,
            left_out_mm2=None if self.left_out_mm2 is None else round(self.left_out_mm2, 6),
            **self.review,
        )
        if self.array:
            blank = replace(blank, cores=len(self.array.cores))
        if self.refusal:
            return replace(blank, message=f"{self.refusal} {self.slide.mpp_note}".strip())
        row, notes = replace(blank, status="scored"), [self.scope.apart_note, self.slide.caution]
        guideline, where = self.settings.guideline, self.scope.where
        if self.tally and self.assessment and self.nuclei is not None:
            counted = self.nuclei[self.nuclei["reason"] == 0]
            everything = stored(self.tally.all_cells.percent or 0)
            figures = self.assessment.whole.columns()
            if self.array:  # Any other figure would read as one tumour's.
                figures = {name: figures[name] for name in _OF_AN_ARRAY}
            elif guideline:
                notes.insert(0, grade_note(self.assessment, guideline, where))
            figures |= stain_columns(counted)
            row = replace(row, all_cells_percent=everything, guideline=guideline, **figures)
        elif self.settings.method != "pixels":
            notes.insert(
                0,
                f"Pixels of {row.mpp:.3g} µm are too coarse to count nuclei (the limit is "
                f"{COARSEST_MPP} µm), so there is only the pixel ratio"
                + (", which gives no grade." if guideline else "."),
            )
        if (percent := self.pixel_percent) is not None:
            tissue, _, positive, _ = self.patches[0].counts.sum(axis=(1, 2)).tolist()
            brown = round(100 * positive / tissue, 3)
            row = replace(row, pixel_percent=round(percent, 3), brown_of_tissue_percent=brown)
        elif self.patches:
            notes.append(f"Too few pixels {where} are stained blue or brown for a pixel ratio.")
            if not self.tally:
                return replace(blank, message=notes[-1])
        notes.insert(0, self.array.note if self.array else "")
        return replace(row, message=" ".join(filter(None, notes)))
