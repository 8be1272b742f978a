import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from ki67dask import Box
from ki67dask.slides.annotation_files import Annotations
from ki67dask.slides.region import Region, region_of
from ki67dask.viewer import layers
from ki67dask.viewer.deep_zoom import Tile
from ki67dask.viewer.nuclei import NOT_TUMOUR, Nuclei, read_nuclei
from tests.scenes import feature, ring

BOUNDS = Box(0, 0, 3000, 2000)


def nuclei_at(*rows, types=0):
    x, y, kind = np.array(rows, float).reshape(-1, 3).T
    return Nuclei.of(x, y, kind.astype(np.uint8), np.full(len(x), types, np.uint8), BOUNDS)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """On a grid, so that many lie exactly on a region's edge."""
    folder, rng = tmp_path_factory.mktemp("nuclei"), np.random.default_rng(0)
    table = pd.DataFrame(50.0 * rng.integers((61, 41), size=(4000, 2)), columns=["x", "y"])
    table["label"] = rng.choice(["positive", "negative"], len(table))
    table["reason"] = rng.choice(["", "region", "control", "pen"], len(table))
    table[table.reason == ""].drop(columns="reason").to_parquet(folder / "nuclei.parquet")
    table[table.reason != ""].to_parquet(folder / "nuclei_left_out.parquet")
    return table, read_nuclei(folder, BOUNDS)


corners = st.lists(st.tuples(st.integers(-2, 32), st.integers(-2, 22)), min_size=3, max_size=7)


@given(corners, st.sampled_from(["Tumor", "Ignore*"]))
def test_a_region_counts_as_a_test_of_every_nucleus_does(stored, points, name):
    table, nuclei = stored
    drawn = feature("Polygon", [(100 * np.array([*points, points[0]])).tolist()], name)
    region = region_of(
        Annotations([drawn, feature("Polygon", [ring(500, 500, 900, 900)], "Ignore*")], ""), None
    )
    inside = table[region.holds(table.x.to_numpy(), table.y.to_numpy())]
    wanted = inside[inside.reason.isin(["", "region", *["control"] * bool(region.classes)])]
    count, left_out = nuclei.count_in(region)
    assert (count.positive, count.total) == ((wanted.label == "positive").sum(), len(wanted))
    assert left_out == len(inside) - len(wanted)


def test_a_slide_without_nuclei_counts_none():
    region = region_of(Annotations([feature("Polygon", [ring(0, 0, 900, 900)])], ""), None)
    assert nuclei_at().count_in(region)[0].total == 0


@pytest.mark.parametrize("zoom", [-3, 0, 2])
def test_marks_are_on_their_nuclei_and_left_out_ones_are_apart(zoom):
    nuclei = nuclei_at((10.5, 20.5, 0), (50.5, 20.5, 1), (30.5, 50.5, 3))
    at = tuple((np.array([[20.5, 20.5, 50.5], [10.5, 50.5, 30.5]]) / 2.0**zoom).astype(int))
    counted, others = (
        layers.nuclei_tile(nuclei, Tile(zoom, 0, 0), BOUNDS, 0.5, layer)[at]
        for layer in ("nuclei", "left-out")
    )
    assert counted.tolist() == [[*layers.NEGATIVE, 255], [*layers.POSITIVE, 255], [0] * 4]
    assert (others[:, 3] > 0).tolist() == [False, False, True]


def test_other_cells_have_their_own_layer_and_no_region_counts_them():
    nuclei = nuclei_at(
        (10.5, 20.5, 0), (50.5, 20.5, NOT_TUMOUR), (30.5, 50.5, NOT_TUMOUR + 1), types=[0, 1, 2]
    )
    at = [20, 20, 50], [10, 50, 30]
    types, left_out = (
        layers.nuclei_tile(nuclei, Tile(0, 0, 0), BOUNDS, 0.25, layer)[at]
        for layer in ("types", "left-out")
    )
    assert types.tolist() == [[0] * 4, [*layers.IMMUNE, 255], [*layers.STROMAL, 255]]
    assert not left_out.any()
    count, _ = nuclei.count_in(Region(shapely.box(0, 0, 99, 99), "", ("Tumor",)))
    assert (count.positive, count.negative) == (0, 1)


def test_a_mark_on_a_tiles_edge_is_whole():
    nuclei = nuclei_at((512, 100, 1), (200, 100, 1))
    tiles = [layers.nuclei_tile(nuclei, Tile(0, x, 0), BOUNDS, 0.25, "nuclei") for x in (0, 1)]
    opacity = np.hstack(tiles)[..., 3].astype(int)
    assert opacity[:, 490:530].sum() == pytest.approx(opacity[:, 180:220].sum(), rel=0.05)


def test_a_heat_map_shows_each_squares_index_of_counted_nuclei():
    square = [(500, 100, kind) for kind in [1] * 10 + [0] * 30 + [3] * 50]
    heat = layers.HeatMap.of_nuclei(nuclei_at(*square, (100, 900, 1)), BOUNDS, (400, 400))
    assert (heat.percent[0, 1], heat.top) == (25, 25)
    rgba = heat.tile(Tile(3, 0, 0), BOUNDS)
    assert rgba[25, 75].tolist() == [253, 231, 37, 255]  # the top of viridis
    assert rgba[25, 25, 3] == 0 < rgba[125, 25, 3] < 128
