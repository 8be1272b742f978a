import threading
from contextlib import closing

import cv2
import numpy as np
import pytest
import simplejpeg
import tifffile

from ki67dask import open_slide
from ki67dask.viewer import deep_zoom
from ki67dask.viewer.deep_zoom import DeepZoom, Tile
from tests.slides import writers

SMOOTH = cv2.resize(np.random.default_rng(0).integers(90, 250, (19, 27, 3), np.uint8), (1101, 777))


def picture(image, zoom):
    """All tiles of one zoom, side by side."""
    rows, columns = image.slide.bounds.coarser(512 << zoom).shape
    tiles = [[image.jpeg(Tile(zoom, x, y)) for x in range(columns)] for y in range(rows)]
    return np.vstack([np.hstack(list(map(simplejpeg.decode_jpeg, row))) for row in tiles])


def difference(seen, rgb):
    expected = cv2.resize(rgb, seen.shape[1::-1], interpolation=cv2.INTER_AREA)
    return np.abs(seen.astype(int) - expected).mean()


@pytest.mark.parametrize(
    "kind",
    [
        *("tiled", "striped", "png", "svs, jpeg", "ome-tiff", "ome-tiff, channels apart"),
        *("dicom, jpeg", "ome-zarr 0.4", "mrxs", "svs, jpeg 2000 ycbcr", "12 bits in 16"),
    ],
)
def test_every_zoom_of_every_format_shows_the_scan_and_not_its_label(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(deep_zoom, "_DIRECT_PX", 600)  # so that this slide passes for a large one
    slide = open_slide(writers.ALL[kind](tmp_path, SMOOTH))
    with closing(DeepZoom(slide)) as image:
        image.wait()
        assert (image.progress, image.fault) == (1, "")
        for zoom in range(3):
            seen = picture(image, zoom)
            assert seen.shape[:2] == slide.bounds.coarser(2**zoom).shape
            assert difference(seen, slide.read() if kind == "mrxs" else SMOOTH) < 2.5
    for level in range(1, len(slide.header.levels)):
        with closing(slide.open_level(level)) as reader:
            assert difference(reader.read(slide.bounds.coarser(2**level).grown(-1)), SMOOTH) < 5


def test_the_overview_comes_from_the_files_own_lower_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(SMOOTH, tile=(256, 256), subifds=1)
        file.write(255 - writers.halved(SMOOTH), tile=(256, 256), subfiletype=1)
    with closing(DeepZoom(open_slide(tmp_path / "a.tif"))) as image:
        assert difference(picture(image, 0), SMOOTH) < 2.5
        assert difference(picture(image, 2), 255 - SMOOTH) < 2.5


def test_a_file_of_one_level_is_shown_before_its_overview_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(deep_zoom, "_DIRECT_PX", 600)
    allowed, make = threading.Event(), DeepZoom._make_all
    monkeypatch.setattr(DeepZoom, "_make_all", lambda self: allowed.wait() and make(self))
    thumbnail = np.full((4, 6, 3), (200, 100, 50), np.uint8)
    with closing(DeepZoom(open_slide(writers.ALL["tiled"](tmp_path, SMOOTH)), thumbnail)) as image:
        assert image.progress < 1
        assert difference(picture(image, 2), thumbnail) < 2.5
        assert difference(picture(image, 0), SMOOTH) < 2.5
        allowed.set()
        image.wait()
        assert difference(picture(image, 2), SMOOTH) < 2.5
