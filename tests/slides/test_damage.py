import json
import struct
import zlib

import numpy as np
import pytest
import tifffile
import zarr

import ki67dask
from ki67dask import SlideError, open_slide
from tests.slides import writers

FILES = [kind for kind in writers.LOSSLESS | writers.LOSSY if "zarr" not in kind]


def pixel_file(path):
    if path.suffix == ".mrxs":
        return path.with_suffix("") / "Data0000.dat"
    return path / "1-0.dcm" if path.is_dir() else path


@pytest.mark.parametrize("kept", [0.001, 0.6, 0.98])
@pytest.mark.parametrize("kind", FILES)
def test_a_truncated_file_fails_by_name(kind, kept, scene, score, tmp_path):
    path = writers.ALL[kind](tmp_path, scene.rgb)
    content = pixel_file(path).read_bytes()
    pixel_file(path).write_bytes(content[: int(kept * len(content))])
    row = score(path, mpp=0.5)
    assert (row.status, row.ki67_percent, row.pixel_percent) == ("failed", None, None)
    assert str(path) in row.message


@pytest.mark.parametrize("start", [0, 0.5])
@pytest.mark.parametrize("kind", ["svs, jpeg", "tiled"])
def test_a_corrupt_tile_fails_the_slide_and_says_where(kind, start, scene, score, tmp_path):
    path = writers.ALL[kind](tmp_path, scene.rgb)
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        offset, count, side = page.dataoffsets[1], page.databytecounts[1], page.tilewidth
    with path.open("r+b") as file:
        file.seek(offset + int(start * count))
        file.write(bytes(count // 4))
    row = score(path)
    assert row.status == "failed"
    assert f"{path} is damaged: x {side}–{2 * side}, y 0–{side}" in row.message


@pytest.mark.parametrize("kind", ["dicom, jpeg", "jpeg", "png", "mrxs"])
def test_a_hole_in_the_middle_of_a_file_fails_the_slide(kind, scene, score, tmp_path):
    path = writers.ALL[kind](tmp_path, scene.rgb)
    with pixel_file(path).open("r+b") as file:
        file.seek(pixel_file(path).stat().st_size // 3)
        file.write(bytes(40_000))
    assert score(path).status == "failed"


def test_a_preview_does_not_stand_in_for_a_slide(scene, tmp_path):
    path = writers.mrxs(tmp_path / "a.mrxs", scene.rgb)
    (tmp_path / "a").rename(tmp_path / "elsewhere")
    with pytest.raises(SlideError, match="only a preview"):
        open_slide(path)


def claim_size(path, width, height, **more):
    with tifffile.TiffFile(path, mode="r+b") as file:
        for tag, value in {"ImageWidth": width, "ImageLength": height, **more}.items():
            file.pages.first.tags[tag].overwrite(value)
    return path


def test_sizes_past_the_limits_are_refused_from_the_header(tmp_path):
    small = np.zeros((32, 32, 3), np.uint8)
    tiled = claim_size(writers.tiff(tmp_path / "a.tif", small, tile=(16, 16)), 900_000, 900_000)
    strip = claim_size(writers.tiff(tmp_path / "b.tif", small), 50_000, 50_000, RowsPerStrip=50_000)
    content = writers.png(tmp_path / "c.png", small).read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    patched = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    (tmp_path / "c.png").write_bytes(patched)
    for path in (tiled, strip, tmp_path / "c.png"):
        with pytest.raises(SlideError, match="past the limit"):
            open_slide(path)


def test_greyscale_and_fluorescence_get_a_reason_and_no_score(scene, score, client, tmp_path):
    grey, glow = scene.rgb[..., 1], (255 - scene.rgb) * np.array([0.2, 0.3, 1])
    cases = {
        writers.png(tmp_path / "a.png", grey): "greyscale",
        writers.jpeg(tmp_path / "b.jpg", np.dstack([grey] * 3)): "greyscale",
        writers.png(tmp_path / "c.png", glow.astype(np.uint8)): "fluorescence",
        writers.png(
            tmp_path / "d.png", (glow * (glow[..., 2:] > 60)).astype(np.uint8)
        ): "fluorescence",
        writers.ome_tiff(tmp_path / "e.tif", scene.rgb, ["DAPI", "FITC", "Cy3"]): "fluorescence",
        ki67dask.convert(
            tmp_path / "e.tif", tmp_path / "f.zarr", client=client
        ).path: "fluorescence",
    }
    for path, reason in cases.items():
        row = score(path)
        assert (row.status, row.pixel_percent) == ("no_score", None), path
        assert reason in row.message


def test_real_fluorescence_is_refused(data, score):
    row = score(data / "slides" / "fluorescence-vectra.qptiff")
    assert row.status == "no_score"
    assert "fluorescence" in row.message


def test_another_tools_store_may_lack_a_place_but_not_one_colour(scene, tmp_path):
    store = writers.other_zarr(tmp_path / "a.zarr", scene.rgb, "0.5")
    (name,) = [key for key, node in zarr.open_group(store).members(None) if hasattr(node, "chunks")]
    options = {"chunks": (1, 256, 256), "fill_value": 0, "overwrite": True}
    zarr.create_array(store / name, data=scene.rgb.transpose(2, 0, 1), **options)
    (store / "zarr.json").write_text(
        json.dumps(json.loads((store / "zarr.json").read_text()) | {"consolidated_metadata": None})
    )
    (store / name / "c/2/1/1").unlink()
    with pytest.raises(SlideError, match="x 256–512, y 256–512 is missing"):
        open_slide(store)
    for channel in "01":
        (store / name / f"c/{channel}/1/1").unlink()
    assert (open_slide(store).read()[256:512, 256:512] == 255).all()


def test_a_dicom_series_without_its_full_resolution_says_so(scene, score, tmp_path):
    folder = writers.dicom(tmp_path / "a", scene.rgb, mpp=(0.4, 0.4))
    assert not score(folder).message
    (folder / "1-0.dcm").unlink()
    assert "reduced" in score(folder).message


def test_a_file_that_crashes_openslide_does_not_crash_us(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ki67dask.slides.readers.vendor._TRIAL", "import os; os.kill(os.getpid(), 9)"
    )
    with pytest.raises(SlideError, match="crashes OpenSlide"):
        open_slide(writers.mrxs(tmp_path / "a.mrxs", scene.rgb))
