from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from ome_zarr_models import v04, v05
from scipy.ndimage import map_coordinates

import ki67dask
from ki67dask import Box, SlideError, UsageError, open_pyramid, open_slide
from ki67dask.registration import warp_graph
from ki67dask.registration.placement import DirectedTransform
from ki67dask.registration.warp_graph import Warping
from ki67dask.registration.warping import WarpSource, warp_box
from ki67dask.slides import ome_zarr
from ki67dask.slides.readers.tiff import TiffReader
from tests.registration.made import made, save_registration
from tests.scenes import BLUE, BROWN, discs, save
from tests.slides import writers


def noise(height, width, channels=3, dtype=np.uint8):
    return np.random.default_rng(0).integers(
        np.iinfo(dtype).max, size=(height, width, channels), dtype=dtype
    )


def image_of(pixels, **options):
    blank = np.full(pixels.shape[2], np.iinfo(pixels.dtype).max, pixels.dtype)
    return WarpSource(
        lambda box: pixels[box.slices], Box.of_shape(pixels.shape), (1, 1), blank, **options
    )


def centres(height, width):
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5


def written(slide, transform, out, to="fixed"):
    Warping(slide, DirectedTransform(transform, to), out).run()
    return open_slide(out).read()


@pytest.mark.parametrize("labels", [False, True])
def test_a_quarter_turn_and_a_mirroring_move_pixels_without_changing_them(labels):
    pixels = noise(61, 90, 5, np.uint16)
    transform = made((90, 61), (61, 90), degrees=-90, mirrored=True, step=32.0)
    directed = DirectedTransform(transform, "moving")
    planes = warp_box(image_of(pixels, labels=labels), directed, Box(0, 0, 61, 90))
    np.testing.assert_array_equal(planes, pixels.transpose(2, 1, 0))


@pytest.mark.parametrize(
    ("to", "scale"), [("fixed", 0.4), ("fixed", 9), ("moving", 0.4), ("moving", 2)]
)
def test_each_pixel_comes_from_where_the_transform_says(to, scale, tmp_path):
    sizes = {"fixed": (90, 60), "moving": (round(120 * scale),) * 2}
    turn = {"degrees": 25, "scale": scale, "bend": 4, "step": 16.0, "section": (16, 16, 80, 48)}
    transform = made(*sizes.values(), **turn)
    ramp = centres(*sizes["moving" if to == "fixed" else "fixed"][::-1])
    # A pixel's value is its place.
    pixels = np.uint16(50 * ramp[..., [0, 1, 1]])
    slide = open_slide(writers.tiff(tmp_path / "ramp.tif", pixels))
    warped = written(slide, transform, tmp_path / "z", to)
    places = centres(*warped.shape[:2])
    fixed = places if to == "fixed" else transform.to_fixed(places)
    source = transform.to_moving(places) if to == "fixed" else fixed
    depth = np.minimum(fixed - (16, 16), (80, 48) - fixed).min(axis=-1)
    error = np.abs(warped[..., :2] / 50 - source)[depth > 5]
    assert error.max() < 0.05 * max(1, scale if to == "fixed" else 1 / scale)
    assert (warped[depth < -3] == 65535).all()


@settings(max_examples=12)
@given(
    st.floats(0, 360),
    st.floats(0.3, 3),
    st.sampled_from(["fixed", "moving"]),
    st.booleans(),
    st.integers(30, 90),
)
def test_the_result_does_not_depend_on_how_it_is_cut(degrees, scale, to, labels, side):
    transform = made((130, 110), (130, 110), bend=9, degrees=degrees, scale=scale, step=37.0)
    image, box = image_of(noise(110, 130), labels=labels), Box(0, 0, 130, 110)
    whole = warp_box(image, DirectedTransform(transform, to), box)
    for tile in box.tiles(side):
        np.testing.assert_array_equal(
            warp_box(image, DirectedTransform(transform, to), tile), whole[:, *tile.slices]
        )


@pytest.mark.parametrize("scale", [1.9, 3, 7.3])
def test_fine_stripes_shrink_to_an_even_grey(scale, tmp_path):
    stripes = np.zeros((600, 600, 3), np.uint8)
    stripes[:, ::2] = 200
    transform = made((50, 50), (600, 600), degrees=10, scale=scale)
    warped = written(open_slide(save(tmp_path / "a.png", stripes)), transform, tmp_path / "z")
    assert np.abs(warped - 100.0).max() <= 10


def test_what_is_read_at_once_is_bounded_however_much_is_shrunk():
    read = []
    pixels = np.broadcast_to(np.uint8(1), (40_000, 40_000, 1))
    image = replace(
        image_of(pixels, labels=True), read=lambda box: read.append(box) or pixels[box.slices]
    )
    transform = made((400, 400), (40_000, 40_000), degrees=45, scale=50)
    assert (warp_box(image, DirectedTransform(transform, "fixed"), Box(0, 0, 400, 400)) == 1).all()
    assert max(max(box.shape) for box in read) < 3000


def test_a_striped_slide_is_decoded_once_and_resumed_to_the_whole_array_warp(tmp_path, monkeypatch):
    pixels = noise(2200, 1100)
    slide = open_slide(writers.tiff(tmp_path / "a.tif", pixels, rowsperstrip=100))
    transform = made((2300, 300), slide, degrees=80, bend=9, step=32.0)
    decode, decoded = TiffReader._decode, []
    monkeypatch.setattr(TiffReader, "_decode", lambda *at: decoded.append(at[1:]) or decode(*at))
    with monkeypatch.context() as patch:
        patch.setattr(warp_graph, "warp_box", None)
        with pytest.raises(TypeError):
            written(slide, transform, tmp_path / "z")
    with pytest.raises(SlideError, match="half-written"):
        open_slide(tmp_path / "z")
    warped = written(slide, transform, tmp_path / "z")
    assert decoded == [(0, row) for row in range(22)]
    whole = warp_box(image_of(pixels), DirectedTransform(transform, "fixed"), Box(0, 0, 2300, 300))
    np.testing.assert_array_equal(warped.transpose(2, 0, 1), whole)
    np.testing.assert_array_equal(open_pyramid(tmp_path / "z").levels[1], ome_zarr.halve(whole))
    assert not (tmp_path / "z" / ".converting").exists()


@pytest.fixture
def pair(tmp_path):
    """A registration, and its moving slide, at 0.25 µm/px."""
    places = [(x, y) for x in range(20, 380, 24) for y in range(20, 280, 24)]
    rgb = discs((300, 400), places, [BROWN if x < y else BLUE for x, y in places])
    moving = writers.tiff(tmp_path / "ki67.tif", rgb.repeat(2, 0).repeat(2, 1), (0.25, 0.25))
    fixed = writers.tiff(tmp_path / "he.tif", noise(600, 800), (0.4, 0.4))
    transform = made(
        open_slide(fixed), open_slide(moving), degrees=70, scale=1.6, bend=6, step=32.0
    )
    return save_registration(tmp_path / "pair", transform), moving


def test_a_class_map_keeps_its_classes_and_its_place(pair, score, client, tmp_path):
    score(pair[1], method="pixels")
    classes = open_pyramid(tmp_path / "out" / "ki67" / "stain_classes.ome.zarr")
    assert classes.scale == (2, 2)
    warped = ki67dask.warp(pair[0], classes.path, tmp_path / "z", client=client)
    assert (warped.bounds, warped.mpp, warped.scale) == (Box(0, 0, 800, 600), (0.4, 0.4), (1, 1))
    x, y = np.moveaxis(ki67dask.open_transform(pair[0]).to_moving(centres(600, 800)), -1, 0)
    expected = map_coordinates(classes.read(classes.bounds)[..., 0], [y // 2, x // 2], order=0)
    found = warped.read(warped.bounds)[..., 0]
    assert {2, 3} <= set(np.unique(found))
    assert (found == expected).mean() > 0.999
    v05.ImageLabel.from_zarr(zarr.open_group(warped.path, mode="r"))
    with pytest.raises(UsageError, match="has no record of its slide"):
        ki67dask.warp(pair[0], warped.path, tmp_path / "again", client=client)


def test_a_converted_copy_stands_in_for_its_slide(pair, client, tmp_path):
    copy = ki67dask.convert(pair[1], tmp_path / "copy", client=client)
    ki67dask.warp(pair[0], pair[1], tmp_path / "a", client=client)
    ki67dask.warp(pair[0], copy.path, tmp_path / "b", zarr_format=2, client=client)
    v04.Image.from_zarr(zarr.open_group(tmp_path / "b", mode="r"))
    one, two = (open_slide(tmp_path / name) for name in "ab")
    np.testing.assert_array_equal(one.read(), two.read())
    assert one.mpp == two.mpp == (0.4, 0.4)


def test_a_wrong_image_is_refused_and_no_store_is_destroyed(pair, client, tmp_path):
    folder, moving = pair
    same_size = writers.tiff(tmp_path / "other.tif", noise(600, 800)[::-1], (0.25, 0.25))
    with pytest.raises(UsageError, match="not from either slide"):
        ki67dask.warp(folder, same_size, tmp_path / "z", to="fixed", client=client)
    with pytest.raises(UsageError, match="on the moving slide already"):
        ki67dask.warp(folder, moving, tmp_path / "z", to="moving", client=client)
    assert not (tmp_path / "z").exists()
    for _ in range(2):
        before = open_slide(ki67dask.warp(folder, moving, tmp_path / "z", client=client).path)
    transform = ki67dask.open_transform(folder)
    transform.fragments[0].shifts[0, 0] += 1
    for out in (tmp_path / "z", moving, folder):
        with pytest.raises(UsageError, match="exists"):
            ki67dask.warp(save_registration(folder, transform), moving, out, client=client)
    assert open_slide(tmp_path / "z") == before
