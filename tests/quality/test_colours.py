"""Other labs' stains and light give the same score; colours that cannot be counted give none."""

import cv2
import numpy as np
import pytest

import ki67dask
from ki67dask.geometry import Box
from ki67dask.slides.shading import find_shading
from ki67dask.slides.survey import survey_chunk
from ki67dask.slides.tissue import find_tissue
from ki67dask.stains.estimate import estimate_stains, sample_contrasts
from ki67dask.synthetic.scanner import Scanner
from tests.artefacts import restained, with_glass, with_melanin
from tests.scenes import BLUE, BROWN, GLASS, LYMPHOID, render

PURPLE, WARM = (0.55, 0.76, 0.35), (1.05, 0.97, 0.85)


def shaded(rgb, loss):
    y, x = np.mgrid[-1 : 1 : 1j * rgb.shape[0], -1 : 1 : 1j * rgb.shape[1]]
    return (rgb * (1 - loss(x, y))[..., None]).round().astype(np.uint8)


def jpeg(rgb, quality):
    packed = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(packed, cv2.IMREAD_COLOR_RGB)


@pytest.fixture(scope="module", params=["rendered", "real"])
def field(request, scene):
    if request.param == "rendered":
        return scene.rgb[:700, :700]
    slide = ki67dask.open_slide(request.getfixturevalue("data") / "slides" / "OS-2-vsi.ome.tif")
    return cv2.resize(slide.read(), (1000, 1000), interpolation=cv2.INTER_AREA)[:700, 300:]


ORDINARY = {
    "purple in warm light": lambda rgb: restained(rgb, hue=PURPLE, light=WARM),
    "weak counterstain": lambda rgb: restained(rgb, counterstain=0.45),
    "strong counterstain": lambda rgb: restained(rgb, counterstain=2),
    "brighter glass": lambda rgb: with_glass(rgb, 250),
    "dark side": lambda rgb: shaded(rgb, lambda x, y: 0.5 * x.clip(0) ** 2),
    "dark corners": lambda rgb: shaded(rgb, lambda x, y: 0.2 * (x**2 + y**2)),
    "heavy JPEG": lambda rgb: jpeg(rgb, 30),
}


def test_ordinary_changes_move_neither_figure(field, check):
    clean = check(field, method="both").row
    rows = {name: check(change(field), method="both").row for name, change in ORDINARY.items()}
    for figure, points in (("ki67_percent", 2.25), ("pixel_percent", 3)):
        found = {name: getattr(row, figure) for name, row in rows.items()}
        assert found == pytest.approx(dict.fromkeys(rows, getattr(clean, figure)), abs=points)
    assert not any(row.flags for row in rows.values())


def test_over_exposure_that_dark_nuclei_survive_gives_no_score(data, check):
    """Its lymphocytes would pass for tumour, and give 33% for 45%."""
    rgb = ki67dask.open_slide(data / "nuclei/nests/nests-07.jpg").read()
    row = check(cv2.convertScaleAbs(rgb, alpha=1.2)).row
    assert (row.status, row.ki67_percent) == ("no_score", None)
    assert "over-exposed" in row.message


@pytest.mark.parametrize(
    ("blue", "glass"),
    [(BLUE, GLASS), ((175, 185, 215), GLASS), (BLUE, (255, 255, 255))],
    ids=["plain", "pale", "on pure white"],
)
def test_scattered_cells_are_taken_neither_for_over_exposure_nor_for_fat(blue, glass, check):
    rgb, rng = np.full((900, 900, 3), glass, np.uint8), np.random.default_rng(0)
    for number, place in enumerate(np.ndindex(12, 12)):
        x, y = (60 + 70 * np.array(place) + rng.integers(-15, 16, 2)).tolist()
        cv2.circle(rgb, (x, y), 17, (236, 236, 240), cv2.FILLED, cv2.LINE_AA)
        cv2.circle(rgb, (x, y), 9, blue if number % 4 else BROWN, cv2.FILLED, cv2.LINE_AA)
    row = check(cv2.GaussianBlur(rgb, (0, 0), 0.7), cells="all").row
    assert row.status == "scored", row.message
    assert (row.positive, row.negative) == pytest.approx((36, 108), abs=3)


SPOILED = {
    "over-exposed": lambda rgb: cv2.convertScaleAbs(rgb, alpha=1.65),
    "too faint": lambda rgb: restained(rgb, counterstain=0.05),
    "red and blue": lambda rgb: rgb[..., ::-1],
    "as RGB": lambda rgb: rgb[..., [0, 2, 1]],
    "channels are exchanged": lambda rgb: rgb[..., [1, 0, 2]],
    "wrongly decoded": lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]],
}


@pytest.mark.parametrize("cause", SPOILED)
def test_colours_that_cannot_be_counted_give_no_score(cause, field, check):
    row = check(np.ascontiguousarray(SPOILED[cause](field))).row
    assert (row.status, row.ki67_percent) == ("no_score", None)
    assert cause in row.message or "in RGB" in row.message


def test_a_beige_ground_round_negative_nuclei_is_not_taken_for_exchanged_colours(check):
    rgb, _ = render((600, 600), positive_share=0, cytoplasm_dab=0.15, stroma_dab=0.1, spacing=2)
    assert check(rgb).row.ki67_percent == pytest.approx(0, abs=1)


@pytest.mark.parametrize(("mpp", "size"), [(0.2, "smaller"), (1.05, "larger")])
def test_nuclei_of_an_impossible_size_reveal_a_wrong_pixel_size(mpp, size, check):
    rgb, _ = render((600, 600), diameter_um=7 if mpp < 0.5 else 10, tumour_cover=1)
    row = check(rgb, mpp=mpp).row
    assert (row.status, row.flags) == ("no_score", "nuclear_size")
    assert size in row.message


def test_melanin_is_left_out(field, check):
    clean, spoiled = (
        check(field, method="both").row,
        check(with_melanin(field, heaps=40)[0], method="both").row,
    )
    assert spoiled.flags == "pigment"
    assert spoiled.ki67_percent == pytest.approx(clean.ki67_percent, abs=1.5)
    assert spoiled.pixel_percent == pytest.approx(clean.pixel_percent, abs=3)


def test_a_real_membrane_marker_gets_no_score(data, check):
    rgb = ki67dask.open_slide(data / "regions/membrane-marker.png").read()
    for cells in ("tumour", "all"):
        row = check(rgb, mpp=0.25, cells=cells).row
        assert (row.status, row.flags) == ("no_score", "non_nuclear")


@pytest.mark.parametrize("haematoxylin", [(0.76, 0.58, 0.27), PURPLE, (0.85, 0.48, 0.2)])
def test_the_counterstains_hue_is_found(haematoxylin):
    rgb, _ = render((500, 500), scanner=Scanner(haematoxylin=haematoxylin, white=(250, 235, 205)))
    survey = survey_chunk(rgb, Box.of_shape(rgb.shape))
    tissue = find_tissue(survey)
    stains = estimate_stains(sample_contrasts(survey, tissue.mask, tissue.white))
    assert stains.haematoxylin == pytest.approx(haematoxylin, abs=0.05)


def test_dense_tissue_in_the_middle_is_not_taken_for_shading():
    rgb, _ = render((900, 900), margin=0.15, **LYMPHOID, stroma=0.6)
    assert find_shading(survey_chunk(rgb, Box.of_shape(rgb.shape))) is None
