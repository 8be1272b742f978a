"""A slide's row of scores.csv."""

from dataclasses import dataclass, fields
from typing import Literal

SCORES = "scores.csv"


@dataclass(frozen=True)
class SlideScore:
    """A row of scores.csv. Percentages run from 0 to 100."""

    slide: str
    patient: str
    status: Literal["scored", "no_score", "failed"]
    message: str = ""
    mpp: float | None = None
    positive: int | None = None
    negative: int | None = None
    ki67_percent: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    pixel_percent: float | None = None
    hotspot_percent: float | None = None
    hotspot_cells: int | None = None
    grade: str | None = None
    brown_of_tissue_percent: float | None = None
    settings_id: str = ""
    folder: str = ""
    hotspot_positive: int | None = None
    hotspot_ci_low: float | None = None
    hotspot_ci_high: float | None = None
    guideline: str | None = None
    grade_spans: str | None = None  # as "G1 to G2", if the interval crosses a boundary
    flags: str | None = None  # their names, joined by "; "
    left_out_mm2: float | None = None
    all_cells_percent: float | None = None
    region: str | None = None  # the name of its file, and whether it was drawn in the viewer
    reviewed: str | None = None
    edits: str | None = None  # what a reviewer changed, joined by "; "
    model_percent: float | None = None  # the index and the grade with no edits
    model_grade: str | None = None
    marker: str | None = None
    h_score: float | None = None
    allred: int | None = None
    weak: int | None = None
    moderate: int | None = None
    strong: int | None = None
    counterstain_od: float | None = None
    positive_dab_od: float | None = None
    nuclear_diameter_um: float | None = None
    cores: int | None = None  # the positions of a microarray


COLUMNS = [column.name for column in fields(SlideScore)]
