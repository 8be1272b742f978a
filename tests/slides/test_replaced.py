import os
import shutil

import numpy as np
import pytest

import ki67dask
from ki67dask import Box, SlideError, open_slide
from ki67dask.slides.readers.tiff import TiffReader
from tests.slides import writers

REPLACED = "changed, replaced or removed while it was being read"


@pytest.fixture
def pair(scene):
    return scene.rgb[:300, :400], scene.rgb[300:600, :400]


@pytest.mark.parametrize("kind", ["tiled", "png", "dicom, jpeg", "ome-zarr 0.5"])
def test_a_slide_that_was_replaced_since_it_was_opened_is_not_read(kind, pair, tmp_path):
    slide = open_slide(writers.ALL[kind](tmp_path, pair[0]))
    shutil.rmtree(tmp_path)
    with pytest.raises(SlideError, match=REPLACED):
        slide.read()
    tmp_path.mkdir()
    writers.ALL[kind](tmp_path, pair[1])
    for read in (slide.read, slide.to_xarray().compute, lambda: slide.open_level(0)):
        with pytest.raises(SlideError, match=REPLACED):
            read()
    assert open_slide(slide).read(Box(0, 0, 8, 8)).any()


def test_a_replacement_of_the_same_size_and_time_is_seen(pair, tmp_path):
    path = writers.tiff(tmp_path / "a.tif", pair[0])
    slide, stat = open_slide(path), path.stat()
    os.utime(writers.tiff(path, pair[1]), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(SlideError, match=REPLACED):
        slide.read()


def test_a_slide_replaced_during_a_run_fails_and_the_next_run_is_right(
    pair, threads, tmp_path, monkeypatch
):
    path, read, coming = writers.tiff(tmp_path / "a.tif", pair[0]), TiffReader.read, [pair[1]]

    def replacing(reader, box):
        if coming:
            writers.tiff(path, coming.pop())
        return read(reader, box)

    monkeypatch.setattr(TiffReader, "read", replacing)
    row = ki67dask.score(path, tmp_path / "out", client=threads).iloc[0]
    assert row.status == "failed"
    assert REPLACED in row.message
    coming.append(pair[0])
    with pytest.raises(SlideError, match=REPLACED):
        ki67dask.convert(path, tmp_path / "a.zarr", client=threads)
    ki67dask.convert(path, tmp_path / "a.zarr", client=threads)
    np.testing.assert_array_equal(open_slide(tmp_path / "a.zarr").read(), pair[0])
