"""A slide's row of regions.csv, with the reason for any missing figure."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ki67dask.regions.evaluation import score_against_marks
from ki67dask.regions.expression import Verdict
from ki67dask.regions.finding import Regions
from ki67dask.regions.segmentation import Mask, Segmenter
from ki67dask.regions.split import FEWEST_WINDOWS, LEAST_DENSE

_MOST_NUCLEAR = 0.6
_MERGED = "The dense region is so crowded that its nuclei may not be told from their cytoplasm."


@dataclass(frozen=True)
class SlideRegions:
    """Marker levels are optical densities of DAB, and the difference is tumour minus normal."""

    slide: str
    patient: str
    status: Literal["scored", "no_score", "failed"]
    verdict: Verdict | None = None
    message: str = ""
    difference: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    threshold: float | None = None
    tumour_od: float | None = None
    normal_od: float | None = None
    tumour_brown_percent: float | None = None
    normal_brown_percent: float | None = None
    tumour_density: float | None = None
    normal_density: float | None = None
    tumour_windows: int | None = None
    normal_windows: int | None = None
    f_score: float | None = None
    accuracy: float | None = None
    mean_f_score: float | None = None
    mean_accuracy: float | None = None
    svm_f_score: float | None = None
    svm_accuracy: float | None = None
    window_px: int | None = None
    mpp: float | None = None
    nuclei: str | None = None
    folder: str = ""
    region: str | None = None


def regions_row(
    blank: SlideRegions, found: Regions, marked: Mask | None, threshold: float, segmenter: Segmenter
) -> SlideRegions:
    """Fill in `blank`, which names the slide."""
    blank = replace(blank, threshold=threshold, nuclei="yiq" if segmenter.yiq else "absorbance")
    if not found.tumour.any():
        return replace(blank, status="no_score", message=_no_regions_message(found))
    figures: dict[str, Any] = {}
    for name, region in (("tumour", found.tumour), ("normal", found.normal)):
        figures[f"{name}_windows"] = int(region.sum())
        figures[f"{name}_density"] = round(float(found.density[region].mean()), 4)
        figures[f"{name}_brown_percent"] = round(100 * float(found.brown[region].mean()), 2)
    if marked is not None:
        figures |= score_against_marks(found.density, found.tumour, marked)
    merged = figures["tumour_density"] > _MOST_NUCLEAR
    row = replace(blank, **figures, message=_MERGED if merged else "")
    if segmenter.nuclear_dab:
        why = "the brown is in nuclei, which the comparison leaves out; count them with `score`"
    elif not (marker := found.comparison):
        why = "too little cytoplasm shows between the nuclei; give a scan of finer pixels"
    else:
        row = replace(row, tumour_od=marker.tumour, normal_od=marker.normal)
        row = replace(row, difference=marker.difference, ci_low=marker.low, ci_high=marker.high)
        if verdict := marker.verdict(threshold):
            return replace(row, verdict=verdict)
        why = "the interval is too wide to tell at this threshold"
    return replace(row, message=f"No verdict: {why}. {row.message}".strip())


def _no_regions_message(found: Regions) -> str:
    if (windows := int(found.whole.sum())) < FEWEST_WINDOWS:
        why = (
            f"tissue fills {windows} windows, and {FEWEST_WINDOWS} are needed; give a larger field "
            "or a smaller --window-px"
        )
    elif np.quantile(found.density[found.whole], 0.98) < LEAST_DENSE:
        why = "hardly any nuclei show; check the counterstain"
    else:
        why = (
            f"in windows of {found.grid.window_px} px, the tissue does not fall into a dense part "
            "and a sparse one"
        )
    return f"No score: no two regions found; {why}."
