import json
from dataclasses import astuple, replace

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

import ki67dask
from ki67dask import Box
from ki67dask.registration.placement import DirectedTransform
from ki67dask.registration.transform import read_transform, write_transform
from ki67dask.registration.warping import warp_box
from tests.registration.made import made, save_registration
from tests.registration.real_pairs import error, landmarks, pairs_of, punch_cores, scatter
from tests.registration.test_register import miss_px, register
from tests.registration.test_warp import image_of, noise
from tests.rendering.pair import render_pair
from tests.scenes import feature, ring, save_geojson

SIDE, RADIUS = 520, 62  # in pixels of 4 µm
CORES = np.array([(x, y) for y in (195, 325) for x in (130, 260, 390)], float)


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    folder = tmp_path_factory.mktemp("block")
    paths = folder / "he.tif", folder / "ki.tif"
    truth = render_pair(*paths, (SIDE, SIDE), seed=3, angle=0, mpp=4)
    for path in paths:
        cv2.imwrite(str(path.with_suffix(".png")), ki67dask.open_slide(path).read()[..., ::-1])
    return *(path.with_suffix(".png") for path in paths), truth


@pytest.fixture
def two():
    """The left fragment stays where it is, and the right one is turned by 180° and moved down."""
    left = made((600, 400), (600, 600), section=(40, 40, 240, 360))
    [right] = made(section=(360, 40, 560, 360)).fragments
    fragments = (
        replace(left.fragments[0], affine=np.eye(2, 3)),
        replace(right, affine=np.array([[-1.0, 0, 920], [0, -1, 600]])),
    )
    return replace(left, fragments=fragments)


def test_every_fragment_is_saved(two, tmp_path):
    write_transform(two, tmp_path / "transform")
    np.testing.assert_equal(astuple(read_transform(tmp_path / "transform")), astuple(two))


def test_points_and_outlines_go_with_their_own_fragment(two, tmp_path):
    pair = save_registration(tmp_path / "pair", two)
    (tmp_path / "p.csv").write_text("x,y\n100,100\n400,500\n")
    ki67dask.carry(pair, tmp_path / "p.csv", tmp_path / "q.csv", to="fixed")
    assert pd.read_csv(tmp_path / "q.csv")[["x", "y"]].values.tolist() == [[100, 100], [520, 100]]

    drawn = save_geojson(tmp_path / "in.geojson", feature("Polygon", [ring(100, 100, 500, 200)]))
    ki67dask.carry(pair, drawn, tmp_path / "out.geojson", to="moving")
    [carried] = json.loads((tmp_path / "out.geojson").read_text())["features"]
    bounds = sorted(part.bounds for part in shapely.geometry.shape(carried["geometry"]).geoms)
    np.testing.assert_allclose(bounds, [(100, 100, 240, 200), (420, 400, 560, 500)], atol=2)


def test_an_image_is_warped_by_every_fragment(two):
    pixels = noise(600, 600)
    planes = warp_box(image_of(pixels), DirectedTransform(two, "fixed"), Box(0, 0, 600, 400))
    warped = planes.transpose(1, 2, 0)
    np.testing.assert_array_equal(warped[50:350, 50:230], pixels[50:350, 50:230])
    np.testing.assert_array_equal(warped[50:350, 370:550], pixels[250:550, 370:550][::-1, ::-1])
    assert (warped[:, 250:350] == 255).all()


def test_a_section_in_four_turned_parts_is_put_together(block, tmp_path):
    he, ki67, truth = block
    moved = scatter(ki67, tmp_path / "cut.png", 4, np.random.default_rng(0), fill=243)
    found = register(he, tmp_path / "cut.png", tmp_path)
    places = np.random.default_rng(0).uniform(0, SIDE, (1000, 2))
    places = places[truth.on_tissue(places)]
    misses = np.linalg.norm(found.transform.to_fixed(moved(truth(places))) - places, axis=1)
    assert np.quantile(misses, 0.9) < 5
    assert found.record["registered_share"] > 0.85


def array(image, centres, out, seed, **options):
    rgb, rng = ki67dask.open_slide(image).read(), np.random.default_rng(seed)
    return punch_cores(rgb, centres, out, RADIUS, rng, columns=3, **options)


def test_each_core_of_an_array_is_placed_and_a_lost_one_is_not(block, tmp_path):
    he, ki67, truth = block
    own = array(he, CORES, tmp_path / "he.png", 0)
    other = array(ki67, truth(CORES), tmp_path / "ki.png", 1, lost=[2], turned=[4])
    found = register(tmp_path / "he.png", tmp_path / "ki.png", tmp_path)
    for n, centre in enumerate(CORES):
        places = centre + np.random.default_rng(0).uniform(-35, 35, (1, 30, 2))
        here, there = cv2.transform(places, own[n]), cv2.transform(truth(places), other[n])
        if n == 2:
            assert not found.transform.covers(here).any()
        else:
            assert miss_px(found, here[0], there[0]) < 3
    assert "is not registered" in found.message


def test_arrays_of_one_layout_and_other_tissue_fail(block, tmp_path):
    render_pair(tmp_path / "other.tif", tmp_path / "ki.tif", (SIDE, SIDE), seed=4, angle=0, mpp=4)
    array(block[0], CORES, tmp_path / "he.png", 0, lost=[0])
    array(tmp_path / "ki.tif", CORES, tmp_path / "ki.png", 0, lost=[0])
    assert register(tmp_path / "he.png", tmp_path / "ki.png", tmp_path).status == "failed"


def test_a_distant_real_section_in_parts_is_as_well_placed_as_whole(data, tmp_path):
    fixed, moving = pairs_of(data, "lung-lesion-3")[1]
    moved = scatter(moving, tmp_path / "cut.png", 4, np.random.default_rng([3, 1, 4]))
    found = register(fixed, tmp_path / "cut.png", tmp_path)
    assert error(found.transform, landmarks(fixed), moved(landmarks(moving))) < 0.009
