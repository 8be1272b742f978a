"""Drawings on a slide with a control and pen, whose nuclei count by other rules."""

import json
from urllib.request import urlopen

import numpy as np
import pytest

import ki67dask
from ki67dask import Box
from ki67dask.viewer.drawing import count_drawing
from ki67dask.viewer.nuclei import Nuclei
from tests.artefacts import INKS, with_pen
from tests.scenes import feature, render, ring, save, save_geojson

ACROSS = feature("Polygon", [ring(200, 0, 1400, 500)])
IGNORED = feature("Polygon", [ring(0, 0, 200, 600)], "Ignore*")


def test_a_control_and_pen_count_in_a_drawing_as_they_do_in_score(score, tmp_path):
    rgb = np.full((600, 1500, 3), 243, np.uint8)
    rgb[:, :800] = with_pen(
        render((600, 800), positive_share=0.05).rgb, INKS["green"], width_px=90
    )[0]
    rgb[80:520, 1080:1480] = render((440, 400), seed=2, positive_share=0.8).rgb
    slide = save(tmp_path / "a.png", rgb)

    def scored(*features):
        roi = save_geojson(tmp_path / "roi.geojson", *features) if features else None
        return score(slide, mpp=0.5, roi=roi, method="nuclei")

    def drawn(*features):
        with ki67dask.view(tmp_path / "out", browser=False) as viewer:
            with urlopen(f"{viewer.url}slides") as listed:
                url = viewer.url + json.load(listed)["slides"][0]["id"]
            with urlopen(f"{url}/count", json.dumps({"features": features}).encode()) as reply:
                return json.load(reply)

    whole = scored()
    assert {"pen", "control"} <= set(whole["flags"].split("; "))
    counts = drawn(IGNORED), drawn(ACROSS)
    for count, shape in zip(counts, (IGNORED, ACROSS), strict=True):
        row = scored(shape)
        assert (count["positive"], count["negative"]) == (row.positive, row.negative)
    assert counts[0]["positive"] < whole.positive < counts[1]["positive"]
    # These results count the control, which this drawing leaves out.
    assert drawn(IGNORED) == counts[0]


def test_exclusions_alone_get_no_index_where_a_control_may_have_been_counted_unmarked():
    bounds, x = Box(0, 0, 1000, 100), np.arange(5.0, 1000, 5)
    nuclei = Nuclei.of(x, x * 0 + 50, np.ones(len(x), np.uint8), np.zeros(len(x), np.uint8), bounds)
    record = {"region": {"classes": ["Tumor"]}, "score": {"status": "no_score"}}
    said = count_drawing(json.dumps({"features": [IGNORED]}).encode(), nuclei, bounds, record, [])
    assert list(said) == ["message"]
    assert "Include an area too" in said["message"]


@pytest.mark.parametrize(
    ("status", "right", "keys"),
    [
        ("scored", 150, {"message"}),
        ("scored", 900, {"ki67_percent", "caution"}),
        ("no_score", 900, {"message"}),
    ],
)
def test_dab_outside_nuclei_gives_a_drawing_a_warning_or_no_index(status, right, keys):
    bounds, x = Box(0, 0, 1000, 100), np.arange(5.0, 1000, 5)
    nuclei = Nuclei.of(x, x * 0 + 50, np.ones(len(x), np.uint8), np.zeros(len(x), np.uint8), bounds)
    flag = feature("Polygon", [ring(0, 0, 100, 100)])
    flag["properties"]["metadata"] = {"kind": "flag", "flag": "non_nuclear"}
    record = {"region": None, "slide": {"mpp": 0.5}, "score": {"status": status}}

    def told(left):
        drawing = json.dumps({"features": [feature("Polygon", [ring(left, 0, right, 100)])]})
        said = count_drawing(drawing.encode(), nuclei, bounds, record, [flag])
        return set(said) & {"message", "ki67_percent", "caution"}

    assert told(0) == keys
    assert told(100) == {"ki67_percent"}
