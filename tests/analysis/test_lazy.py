"""The lazy steps: what they read, and that they agree with each other and with `score`."""

import dask
import dask.array
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import ki67dask
from ki67dask import Box, Settings, Unscorable, UsageError
from ki67dask.scoring.matching import pair_up
from ki67dask.slides import working
from ki67dask.slides.opener import _CheckedReader
from tests.scenes import BLUE, BROWN, GLASS, discs, save
from tests.slides import writers

TISSUE = Box(1024, 1024, 2125, 1801)


@pytest.fixture(scope="module")
def slide(scene, tmp_path_factory):
    rgb = np.full((2600, 4700, 3), GLASS, np.uint8)
    rgb[TISSUE.slices] = scene.rgb
    path = writers.tiff(tmp_path_factory.mktemp("lazy") / "a.tif", rgb, tile=(256, 256))
    return ki67dask.open_slide(path, mpp=0.5)


@pytest.fixture(scope="module")
def section(slide):
    return ki67dask.prepare(slide, block_px=512)


@pytest.fixture(scope="module")
def palette(section):
    return ki67dask.fit_palette(section)


@pytest.fixture(scope="module")
def results(slide, client, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    manifest = pd.DataFrame({"path": [slide.path], "patient": [7.0], "mpp": 0.5, "site": None})
    ki67dask.score(manifest, out, settings=Settings(cells="all"), client=client)
    return ki67dask.open_results(out)


@pytest.fixture
def reads(monkeypatch):
    """The boxes that are decoded."""
    boxes, read = [], _CheckedReader.read
    monkeypatch.setattr(
        _CheckedReader, "read", lambda own, box: boxes.append(box) or read(own, box)
    )
    return boxes


def test_only_prepare_reads_pixels_when_it_is_called(slide, section, reads):
    classes = ki67dask.classify_pixels(section, ki67dask.fit_palette(section))
    made = slide.to_xarray(), section.image, section.tissue, classes, ki67dask.patch_ratios(classes)
    assert all(map(dask.is_dask_collection, [*made, ki67dask.detect_nuclei(section)]))
    assert not reads


def test_glass_is_never_read_and_a_part_reads_only_its_own_chunks(slide, section, palette, reads):
    classes = ki67dask.classify_pixels(section, palette)
    patches = ki67dask.patch_ratios(classes)
    dask.compute(section.image, section.tissue, classes, patches, ki67dask.patch_ratios(classes))
    ki67dask.detect_nuclei(section).compute()
    assert Box.around(reads) == Box(1024, 1024, 2560, 2048)
    reads.clear()
    assert not classes[:500].any()
    assert not patches.tissue_px[:, -3:].any()
    assert not reads
    assert classes[1100:1200, 1100:1200].any()
    assert reads == [Box(1024, 1024, 1536, 1536)]
    reads.clear()
    slide.to_xarray()[:, :, -10:].compute()
    assert Box.around(reads) == Box(4096, 0, 4700, 2600)


def test_image_mask_and_classes_share_one_grid(slide, section, palette, results):
    classes = ki67dask.classify_pixels(section, palette)
    for image in (section.image, slide.to_xarray(mpp=0.5)):
        for brown in (classes == 3, results.classes("a") == 3):
            red, _, blue = image.where(brown & section.tissue).mean(["y", "x"]).values
            assert red > 1.3 * blue
    assert (classes == results.classes("a")).all()
    assert ((classes > 0) == section.tissue).all()
    assert float(classes.x[0]) == 0.25


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_slide_as_an_array_is_its_pixels_or_their_means(dtype, scene, tmp_path):
    rgb = scene.rgb[:776, :1100].astype(dtype) * (np.iinfo(dtype).max // 255)
    slide = ki67dask.open_slide(writers.tiff(tmp_path / "a.tif", rgb), mpp=0.25)
    assert (slide.to_xarray().transpose("y", "x", "c") == rgb).all()
    means = slide.to_xarray().coarsen(y=2, x=2).mean()
    difference = slide.to_xarray(mpp=0.5) - means
    assert difference.shape == (3, 388, 550)
    assert abs(difference).max() <= 0.5
    with pytest.raises(UsageError, match="above 0"):
        slide.to_xarray(mpp=0)


def test_chunked_patches_equal_those_of_the_whole_array(section, palette):
    classes = ki67dask.classify_pixels(section, palette)[900:1900, 1000:2300]
    whole = classes.values
    nuclear = ndimage.uniform_filter((whole >= 2) * 1.0, 33, mode="mirror") * 33**2
    cells = (nuclear.round() >= 0.1 * 33**2) & (whole > 0)

    def sums(mask):
        return mask.reshape(10, 100, 13, 100).sum(axis=(1, 3))

    for given in (classes, classes.compute(), classes.chunk(7 * 11), classes.where(classes > 0)):
        patches = ki67dask.patch_ratios(given, patch_px=100).compute()
        assert (patches.positive_px == sums(whole == 3)).all()
        assert (patches.cell_cover == sums(cells) / 100**2).all()
    assert (float(patches.x[0]), float(patches.y[0])) == (525, 475)


@pytest.mark.parametrize("own_client", [False, True])
def test_the_steps_give_what_score_gives(own_client, slide, results, client, tmp_path):
    with dask.config.set(scheduler=client if own_client else None):
        section = ki67dask.prepare(slide, store=tmp_path / "store" if own_client else None)
        classes = ki67dask.classify_pixels(section, ki67dask.fit_palette(section))
        patches = ki67dask.patch_ratios(classes).to_dataframe().query("tissue_px > 0")
        nuclei = ki67dask.detect_nuclei(section).compute()
        cohort = results.nuclei.compute()
    stored = pd.read_csv(results.folder / "a" / "patches.csv").query("patch_px == 224")
    np.testing.assert_allclose(
        patches.astype(float), stored[patches.columns].astype(float), atol=1e-4
    )
    assert len(nuclei) > 900
    pd.testing.assert_frame_equal(nuclei, cohort[nuclei.columns], check_dtype=False)
    assert set(zip(cohort.slide, cohort.patient, strict=True)) == {("a", "7")}
    assert results.patients.positive[0] == (cohort.label == "positive").sum()
    assert len(results.nuclei) == len(results.nuclei[["slide"]].compute()) == len(cohort)


def test_a_huge_canvas_keeps_only_its_tissue_and_scores_the_same(
    scene, threads, monkeypatch, tmp_path
):
    rgb = np.full((1400, 9000, 3), GLASS, np.uint8)
    rgb[300:800, 200:900], rgb[700:1300, 8100:8800] = (
        scene.rgb[:500, :700],
        scene.rgb[:600, 400:1100],
    )
    rgb[900:1000, 7700:8900] = 20, 50, 170  # pen
    slide = ki67dask.open_slide(writers.tiff(tmp_path / "a.tif", rgb), mpp=0.5)
    ki67dask.score(slide, tmp_path / "dense", client=threads)
    monkeypatch.setattr(working, "MOST_CELLS", 0)
    assert ki67dask.prepare(slide).all_tissue.mask.shape[1] < 9000 / 16 / 1.9
    assert ki67dask.score(slide, tmp_path / "sparse", client=threads)["flags"][0] == "pen"
    for name in ("scores.csv", "a/patches.csv", "a/parts.csv", "a/annotations.geojson"):
        assert (tmp_path / "sparse" / name).read_text() == (tmp_path / "dense" / name).read_text()


def test_a_slide_that_cannot_be_scored_says_why_in_a_word(scene, tmp_path):
    glass = save(tmp_path / "glass.png", np.full((200, 200, 3), GLASS, np.uint8))
    field = save(tmp_path / "a.png", scene.rgb)
    for code, path, mpp, stain in [
        ("glass", glass, 0.5, "ki67"),
        ("not_h_and_e", field, 0.5, "he"),
        ("too_coarse", field, 2, "ki67"),
    ]:
        with pytest.raises(Unscorable) as caught:
            ki67dask.detect_nuclei(
                ki67dask.prepare(ki67dask.open_slide(path, mpp=mpp), stain=stain)
            )
        assert caught.value.code == code


def dark_spots(tiles):
    for tile in tiles:
        spots, count = ndimage.label(tile[..., 1] < 150)
        rows_and_columns = ndimage.center_of_mass(spots > 0, spots, range(1, count + 1))
        yield np.reshape(rows_and_columns, (-1, 2))[:, ::-1] + 0.5


@pytest.fixture
def lattice(tmp_path):
    """Nuclei at 0.25 µm/px, whose rows and columns drift across the tiles' seams."""
    i, j = np.mgrid[-14:7, -14:7].reshape(2, -1)
    centres, brown = 512 + np.column_stack([28 * i + 0.3 * j, 28 * j + 0.3 * i]), (i + j) % 3 == 0
    rgb = discs((730, 730), centres, [BROWN if one else BLUE for one in brown])
    path = save(tmp_path / "a.png", rgb.repeat(2, 0).repeat(2, 1))
    return ki67dask.open_slide(path, mpp=0.25), 2 * centres, brown


def test_a_users_detector_gets_our_tiles_and_seams(lattice):
    slide, centres, brown = lattice
    section = ki67dask.prepare(slide, block_px=512)
    nuclei = ki67dask.detect_nuclei(section, detector=dark_spots).compute()
    marks = pair_up(nuclei[["x", "y"]].to_numpy(), centres, within=2)
    assert sorted(marks) == list(range(len(centres)))
    assert ((nuclei.label == "positive") == brown[marks]).all()

    def all_positive(tiles):
        return [
            pd.DataFrame(xy, columns=[*"xy"]).assign(label="positive") for xy in dark_spots(tiles)
        ]

    assert set(ki67dask.detect_nuclei(section, detector=all_positive).label.compute()) == {
        "positive"
    }


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (lambda n: [], "0 results"),
        (lambda n: [[(9999, 1)]] * n, "outside its tile"),
        (lambda n: [[(1, 1, 0.7)]] * n, "neither positive nor negative"),
        (lambda n: np.zeros((n, 2)), "shape"),
        (lambda n: None, "not iterable"),
    ],
)
def test_a_detectors_wrong_result_is_refused(result, complaint, section):
    with pytest.raises(UsageError, match=complaint):
        ki67dask.detect_nuclei(section, detector=lambda tiles: result(len(tiles))).compute()


def test_score_names_a_users_detector_and_reuses_it_only_by_its_version(lattice, threads, tmp_path):
    def detector(tiles):
        calls.append(len(tiles))
        return dark_spots(tiles)

    (slide, _, brown), calls, out = lattice, [], tmp_path / "out"
    row = ki67dask.score(slide, out, detector=detector, client=threads).iloc[0]
    assert (row.positive, row.negative) == (brown.sum(), (~brown).sum())
    report = (out / "a" / "report.html").read_text()
    assert "supplied by the user (detector)" in report
    assert "UV-Net" not in report
    assert ki67dask.plan(slide, out, detector=detector).table().pixels[0]
    detector.version = "1"
    ki67dask.score(slide, out, detector=detector, client=threads)
    assert ki67dask.plan(slide, out, detector=detector).table().action[0] == "reuse"
