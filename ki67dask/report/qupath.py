"""GeoJSON that QuPath imports: outlines as annotations, and nuclei as detections."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import shapely

from ki67dask.scoring.assessment import Assessment
from ki67dask.scoring.grades import stored
from ki67dask.scoring.index import FEWEST_NUCLEI, Count
from ki67dask.slides.region import OUR_CLASS

FORMAT_VERSION = 1
# For each kind of annotation, its class and colour.
KINDS = {
    "hotspot": ("hot spot", (230, 159, 0)),
    "piece": ("tissue piece", (0, 158, 115)),
    "region": ("named region", (86, 180, 233)),
    "roi": ("area counted", (204, 0, 160)),
    "flag": ("flag", (0, 0, 0)),
}
_NUCLEI = {"positive": ("Positive", (213, 94, 0)), "negative": ("Negative", (0, 114, 178))}

Feature = dict[str, Any]


def annotation(
    kind: str, name: str, outline: shapely.Geometry, count: Count | None = None, **metadata: str
) -> Feature:
    title, colour = KINDS[kind]
    measurements: dict[str, float] = {}
    if count:
        measurements = {"Positive": count.positive, "Negative": count.negative}
        if count.total >= FEWEST_NUCLEI:
            measurements["Ki67 %"] = stored(100 * count.positive / count.total)
    # QuPath keeps two decimals, and reads no GeometryCollection, which clipping can leave.
    areas = [part for part in shapely.get_parts(shapely.set_precision(outline, 0.01)) if part.area]
    area = areas[0] if len(areas) == 1 else shapely.union_all([shapely.Polygon(), *areas])
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(area),
        "properties": {
            "objectType": "annotation",
            "name": name,
            "classification": {"name": f"{OUR_CLASS} {title}", "color": colour},
            "isLocked": True,
            "measurements": measurements,
            "metadata": {"kind": kind, **metadata},
        },
    }


def annotations(assessment: Assessment, counted: shapely.Geometry | None) -> list[Feature]:
    """`counted` is the user's region within the slide, if there is one."""
    features = [
        annotation("hotspot", f"Hot spot {rank}", spot.outline, spot.count)
        for rank, spot in enumerate(assessment.whole.hot_spots, 1)
    ]
    features += [
        annotation(part.kind, part.name, part.outline, part.figures.count)
        for part in assessment.parts
    ]
    if counted:
        features.append(annotation("roi", "Area counted", counted, assessment.whole.count))
    return features


def collection(features: Iterable[Feature], nuclei: Iterable[pa.RecordBatch] = ()) -> Iterator[str]:
    """A FeatureCollection bit by bit, so that millions of nuclei are never held at once."""
    yield f'{{"type":"FeatureCollection","ki67dask_format":{FORMAT_VERSION},"features":['
    separator = "\n"
    for feature in features:
        if feature["geometry"].get("coordinates"):
            yield separator + json.dumps(feature, separators=(",", ":"))
            separator = ",\n"
    for batch in nuclei:
        if len(batch):
            yield separator + ",\n".join(_detections(batch))
            separator = ",\n"
    yield "\n]}\n"


def _detections(batch: pa.RecordBatch) -> Iterator[str]:
    classes = {
        label: json.dumps({"name": name, "color": colour}, separators=(",", ":"))
        for label, (name, colour) in _NUCLEI.items()
    }
    columns = (batch[name].to_pylist() for name in ("x", "y", "label", "confidence", "dab_od"))
    for x, y, label, confidence, dab_od in zip(*columns, strict=True):
        yield (
            f'{{"type":"Feature","geometry":{{"type":"Point","coordinates":[{x:.2f},{y:.2f}]}},'
            f'"properties":{{"objectType":"detection","classification":{classes[label]},'
            f'"measurements":{{"Confidence":{confidence:.3f},"DAB OD":{dab_od:.3f}}}}}}}'
        )
