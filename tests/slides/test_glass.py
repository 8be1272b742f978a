"""Photographs: poor white balance, and things in the picture that are neither glass nor tissue."""

import cv2
import numpy as np
import pytest

import ki67dask
from ki67dask.synthetic.scanner import Scanner
from tests.scenes import BLUE, BROWN, render, save
from tests.slides.writers import tiff

WARM = (0.85, 0.78, 0.64)


def lit(rgb, light):
    return (rgb * np.array(light)).astype(np.uint8)


def with_scale_bar(rgb, white):
    rgb = cv2.rectangle(rgb.copy(), (20, 20), (220, 80), (white,) * 3, cv2.FILLED)
    return cv2.putText(rgb, "100 um", (50, 60), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)


def beside(rgb, grey, noise=0):
    height = rgb.shape[0]
    border = np.random.default_rng(0).normal(grey, noise, (height, 300, 3)).astype(np.uint8)
    return np.hstack([rgb, border])


CHANGES = {
    "warm": lambda rgb: lit(rgb, (1, 0.85, 0.6)),
    "cold": lambda rgb: lit(rgb, (0.6, 0.85, 1)),
    "dim": lambda rgb: lit(rgb, (0.65,) * 3),
    "white scale bar": lambda rgb: with_scale_bar(lit(rgb, WARM), 255),
    "near-white scale bar": lambda rgb: with_scale_bar(lit(rgb, WARM), 250),
    "padding": lambda rgb: np.pad(
        lit(rgb, (0.85,) * 3), ((90, 90), (90, 90), (0, 0)), constant_values=250
    ),
    "black pen": lambda rgb: beside(rgb, 30),
    "eyepiece": lambda rgb: beside(rgb, 14, noise=2),
}


@pytest.fixture(scope="module", params=["rendered", "real"])
def field(request, scene, client, tmp_path_factory):
    rgb, folder = scene.rgb, tmp_path_factory.mktemp("field")
    if request.param == "real":
        slide = ki67dask.open_slide(
            request.getfixturevalue("data") / "slides" / "OS-2-ndpi.ome.tif"
        )
        rgb = cv2.resize(slide.read(), (1000, 1000), interpolation=cv2.INTER_AREA)
    rows = ki67dask.score(save(folder / "a.png", rgb), folder / "out", mpp=0.5, client=client)
    return rgb, rows.iloc[0]


@pytest.mark.parametrize("change", CHANGES)
def test_a_photograph_scores_as_the_clean_field_does(change, field, score, tmp_path):
    rgb, clean = field
    row = score(save(tmp_path / "a.png", CHANGES[change](rgb)), mpp=0.5)
    assert row.ki67_percent == pytest.approx(clean.ki67_percent, abs=1.5)
    assert row.pixel_percent == pytest.approx(clean.pixel_percent, abs=2.5)


@pytest.mark.parametrize(("margin", "surround"), [(700, (14, 14, 14)), (0, (45, 28, 15))])
def test_an_eyepieces_surround_and_dim_rim_are_not_stain(margin, surround, scene, score, tmp_path):
    rgb = np.pad(scene.rgb[:700, :700], ((margin // 2,) * 2, (margin,) * 2, (0, 0)))
    y, x = np.indices(rgb.shape[:2])
    out = np.hypot(x - rgb.shape[1] / 2, y - rgb.shape[0] / 2)[..., None] / 350
    light = np.clip(8 * (1 - out), 0, 1) * (1 - 0.25 * out**2)
    seen = (rgb * light + np.array(surround) * (1 - light)).astype(np.uint8)
    row = score(save(tmp_path / "a.png", seen), mpp=0.5)
    clean = np.where(out < 0.87, rgb, 255).astype(np.uint8)
    clean = score(save(tmp_path / "b.png", clean), mpp=0.5, out="clean")
    assert not row["flags"]
    assert row.ki67_percent == pytest.approx(clean.ki67_percent, abs=1.5)
    assert row.pixel_percent == pytest.approx(clean.pixel_percent, abs=1.5)


@pytest.mark.parametrize("glass", [1100, 1500, 20_000])
def test_a_dim_image_of_more_than_8_bits_is_brightened(glass, scene, tmp_path):
    rgb = scene.rgb[:300, :400]
    deep = (rgb * (glass / rgb.max())).astype(np.uint16)
    section = ki67dask.prepare(tiff(tmp_path / "a.tif", deep))
    assert 200 < max(section.stains.white) < 250


def test_light_of_one_colour_gives_no_score(scene, score, tmp_path):
    row = score(save(tmp_path / "a.png", lit(scene.rgb, (1, 0.8, 0.3))), mpp=0.5)
    assert row.status == "no_score"
    assert "white-balance" in row.message


def test_h_and_e_with_no_glass_in_view_gets_no_score(score, tmp_path):
    eosin = Scanner(haematoxylin=(0.65, 0.70, 0.29), dab=(0.07, 0.95, 0.3))
    look = {"tumour_cover": 1, "gap_cover": 0, "vacuoles": 0, "cytoplasm_mottle": 0.05}
    rgb, _ = render((500, 500), positive_share=0, cytoplasm_dab=0.25, scanner=eosin, **look)
    assert "H&E" in score(save(tmp_path / "a.png", rgb), mpp=0.5).message


@pytest.mark.parametrize("pitch", [24, 96])
def test_glass_that_is_pure_white_is_still_glass(pitch, score, tmp_path):
    rgb = np.full((768, 768, 3), 255, np.uint8)
    for y in range(8, 768, pitch):
        for x in range(8, 768, pitch):
            rgb[y : y + 16, x : x + 16] = BROWN if x < 192 else BLUE
    row = score(save(tmp_path / "a.png", rgb), mpp=0.5, method="pixels")
    assert row.pixel_percent == pytest.approx(25, abs=0.1)
