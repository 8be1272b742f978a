import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon, make_valid

from ki67dask import Box, UsageError
from ki67dask.slides.annotation_files import MAX_VERTICES
from ki67dask.slides.region import Region, read_region
from tests.scenes import feature, ring, save_geojson

SQUARE = feature("Polygon", [ring(0, 0, 100, 100)], "Tumor")


@pytest.mark.parametrize(
    "document",
    [{"type": "FeatureCollection", "features": [SQUARE]}, [SQUARE], SQUARE, SQUARE["geometry"]],
)
def test_each_layout_of_geojson_is_read(document, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(document), encoding="utf-8-sig")
    assert read_region(tmp_path / "a.json").area.area == 10_000


@pytest.mark.parametrize(
    ("features", "area"),
    [
        ([feature("Polygon", [ring(0, 0, 100, 100), ring(10, 10, 20, 20)])], 9_900),
        ([feature("MultiPolygon", [[ring(0, 0, 10, 10)], [ring(50, 50, 70, 70)]])], 500),
        ([SQUARE, feature("Polygon", [ring(50, 0, 150, 100)], "Tumor")], 15_000),
        ([feature("Polygon", [ring(50, 0, 150, 100)], "Ignore*"), SQUARE], 5_000),
        ([feature("Polygon", [ring(0, 0, 10, 10)], "Region*")], 100),
        ([feature("Polygon", [[[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]])], 50),
        ([SQUARE, feature("Polygon", [ring(200, 0, 210, 10)], "Positive", "detection")], 10_000),
    ],
    ids=["hole", "multipolygon", "overlap", "ignored", "region class", "bow tie", "detection"],
)
def test_a_region_has_the_area_that_was_drawn(features, area, tmp_path):
    assert read_region(save_geojson(tmp_path / "a.json", *features)).area.area == area


def test_ignored_areas_alone_leave_the_rest_of_the_slide(tmp_path):
    path = save_geojson(tmp_path / "a.json", feature("Polygon", [ring(0, 0, 10, 10)], "Ignore*"))
    assert read_region(path).pixels(Box(0, 0, 100, 100)).sum() == 9_900


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid GeoJSON"),
        ("[1, 2]", "not valid GeoJSON"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1, "a"], [1, 1]]]}', "not valid GeoJSON"),
        ('{"type": "FeatureCollection", "features": []}', "no annotation"),
        (json.dumps(feature("Point", [1, 2])), "no annotation"),
        ("[" + "[0,0]," * MAX_VERTICES, "past the limit"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_region_is_refused(text, message, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_region(tmp_path / "a.json")


@given(st.lists(st.tuples(st.floats(-20, 170), st.floats(-20, 170)), min_size=3, max_size=7))
def test_a_pixel_is_in_a_region_if_its_centre_is(corners):
    outline = make_valid(Polygon(np.round(corners, 2)), method="structure", keep_collapsed=False)
    region, box = Region(outline, "", ()), Box(3, 5, 150, 141)
    y, x = np.mgrid[box.slices] + 0.5
    np.testing.assert_array_equal(region.pixels(box), region.holds(x, y))
