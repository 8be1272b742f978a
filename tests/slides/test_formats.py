import pickle

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageCms

import ki67dask
from ki67dask import Box, SlideError, open_slide
from tests.scenes import save
from tests.slides import writers


@pytest.mark.parametrize("kind", writers.LOSSLESS)
def test_a_lossless_file_gives_back_its_pixels(kind, scene, tmp_path):
    slide = pickle.loads(pickle.dumps(open_slide(writers.ALL[kind](tmp_path, scene.rgb))))
    assert slide.mpp == pytest.approx((0.5, 0.5))
    np.testing.assert_array_equal(slide.read(), scene.rgb)
    box = Box(250, 30, 777, 515)
    np.testing.assert_array_equal(slide.read(box), scene.rgb[box.slices])


@pytest.mark.parametrize("kind", writers.LOSSY)
def test_a_lossy_file_gives_its_colours_in_the_right_place(kind, scene, tmp_path):
    pixels = open_slide(writers.ALL[kind](tmp_path, scene.rgb)).read(Box.of_shape(scene.rgb.shape))
    assert np.abs(pixels.astype(int) - scene.rgb).mean() < 2.5


@pytest.fixture(scope="module")
def reference(scene, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    return ki67dask.score(
        save(folder / "a.png", scene.rgb), folder / "out", mpp=0.5, client=client
    ).iloc[0]


@pytest.mark.parametrize("kind", writers.ALL)
def test_every_format_scores_alike_and_leaks_no_name(
    kind, scene, reference, score, client, tmp_path
):
    path = writers.ALL[kind](tmp_path, scene.rgb)
    row = score(path)
    assert row.ki67_percent == pytest.approx(reference.ki67_percent, abs=1)
    assert row.pixel_percent == pytest.approx(reference.pixel_percent, abs=1)
    assert row.positive + row.negative == pytest.approx(
        reference.positive + reference.negative, rel=0.03
    )

    def holding_the_name(root):
        files = [file for file in root.rglob("*") if file.is_file()]
        return [file for file in files if writers.NAME.encode() in file.read_bytes()]

    assert holding_the_name(tmp_path)
    store = ki67dask.convert(path, tmp_path / "out" / "copy.zarr", zarr_format=2, client=client)
    assert not holding_the_name(tmp_path / "out")
    assert writers.NAME not in repr(open_slide(path))
    assert not (store.read(store.bounds) == writers.LABEL[0, 0]).all(axis=2).any()


def test_a_16_bit_png_keeps_its_low_bytes(tmp_path):
    pixels = np.random.default_rng(0).integers(2**16, size=(40, 50, 3), dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_array_equal(open_slide(tmp_path / "a.png").read(), pixels)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_a_palette_gives_colours_and_not_indices(suffix, scene, tmp_path):
    image = Image.fromarray(scene.rgb).quantize(64)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(open_slide(tmp_path / f"a.{suffix}").read(), image.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "jp2"])
def test_an_icc_profile_is_not_applied(suffix, scene, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"@").replace(b"bXYZ", b"rXYZ").replace(b"@", b"bXYZ", 1)
    rgb = scene.rgb[:64, :64]
    Image.fromarray(rgb).save(tmp_path / f"a.{suffix}", icc_profile=swapped, lossless=True)
    np.testing.assert_array_equal(open_slide(tmp_path / f"a.{suffix}").read(), rgb)


def test_a_dicom_slide_opens_from_its_folder_or_any_of_its_files(scene, tmp_path):
    folder = writers.dicom(tmp_path / "a", scene.rgb)
    for path in [folder, *folder.iterdir()]:
        assert open_slide(path).header.levels == ((1101, 777), (551, 389))


def test_dicom_series_in_one_folder_are_told_apart(scene, client, tmp_path):
    folder = writers.dicom(tmp_path / "a", scene.rgb[:300, :400], series="1")
    writers.dicom(folder, scene.rgb[:500, :600], series="2")
    assert open_slide(folder / "1-2.dcm").bounds.shape == (300, 400)
    assert open_slide(folder / "2-1.dcm").bounds.shape == (500, 600)
    with pytest.raises(SlideError, match=r"2 DICOM series.*1-0\.dcm, 2-0\.dcm"):
        open_slide(folder)
    for name, inputs in {"folder": folder, "files": sorted(folder.iterdir())}.items():
        rows = ki67dask.score(inputs, tmp_path / name, client=client)
        assert rows.slide.tolist() == ["1-0", "2-0"]
        assert rows.negative[0] < rows.negative[1]


def test_two_scans_or_a_stack_in_one_file_are_refused(scene, tmp_path):
    with tifffile.TiffWriter(tmp_path / "two.ome.tif") as file:
        file.write(scene.rgb)
        file.write(scene.rgb[:600, :700])
    with pytest.raises(SlideError, match="several scans"):
        open_slide(tmp_path / "two.ome.tif")
    with pytest.raises(SlideError, match="a stack"):
        open_slide(writers.tiff(tmp_path / "stack.tif", np.stack([scene.rgb] * 2)))


def test_every_real_slide_opens_as_its_facts_say(data, client, tmp_path):
    facts = pd.read_csv(data / "slide-facts.csv")
    assert set(facts.file) == {path.name for path in (data / "slides").iterdir()}
    for fact in facts.itertuples():
        info = open_slide(data / "slides" / fact.file).describe()
        assert [info[key] for key in ("width", "height", "levels")] == [
            fact.width,
            fact.height,
            fact.levels,
        ]
        if 0.05 < fact.mpp < 100:
            assert info["mpp"] == pytest.approx(fact.mpp, rel=1e-3)
        else:
            assert info["mpp"] is None
        store = ki67dask.convert(data / "slides" / fact.file, tmp_path / fact.file, client=client)
        means = store.levels[0].mean(["y", "x"]).values
        assert means == pytest.approx([fact.mean_r, fact.mean_g, fact.mean_b], abs=0.02)


def test_the_svs_and_dicom_forms_of_one_image_agree(data):
    svs, dicom = (
        open_slide(data / "slides" / n).read() for n in ("CMU-1-Small-Region.svs", "dicom-cmu1")
    )
    np.testing.assert_array_equal(svs, dicom)


def test_a_scan_with_label_in_its_name_is_not_passed_over_for_the_label(scene, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(writers.LABEL, metadata={"Name": "a.svs_label"})
        file.write(scene.rgb, metadata={"Name": "Ki67 label index"})
    assert open_slide(tmp_path / "a.ome.tif").bounds.shape == (777, 1101)


def test_a_stray_bright_pixel_does_not_hide_a_12_bit_depth(scene, reference, score, tmp_path):
    pixels = scene.rgb.astype(np.uint16) * 16
    pixels[5, 5] = 60_000
    row = score(writers.tiff(tmp_path / "a.tif", pixels))
    assert row.ki67_percent == pytest.approx(reference.ki67_percent, abs=1)


def test_the_scan_in_a_bioformats2raw_store_is_found(scene, tmp_path):
    writers.other_zarr(tmp_path / "a.zarr" / "0", scene.rgb, "0.4", "tczyx")
    (tmp_path / "a.zarr" / ".zgroup").write_text('{"zarr_format": 2}')
    (tmp_path / "a.zarr" / ".zattrs").write_text('{"bioformats2raw.layout": 3}')
    np.testing.assert_array_equal(open_slide(tmp_path / "a.zarr").read(), scene.rgb)
