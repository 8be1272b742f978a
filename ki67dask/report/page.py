"""One slide's report: a single HTML file that needs nothing else."""

from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import shapely

from ki67dask.optics import Stains
from ki67dask.quality.controls import Control
from ki67dask.quality.flags import Flag, area_text
from ki67dask.report.html import render
from ki67dask.scoring import nuclei_table
from ki67dask.scoring.assessment import Assessment
from ki67dask.scoring.grades import GUIDELINES, shown
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.scoring.nuclei_table import DAB_CUTOFFS, Tally
from ki67dask.slides.opener import Slide
from ki67dask.slides.pieces import TissuePiece, tissue_pieces
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.region import Region
from ki67dask.slides.tissue import Tissue
from ki67dask.stains.palette import Cluster
from ki67dask.stains.patches import ENOUGH_COVER, FEWEST_STAINED_PX, PatchGrid
from ki67dask.storage.files import replace_bytes, replace_text
from ki67dask.storage.locations import Location

REPORT = "report.html"
THUMBNAIL = "thumbnail.jpg"
_drawing = Lock()  # Matplotlib is not safe for threads.


@dataclass
class Evidence:
    """What a run found out about a slide. A step that did not run leaves its part empty."""

    slide: Slide
    region: Region | None
    pyramid: Pyramid | None = None
    tissue: Tissue | None = None
    stains: Stains | None = None
    clusters: tuple[Cluster, ...] = ()
    elbow: dict[str, list[float]] = field(default_factory=dict)
    patches: list[PatchGrid] = field(default_factory=list)
    tally: Tally | None = None
    tumour_area: shapely.Geometry | None = None
    devices: list[str] = field(default_factory=list)
    assessment: Assessment | None = None
    pieces: list[TissuePiece] = field(default_factory=list)
    control: Control | None = None  # whatever the region
    flags: list[Flag] = field(default_factory=list)
    left_out_mm2: float | None = None  # for artefacts

    @property
    def refusal(self) -> str:
        """The message of a flag that leaves the slide without a score."""
        return next((flag.message for flag in self.flags if flag.refuses), "")

    @property
    def pixel_percent(self) -> float | None:
        if not self.patches:
            return None
        _, negative, positive, _ = self.patches[0].counts.sum(axis=(1, 2)).tolist()
        stained = negative + positive
        return float(100 * positive / stained) if stained >= FEWEST_STAINED_PX else None


def write_report(folder: Location, record: dict[str, Any], evidence: Evidence) -> None:
    """`folder` holds the slide's tables, and `record` is what goes in its record.json."""
    from ki67dask.report.pictures import thumbnail_jpeg

    with _drawing:
        figures = _figures(folder, record, evidence)
    page = render(
        "slide.html",
        record=record,
        score=record["score"],
        evidence=evidence,
        figures=figures,
        enough_cover=ENOUGH_COVER,
        guideline=GUIDELINES.get(record["settings"]["guideline"]),
        fewest_nuclei=FEWEST_NUCLEI,
        shown=shown,
        area_text=area_text,
    )
    replace_text(folder / REPORT, page)
    if evidence.pyramid and evidence.tissue:
        replace_bytes(folder / THUMBNAIL, thumbnail_jpeg(evidence.pyramid, evidence.tissue))


def _figures(folder: Location, record: dict[str, Any], evidence: Evidence) -> dict[str, Any]:
    from ki67dask.report import charts, pictures

    pyramid, tissue, tally, score = (
        evidence.pyramid,
        evidence.tissue,
        evidence.tally,
        record["score"],
    )
    figures: dict[str, Any] = {}
    if not (pyramid and tissue):
        return figures
    if tally and score["ki67_percent"] is not None:
        tables = folder / nuclei_table.COUNTED, folder / nuclei_table.LEFT_OUT
        figures["crops"] = pictures.crops(evidence.slide, tally.sample, *tables)
        figures["cutoffs"] = charts.cutoff_curve(
            DAB_CUTOFFS,
            100 * tally.at_cutoffs / tally.count.total,
            score["ki67_percent"],
            record["settings"]["dab_cutoff"],
        )
    figures["thumbnail"] = pictures.outlined(
        pyramid,
        tissue,
        evidence.region,
        figures.get("crops", []),
        evidence.pieces or tissue_pieces(tissue, pyramid),
        evidence.assessment,
        evidence.assessment and evidence.tumour_area,
    )
    figures["flags"] = [
        pictures.flagged(evidence.slide, pyramid, tissue, f.place) for f in evidence.flags
    ]
    if evidence.assessment and (spots := evidence.assessment.whole.hot_spots):
        counted = folder / nuclei_table.COUNTED
        figures["hot_spot"] = pictures.hot_spot(pyramid, tissue, spots[0].outline, counted)
    if score["pixel_percent"] is not None:
        figures["recoloured"] = pictures.recoloured(pyramid)
        figures["pie"] = charts.centroid_pie(evidence.clusters)
        figures["patches"] = [charts.patch_map(g, pyramid.mean_mpp) for g in evidence.patches]
    if evidence.elbow:
        figures["elbow"] = charts.elbow_plot(evidence.elbow)
    return figures
