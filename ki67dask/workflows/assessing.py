"""From a slide's counted nuclei to its hot spots and grades, and the files that hold them."""

import pyarrow.parquet as pq
import shapely

from ki67dask.files import replace_text
from ki67dask.locations import Location
from ki67dask.report import qupath
from ki67dask.report.page import Evidence
from ki67dask.scoring.assessment import FIGURE_COLUMNS, Assessment, Rules, assess
from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES
from ki67dask.scoring.nuclei_table import COUNTED
from ki67dask.slides.pieces import tissue_pieces
from ki67dask.tables import csv_text
from ki67dask.workflows.settings import Settings
from ki67dask.workflows.store import ANNOTATIONS, PARTS

PART_COLUMNS = ("kind", "name", "x", "y", "area_mm2", *FIGURE_COLUMNS)


def assess_slide(folder: Location, settings: Settings, found: Evidence) -> Assessment:
    assert found.tissue
    assert found.pyramid
    with (folder / COUNTED).open("rb") as file:
        table = pq.read_table(file, columns=["x", "y", "label"], read_dictionary=["label"])
    rules = Rules(found.slide.require_mpp(), settings.hotspot_cells, settings.guideline)
    named = found.region.named if found.region else ()
    regions = {name: area for name, drawn in named if (area := _on_slide(drawn, found)).area}
    return assess(table, tissue_pieces(found.tissue, found.pyramid), regions, rules)


def grade_note(assessment: Assessment, guideline: str, where: str) -> str:
    """Why there is no grade, or that a piece too small for a hot spot of its own grades higher."""
    whole, rule = assessment.whole, GUIDELINES[guideline]
    if not whole.grade:
        return f"A grade needs {FEWEST_TO_GRADE} nuclei, and there are {whole.count.total} {where}."
    above = rule.names[rule.names.index(whole.grade.name) + 1 :] if rule.by_hot_spot else ()
    higher = [
        f"{part.name} ({grade.name})"
        for part in assessment.parts
        if (grade := part.figures.grade) and grade.name in above and not part.apart
    ]
    more = f", and {len(higher) - 3} more" * (len(higher) > 3)
    return f"Higher when graded alone: {', '.join(higher[:3])}{more}." if higher else ""


def write_parts(folder: Location, found: Evidence) -> None:
    """The table of pieces and regions, and the annotations."""
    assert found.assessment
    rows = [
        {"kind": part.kind, "name": part.name, "area_mm2": round(part.area_mm2, 4)}
        | dict(zip("xy", map(round, part.outline.centroid.coords[0]), strict=True))
        | part.figures.columns()
        for part in found.assessment.parts
    ]
    replace_text(folder / PARTS, csv_text(PART_COLUMNS, rows))
    counted = found.region and _on_slide(found.region.area, found)
    features = qupath.annotations(found.assessment, counted)
    replace_text(folder / ANNOTATIONS, "".join(qupath.collection(features)))


def _on_slide(area: shapely.Geometry, found: Evidence) -> shapely.Geometry:
    return area.intersection(shapely.box(0, 0, found.slide.bounds.width, found.slide.bounds.height))
