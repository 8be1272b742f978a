"""What `score` would give with a drawing as its ROI, from the nuclei that it has stored."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely

from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.scoring.assessment import Figures
from ki67dask.scoring.grades import shown
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.slides.annotation_files import Annotations
from ki67dask.slides.features import valid_shape
from ki67dask.slides.region import region_of
from ki67dask.viewer.nuclei import Nuclei

_PERCENTS = ("percent", "ci_low", "ci_high")
# Flags that can leave a region without a score. That depends on pixels, which only `score` reads.
_BLOCKING_FLAGS = {"non_nuclear": "DAB that is not nuclear", "blur": "blur"}


def format_percents(figures: dict[str, Any]) -> dict[str, Any]:
    """Format the percentages as the report does."""
    return {
        name: shown(value) if name.endswith(_PERCENTS) and value is not None else value
        for name, value in figures.items()
    }


def count_drawing(
    geojson: bytes,
    nuclei: Nuclei | None,
    bounds: Box,
    record: dict[str, Any],
    annotations: list[dict[str, Any]],
) -> dict[str, Any]:
    """The index with its counts and interval, or a `message` that says why there is none."""
    try:
        region = region_of(Annotations(json.loads(geojson)["features"], ""), Path("drawing"))
    except (UsageError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError("The drawing encloses no area; draw around some tissue.") from error
    if nuclei is None:
        return {"message": "No nuclei were counted on this slide, so a region has no index here."}
    area = region.area.intersection(shapely.box(0, 0, bounds.width, bounds.height))
    count, left_out = nuclei.count_in(region)
    if not region.classes and (record["region"] or {}).get("classes"):
        # The run's region may have included a suspected control, which this one must leave out.
        pieces = [one for one in annotations if one["properties"]["metadata"]["kind"] == "piece"]
        if not pieces:
            return {"message": "Include an area too: these results do not say where a control is."}
        if suspects := [one for one in pieces if "control" in one["properties"]["metadata"]]:
            control = shapely.union_all([valid_shape(one["geometry"]) for one in suspects])
            rest, _ = nuclei.count_in(replace(region, area=region.area.difference(control)))
            count, left_out = rest, left_out + count.total - rest.total
    facts = {"area_mm2": area.area * record["slide"]["mpp"] ** 2 / 1e6, "left_out": left_out}
    if count.total < FEWEST_NUCLEI:
        message = f"An index needs {FEWEST_NUCLEI} nuclei, and the region has {count.total}."
        return facts | {"message": message}
    for feature in annotations:
        flag = feature["properties"]["metadata"].get("flag")
        if flag == "non_nuclear" or (flag == "blur" and left_out):
            share = valid_shape(feature["geometry"]).intersection(area).area / area.area
            if share > (0.5 if record["score"]["status"] == "scored" else 0):
                message = (
                    f"The region includes {_BLOCKING_FLAGS[flag]}. Exclude what is flagged, or "
                    "save the region and let score judge whether it can have an index."
                )
                return facts | {"message": message}
            if share:
                facts["caution"] = (
                    f"It includes {_BLOCKING_FLAGS[flag]}, for which score may refuse it."
                )
    return facts | format_percents(Figures(count, (), None).columns())
