"""Slides and staining batches that stand out from the others of their marker.

Values are compared as logarithms, by medians. A difference must be both large enough to matter, and
large against the spread of slides within batches.

A batch is compared with the batch of the median slide, at 3 standard errors. A slide is compared
with its own batch, at 3.5 standard deviations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median, median_high
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.scoring.markers import marker_key, marker_name
from ki67dask.scoring.patient_columns import TableRow, cells_by_column
from ki67dask.wording import first_few

_FEWEST_SLIDES = 3  # for a batch to have a spread
_SD_PER_MAD, _ERROR_OF_MEDIAN = 1.4826, 1.2533


@dataclass(frozen=True)
class Measure:
    column: str  # of scores.csv
    name: str
    unit: str
    least_ratio: float  # that is flagged in a batch; a slide needs its square
    sure_ratio: float | None  # flagged whatever the spread. None for what tumours differ in
    offset: float  # added before the logarithm, so that values near zero do not stand out


MEASURES = (
    Measure("counterstain_od", "counterstain", "OD", 1.25, 1.5, 0.01),
    Measure("positive_dab_od", "DAB strength", "OD", 1.25, 1.5, 0.01),
    Measure("nuclear_diameter_um", "nuclear size", "µm", 1.15, 1.4, 0.01),
    Measure("ki67_percent", "index", "%", 1.5, None, 1),
)


def stain_columns(counted: NDArray[np.void]) -> dict[str, Any]:
    """A slide's values for `MEASURES`, from its counted nuclei."""

    def typical(values: NDArray[np.floating], percentile: int = 50) -> float | None:
        values = values[np.isfinite(values)]
        return (
            round(float(np.percentile(values, percentile)), 3)
            if len(values) >= FEWEST_NUCLEI
            else None
        )

    positive = counted["positive"]
    return {
        "counterstain_od": typical(counted["haematoxylin_od"][~positive]),
        # As DAB fades, the palest positives turn negative, which holds their median up.
        "positive_dab_od": typical(counted["dab_od"][positive], 90),
        "nuclear_diameter_um": typical(2 * np.sqrt(counted["area_um2"] / np.pi)),
    }


@dataclass
class Batch:
    """The scored slides of one marker in one batch. Its findings are by `Measure.column`."""

    marker: str
    name: str  # empty for slides that have none
    slides: list[TableRow] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)  # such as "low DAB strength"
    odd_slides: dict[str, dict[str, str]] = field(default_factory=dict)  # then by slide

    def values(self, measure: Measure) -> dict[str, float]:
        return {s["slide"]: s[measure.column] for s in self.slides if s[measure.column] is not None}


def compare_batches(slides: Sequence[TableRow]) -> list[list[Batch]]:
    """Each marker's batches; none if no slide has a batch."""
    markers: dict[str, dict[str, Batch]] = {}
    for slide in slides:
        if slide["status"] == "scored" and slide["positive"] is not None:
            name, marker = cells_by_column(slide).get("batch", ""), marker_name(slide["marker"])
            batches = markers.setdefault(marker_key(marker), {})
            batches.setdefault(name.casefold(), Batch(marker, name)).slides.append(slide)
    found = [list(batches.values()) for batches in markers.values() if any(batches)]
    for of_marker in found:
        for measure in MEASURES:
            _flag([batch for batch in of_marker if batch.values(measure)], measure)
    return found


def batch_note(slides: Sequence[TableRow]) -> str:
    flagged = [
        f"{batch.name or 'no batch'} ({batch.marker}: {', '.join(batch.flags.values())})"
        for batches in compare_batches(slides)
        for batch in batches
        if batch.flags
    ]
    return f"Batches that stand out: {first_few(flagged)}. See index.html." if flagged else ""


def _flag(batches: Sequence[Batch], measure: Measure) -> None:
    if not batches:
        return
    logs = [
        {slide: math.log(max(value, 0) + measure.offset) for slide, value in values.items()}
        for values in (batch.values(measure) for batch in batches)
    ]
    middles = [median(own.values()) for own in logs]
    # The batch of the middle slide. Of two equal batches that is the stronger, since stains fade.
    usual, usual_slides = median_high(
        [(middle, len(own)) for middle, own in zip(middles, logs, strict=True) for _ in own]
    )
    deviations = [
        deviation
        for middle, own in zip(middles, logs, strict=True)
        if len(own) >= _FEWEST_SLIDES
        # Without the one that is its own median, which would hide the spread of small batches.
        for deviation in sorted(abs(value - middle) for value in own.values())[1:]
    ]
    spread = _SD_PER_MAD * median(deviations) if deviations else math.inf
    least, sure = math.log(measure.least_ratio), math.log(measure.sure_ratio or math.inf)

    def finding(difference: float) -> str:
        return f"{'high' if difference > 0 else 'low'} {measure.name}"

    for batch, middle, own in zip(batches, middles, logs, strict=True):
        error = _ERROR_OF_MEDIAN * spread * math.sqrt(1 / len(own) + 1 / usual_slides)
        if abs(middle - usual) > min(max(3 * error, least), sure):
            batch.flags[measure.column] = finding(middle - usual)
        if measure.sure_ratio:
            # Two slides cannot tell which of them is odd, so the usual batch decides.
            centre = middle if len(own) >= _FEWEST_SLIDES else usual
            limit = min(max(3.5 * spread, 2 * least), 1.5 * sure)
            batch.odd_slides[measure.column] = {
                slide: finding(value - centre)
                for slide, value in own.items()
                if abs(value - centre) > limit
            }
