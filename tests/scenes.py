"""Pictures with known truth, and the files that go with them."""

import json
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ki67dask.geometry import Box
from ki67dask.scoring.matching import Points
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import plan_section
from ki67dask.synthetic.slide import photograph
from pipelines.bundled_model.variation import MorphologyWithArtefacts, paint_artefacts

BLUE, BROWN, CYTOPLASM, GLASS = (95, 120, 180), (110, 65, 35), (222, 224, 234), (243, 242, 244)
LYMPHOID = {"tumour_cover": 0, "lymphoid_cover": 1, "lymphocyte_um": 4.8, "spindle_cells_mm2": 200}


class Scene(NamedTuple):
    rgb: np.ndarray
    truth: Points


def render(shape, *, seed=1, margin=0.0, scanner=None, **morphology):
    section = plan_section(shape, MorphologyWithArtefacts(**morphology), seed=seed, margin=margin)
    nuclei = section.tumour_nuclei
    truth = Points(np.column_stack([nuclei["x"], nuclei["y"]]), nuclei["positive"])
    rgb = photograph(section, Box.of_shape(shape), scanner or Scanner(), add=paint_artefacts)
    return Scene(rgb, truth)


def discs(shape, centres, colours):
    """Nuclei of 8 µm drawn as plain discs, by nothing that the model was trained on."""
    rgb = np.full((*shape, 3), CYTOPLASM, np.uint8)
    rgb[:, -12:] = GLASS
    for (x, y), colour in zip(centres, colours, strict=True):
        middle = (round((x - 0.5) * 16), round((y - 0.5) * 16))
        cv2.circle(rgb, middle, 8 * 16, colour, cv2.FILLED, cv2.LINE_AA, shift=4)
    return cv2.GaussianBlur(rgb, (0, 0), 0.7)


def save(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path)
    return path


def ring(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]


def feature(kind, coordinates, name=None, object_type="annotation"):
    properties = {"objectType": object_type} | ({"classification": {"name": name}} if name else {})
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def save_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def save_marked_set(folder, scenes, *, patients=None):
    """A manifest and a table of points for `scenes`, named s0, s1, ..."""
    manifest, points = ["path,patient,mpp"], ["slide,x,y,label"]
    for index, (rgb, truth) in enumerate(scenes):
        save(folder / f"s{index}.png", rgb)
        manifest.append(f"s{index}.png,{patients[index] if patients else ''},0.5")
        for (x, y), positive in zip(truth.xy, truth.positive, strict=True):
            points.append(f"s{index},{x:.1f},{y:.1f},{'positive' if positive else 'negative'}")
    (folder / "manifest.csv").write_text("\n".join(manifest))
    (folder / "points.csv").write_text("\n".join(points))
    return folder / "manifest.csv", folder / "points.csv"
