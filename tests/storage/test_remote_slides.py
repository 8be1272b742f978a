import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

import ki67dask
from ki67dask import Box, SlideError, UsageError, open_slide
from ki67dask.errors import StorageError
from ki67dask.slides import conversion
from ki67dask.slides.discovery import find_slides
from ki67dask.slides.drawn_on import tag_for
from ki67dask.slides.region import read_region
from ki67dask.storage.listing import files_below
from tests.scenes import feature, ring, save, save_geojson
from tests.slides import writers

ONLY_OPENSLIDE = ["mrxs", "svs, jpeg 2000 ycbcr"]
A_KIND_A_READER = ["svs, jpeg", "jpeg", "dicom, jpeg", "ome-zarr 0.5"]


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).integers(256, size=(2048, 2048, 3), dtype=np.uint8)


@pytest.mark.parametrize("kind", [kind for kind in writers.ALL if kind not in ONLY_OPENSLIDE])
def test_a_slide_in_a_bucket_reads_as_it_does_from_disk(kind, scene, upload, tmp_path):
    path = writers.ALL[kind](tmp_path, scene.rgb)
    local, remote = open_slide(path), open_slide(str(upload(path)))
    assert remote.describe() == local.describe()
    np.testing.assert_array_equal(remote.read(), local.read())


@pytest.mark.parametrize("kind", ONLY_OPENSLIDE)
def test_a_format_that_needs_a_disk_is_refused_with_the_remedy(kind, scene, upload, tmp_path):
    with pytest.raises(SlideError, match="ki67dask convert"):
        open_slide(upload(writers.ALL[kind](tmp_path, scene.rgb)))


def test_a_vendors_tiff_is_not_read_as_a_plain_one(scene, upload, tmp_path):
    """Its tiles overlap, so nuclei would be counted twice."""
    tifffile.imwrite(tmp_path / "a.tif", scene.rgb, tile=(256, 256), software="MedScan v3.4")
    with pytest.raises(SlideError, match="Trestle"):
        open_slide(upload(tmp_path / "a.tif"))


@pytest.mark.parametrize("kind", ["tiled", "dicom, raw and sparse", "ome-zarr 0.5"])
def test_a_task_fetches_little_more_than_its_own_tiles(kind, noise, upload, reads, tmp_path):
    slide = open_slide(upload(writers.ALL[kind](tmp_path, noise)))
    box = Box(1024, 1024, 1200, 1200)
    np.testing.assert_array_equal(slide.read(box), noise[box.slices])
    assert 0 < sum(reads) < noise.nbytes / 3


def test_threads_of_one_worker_read_one_slide_at_once(scene, upload, tmp_path):
    for kind in ("tiled", "dicom, raw and sparse"):
        slide = open_slide(upload(writers.ALL[kind](tmp_path, scene.rgb)))
        boxes = list(slide.bounds.tiles(400))
        with ThreadPoolExecutor(6) as threads:
            for box, pixels in zip(boxes, threads.map(slide.read, boxes), strict=True):
                np.testing.assert_array_equal(pixels, scene.rgb[box.slices])


@pytest.mark.parametrize("kind", A_KIND_A_READER)
def test_a_failed_request_is_never_read_as_glass_or_as_damage(kind, scene, upload, reads, tmp_path):
    slide = open_slide(upload(writers.ALL[kind](tmp_path, scene.rgb[:300, :600])))

    def read():
        with ThreadPoolExecutor(1) as new:  # A thread keeps the picture that it read last.
            new.submit(slide.read).result()

    reads.clear()
    read()
    for failing in range(len(reads)):
        reads.clear()
        reads.limit = failing
        with pytest.raises(StorageError, match="does not answer"):
            read()
        time.sleep(0.1)  # Its other requests are still under way, and would take the next failure.


def test_the_fingerprint_follows_the_content(scene, upload, client, tmp_path):
    url = str(upload(writers.tiff(tmp_path / "a.tif", scene.rgb)))
    first = open_slide(url).fingerprint
    assert client.submit(open_slide, url).result().fingerprint == first
    upload(writers.tiff(tmp_path / "a.tif", scene.rgb[::-1]))
    assert open_slide(url).fingerprint != first


def test_a_prefix_is_searched_as_a_folder_is(scene, upload, s3, tmp_path):
    study, rgb = tmp_path / "study", scene.rgb[:300, :300]
    for name in ("b[1]", ".hidden"):
        (study / name).mkdir(parents=True)
        writers.png(study / name / "a #1.png", rgb)
    writers.png(study / "case_label.png", rgb)
    writers.dicom(study / "series", rgb)
    writers.other_zarr(study / "z.ome.zarr", rgb, "0.4")
    (study / "empty.svs").touch()
    prefix = upload(study)
    s3.pipe_file(f"{prefix.path}/b[1]/", b"")  # as a web console marks a folder
    found = find_slides(prefix)
    names = ["empty.svs", "b[1]/a #1.png", "series", "z.ome.zarr"]
    assert list(found) == [prefix / name for name in names]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_slide_converts_from_bucket_to_bucket(zarr_format, scene, upload, client, tmp_path):
    source = upload(writers.tiff(tmp_path / "a.tif", scene.rgb))
    out, local = source.parent / "a[1].ome.zarr", tmp_path / "a.ome.zarr"
    for store in (out, local, out):
        ki67dask.convert(source, store, zarr_format=zarr_format, client=client)
    assert {f.relative_to(out).as_posix(): f.read_bytes() for f in files_below(out)} == {
        f.relative_to(local).as_posix(): f.read_bytes() for f in files_below(local)
    }
    np.testing.assert_array_equal(open_slide(out).read(), scene.rgb)
    with pytest.raises(UsageError, match="exists"):
        ki67dask.convert(source, out, mpp=0.3, client=client)
    next(iter(files_below(out / "0" / ("c" if zarr_format == 3 else "0")))).unlink()
    with pytest.raises(SlideError, match="is missing"):
        open_slide(out)


def test_an_interrupted_conversion_goes_on(scene, remote, tmp_path, monkeypatch):
    job = conversion.Conversion(open_slide(writers.tiff(tmp_path / "a.tif", scene.rgb)), remote)
    with monkeypatch.context() as patch:
        patch.setattr(conversion.ome_zarr, "halve", None)
        with pytest.raises(TypeError):
            job.run()
    with pytest.raises(SlideError, match="half-written"):
        open_slide(remote)
    monkeypatch.setattr(conversion, "_copy", lambda *_: pytest.fail("level 0 was written again"))
    job.run()
    np.testing.assert_array_equal(open_slide(remote).read(), scene.rgb)


@pytest.mark.parametrize("fault", ["denied", "no bucket", "does not answer"])
def test_a_wrong_key_bucket_or_endpoint_is_explained(fault, remote):
    url = "s3://mistyped/a.svs" if fault == "no bucket" else f"{remote}/a.svs"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        wrong = {
            "denied": {"AWS_SECRET_ACCESS_KEY": "ki67-test-wrong"},
            "does not answer": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"},
        }
        command = [sys.executable, "-m", "ki67dask", "info", url]
        environment = os.environ | {"AWS_MAX_ATTEMPTS": "1"} | wrong.get(fault, {})
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert fault in line
    assert "ki67-test" not in line


def test_a_region_that_names_a_slide_is_taken_on_its_copy_in_a_bucket(upload, tmp_path):
    path = save(
        tmp_path / "a.png", np.random.default_rng(0).integers(255, size=(64, 64, 3), dtype="u1")
    )
    drawn = feature("Polygon", [ring(0, 0, 9, 9)])
    drawn["properties"]["metadata"] = tag_for(open_slide(path))
    region = read_region(save_geojson(tmp_path / "a.json", drawn))
    assert region.on(open_slide(upload(path))).area.area == 81


def test_a_blocks_tiles_come_in_a_request_for_each_row(scene, upload, reads, tmp_path):
    rgb = np.tile(scene.rgb, (1, 8, 1))[:512]
    tifffile.imwrite(tmp_path / "a.tif", rgb, tile=(128, 128))
    with ki67dask.open_slide(upload(tmp_path / "a.tif")).reading() as reader:
        reads.clear()
        pixels = reader.read(ki67dask.Box(1024, 0, 3072, 512))
    assert (pixels == rgb[:, 1024:3072]).all()
    assert reads == [2048 * 128 * 3] * 4
