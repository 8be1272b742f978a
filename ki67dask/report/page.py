"""One slide's report: a self-contained HTML file."""

import html
import re
from datetime import date
from typing import Any

import numpy as np

from ki67dask.analysis.file_names import REPORT, THUMBNAIL
from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.summary import Summary
from ki67dask.quality.flags import area_text
from ki67dask.report import pictures
from ki67dask.report import slide_charts as charts
from ki67dask.report.html import render
from ki67dask.scoring.grades import GUIDELINES, shown
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.scoring.nuclei_table import DAB_CUTOFFS
from ki67dask.stains.patches import ENOUGH_COVER
from ki67dask.storage.files import replace_bytes, replace_text
from ki67dask.storage.locations import Location


def write_report(folder: Location, record: dict[str, Any], summary: Summary, patient: str) -> None:
    """`record` is what goes in the slide's record.json."""
    figures = {}
    if measured := summary.measured:
        with pictures.open_source(summary.slide) as source:
            figures = _figures(source, measured, summary)
        if array := record["array"]:
            figures["array"], figures["array_box"] = pictures.array_view(measured, array)
        replace_bytes(folder / THUMBNAIL, pictures.thumbnail_jpeg(measured))
    page = render(
        "slide.html",
        record=record,
        score=record["score"],
        patient=patient,
        date=date.today().isoformat(),
        css_name="".join(f"\\{ord(letter):06x}" for letter in record["score"]["slide"]),
        summary=summary,
        figures=figures,
        enough_cover=ENOUGH_COVER,
        guideline=GUIDELINES.get(record["settings"]["guideline"]),
        fewest_nuclei=FEWEST_NUCLEI,
        shown=shown,
        area_text=area_text,
    )
    replace_text(folder / REPORT, page)


def with_patient(page: bytes, patient: str) -> bytes:
    """A report whose patient is corrected, with no new work on the slide."""
    return re.sub(rb'(?<=<span id="patient">)[^<]*', lambda _: html.escape(patient).encode(), page)


def _figures(source: pictures.Source, measured: Measurements, summary: Summary) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if summary.nuclei is not None and summary.tally and summary.assessment:
        counted = summary.nuclei[summary.nuclei["reason"] == 0]
        figures["crops"] = pictures.crops(source, counted, summary.nuclei)
        dab = np.sort(counted["dab_od"][~np.isnan(counted["dab_od"])])  # An added one has none.
        below = np.searchsorted(dab, DAB_CUTOFFS.astype(np.float32))
        figures["cutoffs"] = charts.cutoff_curve(
            DAB_CUTOFFS,
            100 - 100 * below / max(len(dab), 1),
            summary.tally.count.percent or 0,
            summary.settings.dab_cutoff,
        )
        if spots := summary.assessment.whole.hot_spots:
            figures["hot_spot"] = pictures.hot_spot(source, spots[0].outline, counted)
    figures["thumbnail"] = pictures.outlined(measured, summary, figures.get("crops", []))
    figures["flags"] = [pictures.flagged(source, measured, flag.place) for flag in summary.flags]
    if measured.classes and summary.pixel_percent is not None and not summary.refusal:
        figures["recoloured"] = pictures.recoloured(measured.classes, measured.overview.level)
        figures["pie"] = charts.centroid_pie(measured.facts.clusters)
        figures["patches"] = [
            charts.patch_map(g, measured.raster.mean_mpp) for g in summary.patches
        ]
    if measured.facts.elbow:
        figures["elbow"] = charts.elbow_plot(measured.facts.elbow)
    return figures
