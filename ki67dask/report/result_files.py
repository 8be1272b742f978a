"""A slide's tables and outlines, from its summary."""

import pandas as pd
import shapely

from ki67dask.analysis import file_names as names
from ki67dask.analysis.summary import Summary
from ki67dask.report import qupath
from ki67dask.report.corrected_fields import corrected_fields_geojson
from ki67dask.scoring.assessment import FIGURE_COLUMNS, Assessment
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT, write_nuclei
from ki67dask.scoring.teaching import TypeClassifier
from ki67dask.slides.drawn_on import tag_for
from ki67dask.slides.features import Feature
from ki67dask.slides.points import points_in
from ki67dask.slides.region import store_region
from ki67dask.storage.files import replace_bytes, replace_text
from ki67dask.storage.locations import Location
from ki67dask.storage.tables import csv_text

SUMMARY_FILES = (
    *(names.PATCHES, COUNTED, LEFT_OUT, names.REPORT, names.THUMBNAIL, names.EXPORT, names.PARTS),
    *(names.ANNOTATIONS, names.TUMOUR_AREA, names.GIVEN_REGION, names.CORRECTED_FIELDS),
)
PART_COLUMNS = ("kind", "name", "x", "y", "area_mm2", *FIGURE_COLUMNS, "control", "in_index")


def write_results(folder: Location, summary: Summary, marker: str) -> None:
    tag = tag_for(summary.slide)
    if summary.given_region:
        store_region(summary.given_region, folder / names.GIVEN_REGION)
    if summary.nuclei is not None:
        write_nuclei(nuclei := summary.nuclei, folder)
        if fields := summary.corrected_fields:
            own = nuclei[points_in(shapely.union_all(fields), nuclei["x"], nuclei["y"])]
            marks = corrected_fields_geojson(fields, own, tag)
            replace_text(folder / names.CORRECTED_FIELDS, marks)
    if summary.patches and summary.measured:
        table = pd.concat([grid.table(summary.measured.raster.scale) for grid in summary.patches])
        replace_text(folder / names.PATCHES, table.round(4).to_csv(index=False))
    if summary.assessment:
        replace_text(folder / names.PARTS, _parts_table(summary.assessment))
        if summary.tumour_area:
            geojson = qupath.tumour_geojson(summary.tumour_area, "Tumour area (detected)", tag)
            replace_text(folder / names.TUMOUR_AREA, geojson)
    if summary.assessment or summary.flags:
        features = _annotations(summary)
        for feature in features:  # A user may give one another class, and count in it.
            feature["properties"]["metadata"] |= tag
            if qupath.INDEX in (figures := feature["properties"]["measurements"]):
                figures[f"{marker} %"] = figures.pop(qupath.INDEX)
        replace_text(folder / names.ANNOTATIONS, "".join(qupath.collection(features)))


def keep_classifier(out: Location, classifier: TypeClassifier) -> Location:
    """In the output folder, where a later summary finds it by its hash."""
    replace_bytes(path := out / names.classifier_name(classifier.sha256), classifier.to_bytes())
    return path


def _parts_table(assessment: Assessment) -> str:
    rows = [
        {"kind": part.kind, "name": part.name, "area_mm2": round(part.area_mm2, 4)}
        | dict(zip("xy", map(round, part.outline.centroid.coords[0]), strict=True))
        | part.figures.columns()
        | {"control": "left out" if part.apart and part.kind == "piece" else None}
        | {"in_index": "no" if part.apart else "yes"}
        for part in assessment.parts
    ]
    return csv_text(PART_COLUMNS, rows)


def _annotations(summary: Summary) -> list[Feature]:
    features, scope = [], summary.scope
    if summary.assessment:
        counted = scope.region and scope.on_slide(scope.region.area)
        features = qupath.annotations(summary.assessment, counted)
        if summary.tumour_area:
            features.append(qupath.annotation("tumour", "Tumour area", summary.tumour_area))
    return features + [
        qupath.annotation(
            "flag",
            f"Flag: {flag.title}",
            scope.on_slide(flag.place),
            flag=flag.name,
            message=flag.message,
        )
        for flag in summary.flags
    ]
