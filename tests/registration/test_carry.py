import json
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from shapely.geometry import shape

import ki67dask
from ki67dask import UsageError
from ki67dask.slides.region import read_region
from tests.registration.made import made, save_registration
from tests.scenes import BLUE, BROWN, discs, feature, ring, save, save_geojson

SECTION, SECOND, CONTROL = (50, 50, 250, 350), (350, 50, 550, 350), (500, 100, 580, 300)


def box(corners, name=None, **options):
    return feature("Polygon", [ring(*corners)], name, **options)


@pytest.fixture
def carry(tmp_path):
    def run(folder, *features, to="moving", out="out.geojson"):
        file = save_geojson(tmp_path / "in.geojson", *features)
        carried = ki67dask.carry(folder, file, tmp_path / out, to=to)
        return carried, json.loads((tmp_path / out).read_text())["features"]

    return run


@pytest.fixture
def bent(tmp_path):
    transform = made(bend=15, degrees=37, scale=1.3, mirrored=True)
    return save_registration(tmp_path / "bent", transform)


@pytest.fixture
def crowded(tmp_path):
    """Two sections on the fixed slide, and a control on the moving one. Nothing moves."""
    transform = made((600, 400), (600, 400), section=SECTION)
    transform.fragments[0].confidence[:, :26] = 0.1  # up to x = 100
    return save_registration(
        tmp_path / "crowded",
        transform,
        sections=[{"outline": ring(*corners)} for corners in (SECTION, SECOND)],
        moving_sections=[{"outline": ring(*corners)} for corners in (SECTION, CONTROL)],
    )


def test_a_region_holds_the_same_tissue_on_both_slides(bent, carry, tmp_path):
    holed = feature("Polygon", [ring(50, 50, 550, 350), ring(100, 100, 200, 200)], "Tumor")
    bow = feature("Polygon", [[[300, 100], [500, 300], [500, 100], [300, 300]]], "Ignore*")
    _, there = carry(bent, holed, bow)
    assert all(shape(one["geometry"]).is_valid for one in there)
    drawn, carried = (read_region(tmp_path / f"{name}.geojson") for name in ("in", "out"))
    points = np.random.default_rng(0).uniform(0, 600, (5000, 2))
    points = points[shapely.distance(drawn.area.boundary, shapely.points(points)) > 0.1]
    moved = ki67dask.open_transform(bent).to_moving(points)
    np.testing.assert_array_equal(carried.holds(*moved.T), drawn.holds(*points.T))
    carry(bent, *there, to="fixed", out="back.geojson")
    back = read_region(tmp_path / "back.geojson")
    assert shapely.hausdorff_distance(back.area, drawn.area) < 0.1


def test_what_was_true_only_of_the_first_slide_is_dropped_or_carried(carry, tmp_path):
    folder = save_registration(tmp_path / "r", made((600, 400), (1200, 800), scale=2))
    cell = box((20, 20, 24, 24), object_type="cell")
    cell["nucleusGeometry"] = box((21, 21, 23, 23))["geometry"]
    parent = box((10, 10, 100, 100), "Tumor") | {"id": "abc", "bbox": [10, 10, 100, 100]}
    parent["geometry"]["isEllipse"] = True
    kept = parent["properties"] | {"name": "Nest é", "isLocked": True}
    parent["properties"] = kept | {"measurements": {"Area": 1}, "childObjects": [cell]}
    marks = feature("MultiPoint", [[5, 6], [70, 8]], "Positive")
    line = feature("LineString", [[5, 6], [7, 8]])
    _, (parent, marks, line) = carry(folder, parent, marks, line)
    (cell,) = parent["properties"].pop("childObjects")
    del parent["properties"]["metadata"]
    assert (parent["properties"], parent["id"], "bbox" in parent) == (kept, "abc", False)
    assert set(parent["geometry"]) == {"type", "coordinates"}
    assert shape(cell["geometry"]).bounds == (40, 40, 48, 48)
    assert shape(cell["nucleusGeometry"]).bounds == (42, 42, 46, 46)
    assert marks["geometry"] == {"type": "MultiPoint", "coordinates": [[10, 12], [140, 16]]}
    assert line["geometry"] == {"type": "LineString", "coordinates": [[10, 12], [14, 16]]}


def test_an_outline_from_one_slide_is_the_region_that_the_other_is_scored_in(
    carry, score, tmp_path
):
    centres = [(x, y) for x in range(20, 380, 24) for y in range(20, 280, 24)]
    first = discs((300, 400), centres, [BROWN if x < 200 else BLUE for x, _ in centres])
    turned = save(tmp_path / "turned.png", cv2.rotate(first, cv2.ROTATE_180))
    folder = save_registration(tmp_path / "r", made((400, 300), (400, 300), degrees=180))
    carry(folder, box((8, 8, 200, 290)))
    row = score(turned, mpp=0.5, roi=tmp_path / "out.geojson", method="pixels")
    assert row.pixel_percent > 95


def test_a_generous_outline_is_carried_but_does_not_take_in_the_control(crowded, carry):
    carried, (outline,) = carry(crowded, box((0, 0, 600, 400)))
    expected = shapely.box(0, 0, 600, 400) - shapely.box(*CONTROL)
    assert shape(outline["geometry"]).equals(expected)
    assert (carried.trimmed, carried.confident) == (1, pytest.approx(0.75, abs=0.02))


def test_outlines_on_other_sections_are_left_out_and_counted(crowded, carry):
    both = feature("MultiPolygon", [[ring(120, 120, 140, 140)], [ring(360, 60, 400, 300)]])
    carried, (outline,) = carry(crowded, both, box((420, 60, 540, 300)))
    assert shape(outline["geometry"]).equals(shapely.box(120, 120, 140, 140))
    assert (carried.shapes, carried.off_section, carried.confident) == (1, 2, 1)


@pytest.mark.parametrize(
    ("features", "reason"),
    [
        ([box((400, 100, 500, 200))], "--section N"),
        # What was left would mean: everything but the ignored part.
        ([box((400, 100, 500, 200)), box((60, 60, 240, 340), "Ignore*")], "--section N"),
        ([box((240, 100, 340, 200))], r"Only \d% .* give --to fixed"),
        ([box((100, 100, 110, 110)), box((260, 100, 340, 200))], "Only 1%"),
        ([box((-1e9, -1e9, 1e9, 1e9))], "limit"),
        ([feature("Polygon", [[[0, 0], [1]]])], "not valid GeoJSON"),
        ([], "no shape"),
    ],
)
def test_an_outline_that_would_land_in_a_wrong_place_is_refused(
    features, reason, crowded, carry, tmp_path
):
    with pytest.raises(UsageError, match=reason):
        carry(crowded, *features)
    assert not (tmp_path / "out.geojson").exists()


def test_an_outline_from_the_larger_slide_does_not_pass_for_a_generous_one(carry, tmp_path):
    folder = save_registration(tmp_path / "r", made((600, 400), (2400, 1600), scale=4))
    with pytest.raises(UsageError, match="fits the moving slide"):
        carry(folder, box((100, 100, 2000, 1500)))


def test_points_go_there_and_back_and_no_file_is_overwritten(bent, tmp_path):
    first, there, back = (tmp_path / f"{name}.csv" for name in ("first", "there", "back"))
    first.write_text("x,y\n100,100\n300,250\n-50,20\n")
    assert ki67dask.carry(bent, first, there, to="moving").off_section == 1
    for _ in range(2):
        ki67dask.carry(bent, there, back, to="fixed")
    np.testing.assert_allclose(pd.read_csv(back)[["x", "y"]], pd.read_csv(first), atol=0.001)
    with pytest.raises(UsageError, match="exists"):
        ki67dask.carry(bent, there, first, to="fixed")
    assert first.read_text() == "x,y\n100,100\n300,250\n-50,20\n"


def test_a_failed_registration_is_refused_with_its_reason(tmp_path):
    with pytest.raises(UsageError, match="no finished registration"):
        ki67dask.open_transform(tmp_path)
    save_registration(tmp_path, made(), status="failed", message="The tissue is unrelated.")
    with pytest.raises(UsageError, match="The tissue is unrelated"):
        ki67dask.open_transform(tmp_path)


def test_what_is_carried_names_its_slide_and_is_refused_from_any_other(carry, tmp_path):
    transform = made((600, 400), (600, 400))
    transform = replace(transform, moving=replace(transform.moving, content_hash="ki67"))
    folder = save_registration(tmp_path / "r", transform, moving_name="ki67.svs")
    _, there = carry(folder, box(SECTION, "Tumor"))
    assert read_region(tmp_path / "out.geojson").tags == {("ki67.svs", frozenset(["ki67"]))}
    with pytest.raises(UsageError, match=r"another slide \(ki67.svs\)"):
        carry(folder, *there, out="twice.geojson")
