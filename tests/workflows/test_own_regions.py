import shutil

import pytest

import ki67dask
from ki67dask.slides.drawn_on import tag_for
from tests.scenes import feature, render, ring, save, save_geojson, save_marked_set


def test_a_region_that_we_write_is_taken_on_copies_of_its_slide_only(score, client, tmp_path):
    own, other = (save(tmp_path / f"{n}.tif", render((384, 384), seed=n).rgb) for n in (1, 2))
    score(own, mpp=0.5)
    roi = tmp_path / "out/1/tumour_area.geojson"
    ki67dask.convert(own, tmp_path / "b.ome.zarr", client=client)
    slides = [shutil.copy(own, tmp_path / "a.tif"), tmp_path / "b.ome.zarr", other]
    rows = ki67dask.plan(slides, tmp_path / "again", mpp=0.5, roi=roi).table()
    assert rows.action.tolist() == ["score", "score", "fail"]
    assert "made for another slide (1.tif)" in rows.message[2]
    drawn = feature("Polygon", [ring(0, 0, 99, 99)])
    drawn["properties"]["metadata"] = tag_for(ki67dask.open_slide(slides[1]))
    roi = save_geojson(tmp_path / "on-copy.json", drawn)
    rows = ki67dask.plan([own, other], tmp_path / "again", mpp=0.5, roi=roi).table()
    assert rows.action.tolist() == ["score", "fail"]


def test_an_outline_in_a_marks_file_bounds_the_detections_too(client, tmp_path):
    scene = render((384, 512), tumour_cover=1)
    manifest, _ = save_marked_set(tmp_path, [scene])
    left = scene.truth.where(scene.truth.xy[:, 0] < 256)
    sets = {"Positive": left.positive, "Negative": ~left.positive}
    points = [feature("MultiPoint", left.xy[own].tolist(), name) for name, own in sets.items()]
    marks = save_geojson(tmp_path / "a.json", feature("Polygon", [ring(0, 0, 256, 384)]), *points)
    found = ki67dask.evaluate(manifest, marks, client=client)["pooled"]["class_blind"]
    assert found["marked"] == len(left.xy)
    assert found["detected"] == pytest.approx(len(left.xy), rel=0.2)
