import cv2
import numpy as np
import pandas as pd
import pytest

import ki67dask
from ki67dask.optics import DAB
from ki67dask.slides.unscanned import unscanned
from tests.slides import writers

ABSENT = [(1, 1), (2, 1), (2, 2)]  # tiles of 256 px


def filled(pixels, value):
    pixels = pixels.copy()
    for column, row in ABSENT:
        pixels[256 * row : 256 * (row + 1), 256 * column : 256 * (column + 1)] = value
    return pixels


def sparse_tiff(to, rgb):
    tiles = (None if at in ABSENT else tile for at, tile in writers.tiles_of(rgb, 256).items())
    return writers.tiff(to / "a.tif", tiles, shape=rgb.shape, dtype="uint8", tile=(256, 256))


NOT_STORED = {
    "absent tiff tiles": sparse_tiff,
    "absent dicom frames": lambda to, rgb: writers.dicom(to / "a", rgb, absent=ABSENT),
    "absent mrxs tiles": lambda to, rgb: writers.mrxs(to / "a.mrxs", rgb, absent=ABSENT),
    "transparent png": lambda to, rgb: writers.png(
        to / "a.png", filled(writers.with_alpha(rgb), 0)
    ),
    "transparent tiff": lambda to, rgb: writers.tiff(
        to / "a.tif", filled(writers.with_alpha(rgb), 0), extrasamples=[1]
    ),
}
BLACK = {
    "black": lambda to, rgb: writers.png(to / "a.png", filled(rgb, 0)),
    "black jpeg": lambda to, rgb: writers.jpeg(to / "a.jpg", filled(rgb, 0)[3:, 5:]),
}


@pytest.mark.parametrize("kind", NOT_STORED | BLACK)
def test_an_unscanned_area_is_background_at_every_level(kind, scene, score, tmp_path):
    white = score(writers.png(tmp_path / "white.png", filled(scene.rgb, 255)))
    row = score((NOT_STORED | BLACK)[kind](tmp_path, scene.rgb), keep_pyramids=True)
    assert row.ki67_percent == pytest.approx(white.ki67_percent, abs=1)
    assert row.pixel_percent == pytest.approx(white.pixel_percent, abs=1)
    nuclei = pd.read_parquet(tmp_path / "out" / "a" / "nuclei.parquet")
    assert not (nuclei.x.between(260, 760) & nuclei.y.between(260, 500)).any()
    for level in ki67dask.open_pyramid(tmp_path / "out" / "a" / "pyramid.ome.zarr").levels:
        assert (level.sel(x=slice(132, 378), y=slice(132, 250)).values == 255).all()


@pytest.mark.parametrize("kind", NOT_STORED)
def test_convert_writes_white_where_nothing_was_stored(kind, scene, client, tmp_path):
    store = ki67dask.convert(NOT_STORED[kind](tmp_path, scene.rgb), tmp_path / "z", client=client)
    for level in store.levels:
        assert (level.sel(x=slice(128, 384), y=slice(128, 256)).values == 255).all()


def test_a_slide_that_is_mostly_black_border_is_scored(scene, score, tmp_path):
    alone = score(writers.png(tmp_path / "alone.png", scene.rgb))
    framed = score(
        writers.png(tmp_path / "a.png", np.pad(scene.rgb, ((530, 700), (530, 900), (0, 0))))
    )
    assert framed.ki67_percent == pytest.approx(alone.ki67_percent, abs=1)
    assert framed.pixel_percent == pytest.approx(alone.pixel_percent, abs=1)


def test_positive_nuclei_that_run_together_in_black_are_kept():
    dab = np.zeros((300, 300), np.float32)
    for x in range(0, 140, 14):  # from the corner, where a little black may be a large area's
        cv2.circle(dab, (x, 2), 10, 9, cv2.FILLED)
    rgb = (240 * 10 ** (-cv2.GaussianBlur(dab, (0, 0), 1.5)[..., None] * DAB)).astype(np.uint8)
    assert not rgb[2, :120].any()
    rgb[200:] = 0
    found = unscanned(rgb)
    assert found[200:].all()
    assert not found[:150].any()
