import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

import ki67dask
from ki67dask.geometry import Box
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.scanner import Scanner
from pipelines.bundled_model.variation import random_morphology, random_scanner
from tests.artefacts import INKS, out_of_focus, with_carbon, with_pen
from tests.scenes import GLASS, feature, render, ring, save_geojson

SMALL_CELL = {"diameter_um": 6, "spacing": 0.8, "haematoxylin": 0.8, "tumour_cover": 1}


def shrunk(rgb, mpp):
    return cv2.resize(rgb, None, None, 0.5 / mpp, 0.5 / mpp, cv2.INTER_AREA)


def on_glass(rgb):
    framed = np.full((rgb.shape[0] + 128, rgb.shape[1] + 128, 3), GLASS, np.uint8)
    framed[64:-64, 64:-64] = rgb
    return framed


def share_covered(place, truth):
    y, x = np.nonzero(truth)
    return shapely.intersects_xy(place, x[::20], y[::20]).mean()


def share_on(truth, nuclei):
    return truth[nuclei.y.astype(int), nuclei.x.astype(int)].mean()


@pytest.fixture(scope="module")
def plain(scene):
    return scene.rgb[:512, :512]


@pytest.fixture(scope="module", params=["rendered", "real"])
def field(request, plain):
    if request.param == "rendered":
        return plain
    path = request.getfixturevalue("data") / "slides" / "OS-2-ndpi.ome.tif"
    return shrunk(ki67dask.open_slide(path).read(), 1.1)[:512, -512:]


@pytest.mark.parametrize(
    ("ink", "strength"), [*zip(INKS, [0.4, 1, 0.4, 1, 0.4, 1, 1], strict=True), ("black", 1)]
)
def test_pen_is_left_out_with_its_area_stated(ink, strength, field, check):
    rgb, stroke = with_pen(field, INKS[ink], width_px=90, strength=strength)
    found = check(rgb)
    assert found.row.flags == "pen"
    assert share_covered(found.places["pen"], stroke) > 0.97
    assert 1 < found.row.left_out_mm2 / (stroke.sum() * 0.0005**2) < 1.7
    assert share_on(stroke, found.table("nuclei")) < 0.01


def test_nuclei_under_pen_are_kept_apart_with_the_reason(plain, check):
    rgb, stroke = with_pen(plain, INKS["green"], width_px=90, strength=0.4)
    left_out = check(rgb).table("nuclei_left_out")
    assert set(left_out.reason) == {"pen"}
    assert share_on(stroke, left_out) > 0.6


def test_red_pen_is_no_part_of_the_pixel_ratio_and_no_sign_of_h_and_e(check):
    negative = np.tile(render((400, 400), positive_share=0).rgb, (3, 3, 1))
    rgb, _ = with_pen(negative, INKS["red"], width_px=300)
    row = check(shrunk(rgb, 2), mpp=2, method="pixels").row
    assert (row.status, row.flags) == ("scored", "pen")
    assert row.pixel_percent < 0.5


def test_pen_on_bare_glass_gets_no_score(check):
    rgb, _ = with_pen(np.full((512, 512, 3), GLASS, np.uint8), INKS["blue"], width_px=90)
    assert check(rgb, method="pixels").row.status == "no_score"


@pytest.mark.parametrize("black", ["tiles", "border", "eyepiece"])
def test_what_was_never_scanned_is_not_pen(black, scene, check):
    rgb, (y, x) = scene.rgb[:600, :600].copy(), np.mgrid[:600, :600]
    if black == "eyepiece":
        rgb[np.hypot(x - 300, y - 300) > 310] = 14
    else:
        rgb[np.s_[256:512, 256:512] if black == "tiles" else np.s_[:70]] = 0
    row = check(rgb).row
    assert (row.status, row.flags, row.left_out_mm2) == ("scored", None, 0)


def test_carbon_is_left_out(field, check):
    rgb, grains = with_carbon(field, mpp=0.5, deposits=5)
    found = check(rgb)
    assert found.row.flags == "pigment"
    assert share_covered(found.places["pigment"], grains) > 0.9
    assert found.row.left_out_mm2 == pytest.approx(found.places["pigment"].area * 0.0005**2, 0.01)
    assert set(found.table("nuclei_left_out").reason) == {"pigment"}


def test_lone_grains_of_carbon_do_not_make_a_negative_slide_brown(check):
    rgb = render((512, 512), positive_share=0).rgb
    for centre in np.random.default_rng(0).integers(512, size=(80, 2)).tolist():
        cv2.circle(rgb, centre, 3, (20, 20, 22), cv2.FILLED)
    row = check(rgb, method="both").row
    assert (row.flags, row.ki67_percent) == ("pigment", 0)
    assert row.pixel_percent < 0.5


@pytest.mark.parametrize(
    "look",
    [
        {"diameter_um": 12, "spacing": 0.8},
        {"diameter_um": 5, "elongation": 2.6},
        {"weak_share": 0.5, "granularity": 0.5, "specks_mm2": 1200},
    ],
    ids=["touching", "thin", "speckled"],
)
def test_dab_that_is_black_or_grey_is_not_pigment(look, check):
    scanner = Scanner(dab=(0.55, 0.6, 0.58), flare=0)
    rgb, truth = render((384, 384), scanner=scanner, positive_share=0.5, dab=4, **look)
    row = check(rgb).row
    large = "nuclear_size" if look.get("diameter_um") == 12 else None
    assert (row.status, row.flags, row.left_out_mm2) == ("scored", large, 0)
    assert row.ki67_percent == pytest.approx(100 * truth.positive.mean(), abs=10)


def test_carbon_as_large_as_nuclei_is_left_out_where_dab_is_brown(plain, check):
    rgb = plain.copy()
    for centre in np.random.default_rng(0).integers(512, size=(30, 2)).tolist():
        cv2.circle(rgb, centre, 9, (20, 20, 22), cv2.FILLED)
    assert check(rgb).row.flags == "pigment"


def test_strands_of_deep_cytoplasm_are_not_pen(check):
    rng = np.random.default_rng(2048)
    look, scanner = vars(random_morphology(rng)), random_scanner(rng)
    look = {name: look[name] for name in vars(Morphology())}  # without the artefacts
    row = check(render((448, 448), seed=2048, scanner=scanner, **look).rgb).row
    assert (row.status, row.left_out_mm2) == ("scored", 0)


def test_a_nodule_of_small_cells_in_pale_tissue_is_not_pen(data, check):
    look = SMALL_CELL | {"haematoxylin": 0.6, "cytoplasm": 0.55, "gap_cover": 0, "hollow": 0}
    dense = np.tile(render((512, 512), rim=0.1, nucleoli=0, **look).rgb, (2, 2, 1))
    pale = ki67dask.open_slide(data / "slides" / "OS-2-ndpi.ome.tif").read()
    pale = cv2.resize(pale, (1000, 1000), interpolation=cv2.INTER_AREA)
    pale = np.pad(pale, ((0, 24), (0, 24), (0, 0)), "reflect")
    nodule = np.hypot(*(np.mgrid[:1024, :1024] - 512)) < 330
    row = check(shrunk(np.where(nodule[..., None], dense, pale), 1), mpp=1, method="pixels").row
    assert (row.status, row.flags, row.left_out_mm2) == ("scored", None, 0)


def test_a_part_that_is_out_of_focus_is_left_out(field, check):
    rgb, blurred = out_of_focus(field, Box(0, 0, 270, 512), sigma_px=5)
    found = check(rgb)
    assert (found.row.status, found.row.flags) == ("scored", "blur")
    assert found.places["blur"].bounds[2] <= 320
    assert share_on(blurred, found.table("nuclei")) < 0.12
    assert set(found.table("nuclei_left_out").reason) == {"blur"}


@pytest.mark.parametrize(("sigma", "status"), [(2, "scored"), (5, "no_score")])
def test_slight_blur_is_counted_and_heavy_blur_is_not(sigma, status, field, check):
    row = check(cv2.GaussianBlur(field, (0, 0), sigma)).row
    assert (row.status, row.flags) == (status, "blur")
    assert (row.left_out_mm2 == 0) == (status == "scored")


def test_a_slide_that_is_all_blur_has_no_pixel_ratio(plain, check):
    row = check(cv2.GaussianBlur(plain, (0, 0), 5), method="pixels").row
    assert (row.status, row.flags, row.pixel_percent) == ("no_score", "blur", None)


@pytest.mark.parametrize(
    ("look", "how"),
    [
        ({"membrane_dab": 1.0}, {}),
        ({"cytoplasm_dab": 0.6}, {}),
        ({"cytoplasm_dab": 0.6}, {"method": "pixels"}),
        ({"stroma_dab": 0.7, "tumour_cover": 0.5}, {}),
    ],
)
def test_a_stain_that_is_not_nuclear_gets_no_score(look, how, check):
    row = check(render((400, 400), positive_share=0, **look).rgb, **how).row
    assert (row.status, row.flags) == ("no_score", "non_nuclear")
    assert (row.ki67_percent, row.pixel_percent) == (None, None)


def test_some_dab_outside_nuclei_is_flagged_where_it_lies(check):
    nuclear = render((384, 640), positive_share=0.6).rgb
    found = check(np.hstack([nuclear, render((384, 384), positive_share=0, membrane_dab=1.4).rgb]))
    assert (found.row.status, found.row.flags) == ("scored", "non_nuclear")
    assert found.places["non_nuclear"].bounds[0] >= 576


def test_a_blush_on_a_negative_slide_stays_at_nothing(check):
    row = check(render((400, 400), positive_share=0, cytoplasm_dab=0.12, stroma_dab=0.08).rgb).row
    assert (row.ki67_percent, row.flags) == (0, None)


def test_a_pixel_ratio_far_from_the_count_is_flagged_where_they_differ(check):
    halves = [render((448, 448), positive_share=0.02, cytoplasm_dab=d).rgb for d in (0.01, 0.17)]
    found = check(np.hstack(halves), method="both")
    assert (found.row.status, found.row.flags) == ("scored", "disagreement")
    assert found.places["disagreement"].bounds[0] >= 448


@pytest.mark.parametrize(
    "look",
    [
        {"positive_share": 0},
        {"positive_share": 1},
        {"haematoxylin": 0.13},
        SMALL_CELL | {"positive_share": 0},
        SMALL_CELL | {"positive_share": 0.95, "dab": 3.5, "bleed": 0.2},
    ],
    ids=["negative", "positive", "pale", "small cell", "a sheet of dark positives"],
)
def test_clean_tissue_raises_no_flag(look, check):
    row = check(on_glass(render((384, 384), **look).rgb), method="both").row
    assert (row.status, row.flags, row.left_out_mm2) == ("scored", None, 0)


def test_an_artefact_outside_the_region_raises_nothing(plain, check, tmp_path):
    spoilt = with_carbon(with_pen(plain, INKS["blue"], width_px=90)[0], mpp=0.5)[0]
    rgb = np.hstack([plain, spoilt, cv2.GaussianBlur(plain, (0, 0), 5)])
    roi = save_geojson(tmp_path / "a.geojson", feature("Polygon", [ring(0, 0, 480, 512)]))
    found = check(rgb, roi=roi)
    assert (found.row.flags, found.row.left_out_mm2) == (None, 0)
    assert set(found.table("nuclei_left_out").reason) == {"region", "pen", "pigment", "blur"}


def test_flags_do_not_depend_on_the_blocks(scene, check):
    rgb = with_carbon(with_pen(scene.rgb, INKS["blue"], width_px=90)[0], mpp=0.5)[0]
    rgb, _ = out_of_focus(rgb, Box(400, 0, 900, 300), sigma_px=5)
    small, large = check(rgb, block_px=512), check(rgb)
    assert small.row.flags == "blur; pen; pigment"
    assert (small.row, small.places) == (large.row, large.places)
    pd.testing.assert_frame_equal(small.table("nuclei_left_out"), large.table("nuclei_left_out"))


@pytest.mark.parametrize("name", ["bcdata/bcdata-04.png", "nests/nests-29.jpg"])
def test_real_black_nuclei_and_a_real_fold_are_not_pigment_or_pen(name, data, check):
    mpp = 0.25 if "bcdata" in name else 0.5
    row = check(ki67dask.open_slide(data / "nuclei" / name).read(), mpp=mpp).row
    large = "nuclear_size" if "bcdata" in name else None  # Many of its nuclei are over 13 µm.
    assert (row.status, row.flags, row.left_out_mm2) == ("scored", large, 0)


@pytest.mark.parametrize("name", ["nests-01", "nests-19"])
def test_real_thin_nuclei_in_twice_the_stain_are_not_pigment(name, data, check):
    rgb = ki67dask.open_slide(data / "nuclei" / "nests" / f"{name}.jpg").read()[:1024, :1024]
    row = check((255 * (rgb / 255) ** 2).round().astype(np.uint8), method="pixels").row
    assert (row.status, row.flags, row.left_out_mm2) == ("scored", None, 0)


@pytest.mark.parametrize(("stain", "flags"), [("Ki67", None), ("proSPC", "non_nuclear")])
def test_a_real_cytoplasmic_stain_is_told_from_ki67(stain, flags, data, check):
    slide = ki67dask.open_slide(data / "registration" / "lung-lesion-1" / f"{stain}.jpg")
    row = check(slide.read(), mpp=1.7).row
    assert (row.status, row.flags) == ("no_score" if flags else "scored", flags)
