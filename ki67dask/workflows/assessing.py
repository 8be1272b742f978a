"""From a slide's counted nuclei to its hot spots and grades, and the files that hold them."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from ki67dask.analysis.settings import Settings
from ki67dask.quality.flags import Flag, cells_flag
from ki67dask.report import qupath
from ki67dask.report.page import Evidence
from ki67dask.scoring.assessment import (
    FIGURE_COLUMNS,
    WIDEST_UM,
    Assessment,
    Rules,
    assess,
    grade_of,
)
from ki67dask.scoring.grades import FEWEST_TO_GRADE, GUIDELINES
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT, NOT_TUMOUR
from ki67dask.storage.files import replace_text
from ki67dask.storage.locations import Location
from ki67dask.storage.tables import csv_text
from ki67dask.workflows.checking import everywhere, unsettled_control
from ki67dask.workflows.store import ANNOTATIONS, PARTS, TUMOUR_AREA

PART_COLUMNS = ("kind", "name", "x", "y", "area_mm2", *FIGURE_COLUMNS, "control")
_OF_CELLS = {"tumour": pc.field("cell_type") == "tumour", "all": pc.scalar(True)}


def assess_slide(folder: Location, settings: Settings, found: Evidence) -> Assessment:
    table, control = _read(folder / COUNTED), unsettled_control(found)
    if control and control.left_out:
        others = _read(
            folder / LEFT_OUT, (pc.field("reason") == "control") & _OF_CELLS[settings.cells]
        )
        if found.region:
            others = others.filter(found.region.holds(*(others[axis].to_numpy() for axis in "xy")))
        table = pa.concat_tables([table, others])
    rules = Rules(found.slide.require_mpp(), settings.hotspot_cells, settings.guideline)
    named = found.region.named if found.region else ()
    regions = {name: area for name, drawn in named if (area := _on_slide(drawn, found)).area}
    figures = assess(table, found.pieces, regions, rules, apart=control.pieces if control else ())
    if (
        settings.guideline
        and found.tally
        and found.tally.all_cells != found.tally.by_type["tumour"]
    ):
        figures = replace(
            figures, other_grade=grade_of(_other_cells(folder, settings), found.pieces, rules)
        )
    if not control:
        return figures
    # Where the rest is too small to grade, any grade would be the suspect's own.
    depends = figures.grade_depends_on_apart or not figures.whole.grade
    in_doubt = depends and any(flag.name == "control" for flag in found.flags)
    if not control.left_out:
        parts = tuple(replace(part, apart=False) for part in figures.parts)
        figures = replace(figures, whole=figures.with_apart, parts=parts)
    return replace(figures, whole=replace(figures.whole, grade=None)) if in_doubt else figures


def _other_cells(folder: Location, settings: Settings) -> pa.Table:
    """The nuclei that the other choice of cells would count."""
    if settings.cells == "all":
        return _read(folder / COUNTED, _OF_CELLS["tumour"])
    others = _read(folder / LEFT_OUT, pc.field("reason") == NOT_TUMOUR)
    return pa.concat_tables([_read(folder / COUNTED), others])


def choice_flags(found: Evidence, settings: Settings) -> list[Flag]:
    assert found.assessment
    own, other = found.assessment.whole.grade, found.assessment.other_grade
    if not (own and other) or own.name == other.name:
        return []
    tumour, everything = (own, other) if settings.cells == "tumour" else (other, own)
    return [cells_flag(tumour.name, everything.name, everywhere(found))]


def _read(path: Location, filters: pc.Expression | None = None) -> pa.Table:
    with path.open("rb") as file:
        columns = ["x", "y", "label"]
        return pq.read_table(file, columns=columns, filters=filters, read_dictionary=["label"])


def grade_note(assessment: Assessment, guideline: str, where: str) -> str:
    """Why there is no grade, or that a piece too small for a hot spot of its own grades higher."""
    whole, rule = assessment.whole, GUIDELINES[guideline]
    if rule.by_hot_spot and not whole.hot_spots and whole.count.total >= FEWEST_TO_GRADE:
        return (
            f"No grade, since the nuclei are too scattered for a hot spot: "
            f"no {FEWEST_TO_GRADE} lie within a field {2 * WIDEST_UM / 1000:g} mm across."
        )
    if not whole.grade and whole.count.total >= FEWEST_TO_GRADE:
        return (
            "No grade, since it depends on whether the suspected control is counted; draw a --roi "
            "round the tumour."
        )
    if not whole.grade:
        return f"A grade needs {FEWEST_TO_GRADE} nuclei, and there are {whole.count.total} {where}."
    above = rule.names[rule.names.index(whole.grade.name) + 1 :] if rule.by_hot_spot else ()
    higher = [
        f"{part.name} ({grade.name})"
        for part in assessment.parts
        if (grade := part.figures.grade) and grade.name in above and not part.apart
    ]
    more = f", and {len(higher) - 3} more" if len(higher) > 3 else ""
    return f"Higher when graded alone: {', '.join(higher[:3])}{more}." if higher else ""


def write_parts(folder: Location, found: Evidence) -> None:
    assert found.assessment
    rows = [
        {"kind": part.kind, "name": part.name, "area_mm2": round(part.area_mm2, 4)}
        | dict(zip("xy", map(round, part.outline.centroid.coords[0]), strict=True))
        | part.figures.columns()
        | {"control": "left out" if part.apart else None}
        for part in found.assessment.parts
    ]
    replace_text(folder / PARTS, csv_text(PART_COLUMNS, rows))


def write_tumour_area(folder: Location, found: Evidence) -> None:
    if found.tumour_area:
        region = qupath.tumour_region(found.tumour_area, "Tumour area (detected)")
        replace_text(folder / TUMOUR_AREA, "".join(qupath.collection([region])))


def write_annotations(folder: Location, found: Evidence) -> None:
    features = []
    if found.assessment:
        counted = found.region and _on_slide(found.region.area, found)
        features = qupath.annotations(found.assessment, counted)
        if found.tumour_area:
            features.append(qupath.annotation("tumour", "Tumour area", found.tumour_area))
        if found.control and found.control.left_out:
            # The viewer needs these even where the region has overruled the suspicion.
            names = {f"Piece {number}" for number in found.control.pieces}
            for said in (feature["properties"] for feature in features):
                if said["metadata"]["kind"] == "piece" and said["name"] in names:
                    said["metadata"]["control"] = "suspected"
    features += [
        qupath.annotation(
            "flag",
            f"Flag: {flag.title}",
            _on_slide(flag.place, found),
            flag=flag.name,
            message=flag.message,
        )
        for flag in found.flags
    ]
    replace_text(folder / ANNOTATIONS, "".join(qupath.collection(features)))


def _on_slide(area: shapely.Geometry, found: Evidence) -> shapely.Geometry:
    return area.intersection(shapely.box(0, 0, found.slide.bounds.width, found.slide.bounds.height))
