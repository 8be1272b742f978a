"""GeoJSON that QuPath imports: outlines as annotations, and nuclei as detections."""

import json
from collections.abc import Iterable, Iterator

import pyarrow as pa
import shapely

from ki67dask.scoring.assessment import Assessment
from ki67dask.scoring.grades import stored
from ki67dask.scoring.index import FEWEST_NUCLEI, Count
from ki67dask.slides.features import CLASS_PREFIX, Feature
from ki67dask.storage.stamped import FORMAT_VERSION

INDEX = "Ki67 %"  # the name of a measurement
# For each kind of annotation, its class and colour.
KINDS = {
    "hotspot": ("hot spot", (230, 159, 0)),
    "piece": ("tissue piece", (0, 158, 115)),
    "region": ("named region", (86, 180, 233)),
    "roi": ("area counted", (204, 0, 160)),
    "tumour": ("tumour area", (200, 0, 0)),
    "flag": ("flag", (0, 0, 0)),
}
TUMOUR_PROPERTIES = {
    "objectType": "annotation",
    "classification": {"name": "Tumor", "color": [200, 0, 0]},
}
# QuPath's own names, for each type and label. It writes a class within a class as `names`.
_CLASSES = {
    ("tumour", "positive"): {"name": "Positive", "color": (213, 94, 0)},
    ("tumour", "negative"): {"name": "Negative", "color": (0, 114, 178)},
    **{
        (kind, label): {"names": [name, label.title()], "color": colour}
        for kind, name, colour in (
            ("immune", "Immune cells", (160, 90, 160)),
            ("stromal", "Stroma", (150, 200, 150)),
            ("normal", "Normal epithelium", (0, 160, 176)),
        )
        for label in ("positive", "negative")
    },
}
_MEASUREMENTS = {
    "confidence": "Confidence",
    "dab_od": "DAB OD",
    "haematoxylin_od": "Haematoxylin OD",
    "area_um2": "Area µm^2",
    "elongation": "Elongation",
}


def annotation(
    kind: str, name: str, outline: shapely.Geometry, count: Count | None = None, **metadata: str
) -> Feature:
    title, colour = KINDS[kind]
    measurements: dict[str, float] = {}
    if count:
        measurements = {"Positive": count.positive, "Negative": count.negative}
        if count.total >= FEWEST_NUCLEI:
            measurements[INDEX] = stored(100 * count.positive / count.total)
    # QuPath keeps two decimals, and reads no GeometryCollection, which clipping can leave.
    area = shapely.set_precision(outline, 0.01, mode="pointwise")
    if not (isinstance(area, shapely.Polygon | shapely.MultiPolygon) and area.is_valid):
        parts = [one for one in shapely.get_parts(shapely.set_precision(outline, 0.01)) if one.area]
        area = shapely.union_all([shapely.Polygon(), *parts])
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(area),
        "properties": {
            "objectType": "annotation",
            "name": name,
            "classification": {"name": f"{CLASS_PREFIX} {title}", "color": colour},
            "isLocked": True,
            "measurements": measurements,
            "metadata": {"kind": kind, **metadata},
        },
    }


def tumour_geojson(outline: shapely.Geometry, name: str, tag: dict[str, str]) -> str:
    """A file that `--roi` accepts, unlike the annotations that only show results.

    `tag` names its slide.
    """
    properties = TUMOUR_PROPERTIES | {"name": name, "metadata": tag}
    return "".join(collection([annotation("tumour", name, outline) | {"properties": properties}]))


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
    """A FeatureCollection in parts, so that millions of nuclei are never in memory at once."""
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
    classes = {key: json.dumps(value, separators=(",", ":")) for key, value in _CLASSES.items()}
    # Results of 0.2.0 have no types, and a plain network gives no shapes.
    types = (
        batch["cell_type"].to_pylist()
        if "cell_type" in batch.schema.names
        else ["tumour"] * len(batch)
    )
    names = [
        n for n in _MEASUREMENTS if n in batch.schema.names and batch[n].null_count < len(batch)
    ]
    measured = ",".join(f"{json.dumps(_MEASUREMENTS[name])}:%.3f" for name in names)
    columns = (batch[name].to_pylist() for name in ("x", "y", "label", *names))
    for kind, x, y, label, *values in zip(types, *columns, strict=True):
        own = "" if None in values else measured % tuple(values)  # A reviewer added it.
        yield (
            f'{{"type":"Feature","geometry":{{"type":"Point","coordinates":[{x:.2f},{y:.2f}]}},'
            f'"properties":{{"objectType":"detection","classification":{classes[kind, label]},'
            f'"measurements":{{{own}}}}}}}'
        )
