import shutil
import subprocess
import sys
import time
from xml.etree import ElementTree

import dask
import ngff_zarr
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from ome_zarr_models import v04, v05

import ki67dask
from ki67dask import SlideError, UsageError, open_pyramid, open_slide
from ki67dask.slides.conversion import Conversion
from ki67dask.slides.ome_zarr import halve
from tests.slides import writers


def contents(store):
    return {f.relative_to(store): f.read_bytes() for f in store.rglob("*") if f.is_file()}


@pytest.fixture(scope="module")
def large(scene, tmp_path_factory):
    """Several tasks' worth, of odd size."""
    rgb = np.tile(scene.rgb, (6, 8, 1))[:4301, :8301]
    return writers.tiff(tmp_path_factory.mktemp("large") / "a.tif", rgb, tile=(240, 240)), rgb


@pytest.fixture
def small(scene, tmp_path):
    return writers.tiff(tmp_path / "a.tif", scene.rgb, (0.25, 0.3), tile=(256, 256))


@pytest.mark.parametrize(("zarr_format", "model"), [(2, v04.Image), (3, v05.Image)])
def test_other_tools_read_a_store_back_whole(zarr_format, model, small, scene, client, tmp_path):
    out = tmp_path / "a.ome.zarr"
    ki67dask.convert(small, out, zarr_format=zarr_format, client=client)
    group = zarr.open_group(out, mode="r")
    model.from_zarr(group)
    assert (group["0"].shards is not None) == (zarr_format == 3)
    levels = ngff_zarr.from_ngff_zarr(str(out)).images
    np.testing.assert_array_equal(np.asarray(levels[0].data), scene.rgb.transpose(2, 0, 1))
    assert [level.data.shape for level in levels] == [(3, 777, 1101), (3, 389, 551), (3, 195, 276)]
    assert [levels[2].scale[axis] for axis in "xy"] == pytest.approx([1.0, 1.2])
    assert [levels[2].translation[axis] for axis in "xy"] == pytest.approx([0.375, 0.45])
    np.testing.assert_array_equal(np.asarray(levels[1].data)[:, -1, -1], scene.rgb[-1, -1])


def test_the_form_for_qupath_names_its_channels(small, client, tmp_path):
    ki67dask.convert(small, tmp_path / "z", zarr_format=2, client=client)
    pixels = ElementTree.parse(tmp_path / "z" / "OME" / "METADATA.ome.xml").find(".//{*}Pixels")
    assert [channel.get("Name") for channel in pixels.findall("{*}Channel")] == [
        "Red",
        "Green",
        "Blue",
    ]
    assert (pixels.get("SizeX"), float(pixels.get("PhysicalSizeX"))) == ("1101", 0.25)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([np.uint8, np.uint16]))
def test_halving_averages_whatever_pixels_there_are(height, width, dtype):
    samples = np.random.default_rng(0).integers(
        np.iinfo(dtype).max, size=(1, height, width), dtype=dtype
    )
    means = [
        [samples[0, y : y + 2, x : x + 2].mean() for x in range(0, width, 2)]
        for y in range(0, height, 2)
    ]
    np.testing.assert_allclose(halve(samples)[0], means, atol=0.5)


def test_levels_are_lazy_and_have_physical_coordinates(small, client, tmp_path):
    ki67dask.convert(small, tmp_path / "z", client=client)

    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        level = open_pyramid(tmp_path / "z").levels[1]
        assert level.dims == ("c", "y", "x")
        assert level.x.values[:2] == pytest.approx([0.25, 0.75])
        assert level.y.values[:2] == pytest.approx([0.3, 0.9])


@pytest.mark.parametrize("kind", ["svs, jpeg", "12 bits in 16", "non-square pixels"])
def test_a_converted_store_scores_as_its_source(kind, scene, score, client, tmp_path):
    source = writers.ALL[kind](tmp_path, scene.rgb)
    ki67dask.convert(source, tmp_path / "a.ome.zarr", client=client)
    assert score(source, out="one").equals(score(tmp_path / "a.ome.zarr", out="two"))
    one, two = (pd.read_parquet(tmp_path / out / "a" / "nuclei.parquet") for out in ("one", "two"))
    pd.testing.assert_frame_equal(one, two)


def test_a_false_pixel_size_is_not_passed_on_and_a_given_one_is(scene, client, tmp_path):
    source = writers.tiff(tmp_path / "a.tif", scene.rgb, (1000, 1000))
    assert open_slide(ki67dask.convert(source, tmp_path / "y", client=client).path).mpp is None
    assert open_slide(ki67dask.convert(source, tmp_path / "z", mpp=1, client=client).path).mpp == (
        1,
        1,
    )


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_threads_and_processes_write_the_same_bytes_as_one(zarr_format, large, client, tmp_path):
    path, rgb = large
    Conversion(open_slide(path), tmp_path / "one", zarr_format).run()
    ki67dask.convert(path, tmp_path / "processes", zarr_format=zarr_format, client=client)
    options = {"n_workers": 1, "threads_per_worker": 6, "set_as_default": False}
    with Client(
        processes=False,
        dashboard_address="127.0.0.1:0",
        host="127.0.0.1",
        protocol="tcp://",
        **options,
    ) as threads:
        ki67dask.convert(path, tmp_path / "threads", zarr_format=zarr_format, client=threads)
    assert (
        contents(tmp_path / "one")
        == contents(tmp_path / "processes")
        == contents(tmp_path / "threads")
    )
    assert np.array_equal(open_slide(tmp_path / "one").read(), rgb)
    expected, levels = rgb.transpose(2, 0, 1), zarr.open_group(tmp_path / "one", mode="r")
    for level in "123":
        assert np.array_equal(levels[level][:], expected := halve(expected))


@pytest.mark.parametrize("layout", [{"rowsperstrip": 50}, {"rowsperstrip": 4301}])
def test_a_large_striped_tiff_converts_whole(layout, large, client, tmp_path):
    source = writers.tiff(tmp_path / "a.tif", large[1], **layout)
    ki67dask.convert(source, tmp_path / "z", client=client)
    assert np.array_equal(open_slide(tmp_path / "z").read(), large[1])


def test_a_conversion_killed_halfway_is_refused_and_then_resumed(large, client, tmp_path):
    path, out = large[0], tmp_path / "killed"
    command = [sys.executable, "-m", "ki67dask", "convert", path, out, "--workers", "1"]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not list(out.glob(".converting/0-*.done")):
            assert process.poll() is None
            time.sleep(0.005)
        for victim in [*process.children(recursive=True), process]:
            victim.kill()
    with pytest.raises(SlideError, match="half-written"):
        open_slide(out)
    first = out / "0" / "c" / "0" / "0" / "0"
    written = first.stat().st_mtime_ns
    ki67dask.convert(path, out, client=client)
    ki67dask.convert(path, tmp_path / "clean", client=client)
    assert contents(out) == contents(tmp_path / "clean")
    assert first.stat().st_mtime_ns == written


def test_nothing_that_is_not_this_conversion_is_overwritten(small, scene, client, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "notes.txt").write_text("mine")
    writers.other_zarr(tmp_path / "theirs.zarr", scene.rgb, "0.5")
    ki67dask.convert(writers.png(tmp_path / "b.png", scene.rgb), tmp_path / "b.zarr", client=client)
    before = contents(tmp_path)
    for name in ("folder", "theirs.zarr", "b.zarr", "b.png", "a.tif"):
        with pytest.raises(UsageError, match="exists"):
            ki67dask.convert(small, tmp_path / name, client=client)
    ki67dask.convert(tmp_path / "b.png", tmp_path / "b.zarr", client=client)
    assert contents(tmp_path) == before


def test_room_is_checked_before_anything_is_written(small, client, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(UsageError, match=r"needs about 0\.003\d* GB, but 0\.001 GB is free"):
        ki67dask.convert(small, tmp_path / "z", client=client)
    assert not (tmp_path / "z").exists()


def test_a_store_that_lost_a_chunk_is_not_read_as_glass(small, client, tmp_path):
    ki67dask.convert(small, tmp_path / "z", zarr_format=2, client=client)
    (tmp_path / "z" / "0" / "0" / "1" / "0").unlink()
    with pytest.raises(SlideError, match="x 0–512, y 512–777 is missing"):
        open_slide(tmp_path / "z")
