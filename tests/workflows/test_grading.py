import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from shapely.geometry import shape

import ki67dask
from ki67dask import Settings, UsageError
from tests.scenes import GLASS, feature, render, ring, save, save_geojson

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
GRADED = Settings(guideline="net", hotspot_cells=500, method="nuclei", dab_cutoff=0.2)


@pytest.fixture(scope="module")
def graded(client, tmp_path_factory):
    """A hot piece and a cold one, each in a named annotation, at twice the analysis resolution."""
    folder = tmp_path_factory.mktemp("graded")
    rgb = np.full((700, 1400, 3), GLASS, np.uint8)
    for left, share in (0, 0.5), (900, 0):
        width = 500 if left else 700
        look = {"positive_share": share, "tumour_cover": 1, "diameter_um": 7}
        rgb[:, left : left + width] = render((700, width), **look).rgb
    slide = save(folder / "a.tif", rgb.repeat(2, 0).repeat(2, 1))
    hot = feature("Polygon", [ring(0, 0, 1500, 1300)], "Tumor")
    hot["properties"]["name"] = "=<b>hot"
    cold = feature("Polygon", [ring(1700, 0, 3000, 700)], "Stroma")
    roi = save_geojson(folder / "roi.geojson", hot, cold)
    given = {"mpp": 0.25, "roi": roi, "settings": GRADED}
    return ki67dask.score(slide, folder / "out", client=client, **given).iloc[0], folder, given


def test_the_table_the_parts_and_the_report_agree_on_the_grade(graded):
    row, folder, _ = graded
    assert (row.grade, row.guideline, row.hotspot_cells) == ("G3", "net", 500)
    assert row.hotspot_ci_low < row.hotspot_percent == row.hotspot_positive / 5 > row.ki67_percent
    parts = pd.read_csv(folder / "out/a/parts.csv", keep_default_na=False)
    assert parts.name.tolist() == ["Piece 1", "Piece 2", "'=<b>hot", "Stroma"]
    assert parts.grade.tolist() == ["G3", "", "G3", ""]
    assert parts.in_index.tolist() == ["yes", "yes", "yes", "no"]
    assert parts.negative.tolist()[:3] == [row.negative, 0, row.negative]
    assert parts.negative[3] > 100
    assert "left out: Stroma" in row.message
    page = (folder / "out/a/report.html").read_text()
    assert "=&lt;b&gt;hot" in page
    methods = " ".join(re.search(r'id="methods">(.*?)</p>', page, re.DOTALL)[1].split())
    for fact in "0.25 µm", "region", "density of 0.2", "the 500 nuclei nearest", "WHO grade":
        assert fact in methods
    assert "k-means" not in methods
    assert '<td data-key="2">G3' in (folder / "out/index.html").read_text()


def test_exported_annotations_hold_the_detections_that_they_state(graded):
    row, folder, _ = graded
    (path,) = ki67dask.export(folder / "out", "a").path
    features = pd.json_normalize(json.loads(Path(path).read_text())["features"])
    features.columns = [name.removeprefix("properties.") for name in features]
    found, drawn = (features[features.objectType == kind] for kind in ("detection", "annotation"))
    found = found[found["classification.name"].notna()]  # The other types have `names`.
    xy, classes = np.array(found["geometry.coordinates"].tolist()), found["classification.name"]
    nuclei = pd.read_parquet(folder / "out/a/nuclei.parquet")
    assert xy == pytest.approx(nuclei[["x", "y"]].to_numpy(), abs=0.006)
    assert classes.tolist() == nuclei.label.str.title().tolist()
    assert " ".join(drawn["metadata.kind"]) == "hotspot piece piece region region roi tumour"
    assert drawn["measurements.Positive"].iloc[0] == row.hotspot_positive
    for _, one in drawn[:-1].query("name != 'Stroma'").iterrows():  # Its nuclei do not count.
        area = shape({"type": one["geometry.type"], "coordinates": one["geometry.coordinates"]})
        assert area.is_valid
        inside = classes[shapely.intersects_xy(area, xy)].tolist()
        for name in "Positive", "Negative":
            assert inside.count(name) == one[f"measurements.{name}"]
    for ours in path, folder / "out/a/annotations.geojson":
        with pytest.raises(UsageError, match="another class"):
            ki67dask.plan(folder / "a.tif", folder / "again", mpp=0.25, roi=ours)


def test_another_guideline_or_hot_spot_is_scored_anew(graded):
    _, folder, given = graded

    def action(**changes):
        settings = {"settings": Settings(**vars(GRADED) | changes)}
        return ki67dask.plan(folder / "a.tif", folder / "out", **given | settings).table().action[0]

    actions = action(), action(guideline="breast"), action(hotspot_cells=501)
    assert actions == ("reuse", "score", "score")


@pytest.mark.parametrize(
    "wrong", [{"guideline": "net", "method": "pixels"}, {"hotspot_cells": 499}, {"guideline": "x"}]
)
def test_settings_that_can_give_no_grade_are_refused(wrong):
    with pytest.raises(UsageError, match=r"--guideline|--hotspot-cells"):
        Settings(**wrong)


def test_results_of_the_first_release_export_and_stay_in_the_tables(client, tmp_path):
    old = shutil.copytree(RELEASED, tmp_path / "old")
    out, before = old / "results", pd.read_csv(RELEASED / "results/scores.csv")
    (path,) = map(Path, ki67dask.export(out).path)
    names = [
        f["properties"]["classification"]["name"] for f in json.loads(path.read_text())["features"]
    ]
    assert (names.count("Positive"), len(names)) == (18, 108)
    with pytest.raises(UsageError, match="no slide named 'other'"):
        ki67dask.export(out, ["other"])

    other = shutil.copy(old / "rendered.jpg", old / "other.jpg")
    settings = Settings(guideline="net", method="nuclei")
    added = ki67dask.score(other, out, mpp=0.5, settings=settings, client=client).iloc[0]
    assert (added.grade, added.hotspot_percent) == (None, None)
    assert "A grade needs 500" in added.message
    after = pd.read_csv(out / "scores.csv", nrows=1)
    pd.testing.assert_frame_equal(after[before.columns], before)
    assert "./rendered/report.html" in (out / "index.html").read_text()

    (out / "rendered/annotations.geojson").write_text("mine")
    ki67dask.score(old / "manifest.csv", out, settings=settings, client=client)
    assert (out / "rendered/annotations-earlier-1.geojson").read_text() == "mine"
    assert not path.exists()


def test_export_refuses_a_folder_without_results_and_leaves_it_alone(tmp_path):
    with pytest.raises(UsageError, match="holds no results"):
        ki67dask.export(tmp_path)
    assert not list(tmp_path.iterdir())
