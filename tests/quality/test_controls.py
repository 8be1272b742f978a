import json

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

from ki67dask.quality.controls import find_control
from ki67dask.quality.count_grid import CountGrid
from ki67dask.slides.pieces import TissuePiece
from tests.artefacts import INKS
from tests.scenes import GLASS, feature, render, ring, save, save_geojson


def control_among(*pieces):
    """Each piece is (x, y, width, height) in mm, and its index: a share, or a function of x."""
    counts, found = np.zeros((2, 200, 400)), []
    for number, (x, y, width, height, share) in enumerate(pieces, 1):
        x0, y0, x1, y1 = (round(10 * mm) for mm in (x, y, x + width, y + height))
        shares = share(np.arange(x0, x1) / 10) if callable(share) else share
        counts[0, y0:y1, x0:x1], counts[1, y0:y1, x0:x1] = 50 * (1 - shares), 50 * shares
        outline = shapely.box(100 * x0, 100 * y0, 100 * x1, 100 * y1)
        found.append(TissuePiece(number, outline, width * height))
    control = find_control(found, CountGrid(counts, (100, 100)), mpp=1)
    return control and (control.pieces, control.left_out)


def tonsil(x):
    return np.where(x % 2 < 0.6, 0.85, 0.1)


MICROARRAY = [(2.0 * (n % 5), 2.0 * (n // 5), 1, 1, 0.7 if n == 4 else 0.03) for n in range(15)]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([(0, 0, 8, 8, 0.02), (14, 0, 3, 3, 0.4)], ((2,), True)),
        ([(0, 0, 5, 5, 0.4), (12, 0, 3, 3, 0.02)], ((1,), True)),
        ([(0, 0, 8, 8, tonsil), (14, 0, 1, 3, 0.02)], ((1,), True)),
        ([(0, 0, 15, 15, 0.5), (20, 0, 2, 2, 0.01)], ((1,), False)),
        ([(0, 0, 8, 8, 0.02), (15, 0, 2, 2, 0.6), (15, 3, 2, 2, 0.01)], ((2, 3), True)),
        ([(0, 0, 12, 1, 0.02), (0, 2, 12, 1, 0.03), (18, 0, 3, 3, 0.4)], ((3,), True)),
        ([(0, 0, 6, 6, 0.02), (10, 0, 6, 6, 0.02), (20, 0, 2, 2, 0.4)], ((3,), True)),
        ([(0, 0, 0.5, 0.5, 0.05), (2, 0, 0.1, 0.1, 0.7)], ((2,), True)),
        ([(0, 0, 8, 8, 0.02), (14, 0, 0.1, 0.1, 0.7)], None),
        ([(0, 0, 8, 8, 0.02), (8.5, 0, 2, 2, 0.5)], None),
        ([(0, 0, 8, 8, 0.02), (14, 0, 3, 3, 0.12)], None),
        ([(0, 0, 8, 8, 0.35), (14, 0, 3, 3, 0.55)], None),
        ([(0, 0, 8, 8, 0.4), (14, 0, 0.1, 0.1, 0.0)], None),
        ([(0, 0, 12, 1, 0.02), (0, 4, 10, 1, 0.4)], None),
        (MICROARRAY, None),
        ([(0, 0, 3, 3, 0.4), (8, 0, 8, 8, 0.02), (21, 0, 3, 3, 0.5)], ((1, 3), True)),
        ([(0, 0, 4, 4, 0.02), (6, 0, 4, 4, 0.02), (12, 0, 4, 4, tonsil)], ((3,), True)),
        ([(0, 0, 4, 4, 0.02), (6, 0, 4, 4, tonsil), (12, 0, 4, 4, 0.02)], ((2,), True)),
        ([(0, 0, 8, 8, 0.02), (8.2, 0, 4, 4, tonsil)], ((2,), True)),
        ([(0, 0, 4, 4, 0.02), (6, 0, 4, 4, 0.02), (12, 0, 4, 4, 0.4)], None),
        ([(0, 0, 2, 2, 0.4), (2.5, 0, 8, 8, 0.02), (11, 0, 2, 2, 0.5)], None),
        ([(0, 0, 12, 1, 0.02), (0, 4, 10, 1, tonsil)], None),
    ],
    ids=[
        "beside a resection",
        "larger than the biopsy",
        "a large tonsil beside a tiny biopsy",
        "a large tumour beside a negative fragment",
        "of two tissues",
        "beside needle cores",
        "beside two levels",
        "of 50 cells, beside a small biopsy",
        "a hot crumb beside a resection",
        "a hot fragment close by",
        "a warm fragment",
        "a hotter fragment of a hot tumour",
        "a crumb",
        "a hot needle core",
        "a hot core of a microarray",
        "one on each side",
        "a tonsil after evenly spaced levels",
        "a tonsil between them",
        "a tonsil close by",
        "a hot fragment among evenly spaced ones",
        "hot fragments close by on both sides",
        "a patchy needle core",
    ],
)
def test_what_is_taken_for_a_control(pieces, expected):
    assert control_among(*pieces) == expected


@pytest.fixture(scope="module")
def slide():
    """A 1% tumour of about 750 nuclei, and at x = 1000 a control at 60%."""
    rgb, dense = np.full((640, 1500, 3), GLASS, np.uint8), {"tumour_cover": 1, "diameter_um": 7}
    rgb[20:620, 20:620] = render((600, 600), positive_share=0.01, **dense).rgb
    rgb[100:500, 1000:1400] = render((400, 400), positive_share=0.6, **dense).rgb
    return rgb


def test_a_control_is_scored_apart_and_the_grade_waits_for_a_region(slide, score, tmp_path):
    row = score(save(tmp_path / "a.png", slide), mpp=0.5, guideline="net")
    assert (row.status, row["flags"], row.grade) == ("scored", "control", None)
    assert "--roi" in row.message
    assert max(row.ki67_percent, row.hotspot_percent, row.pixel_percent) < 3

    folder = tmp_path / "out" / "a"
    parts = pd.read_csv(folder / "parts.csv")
    (control,) = parts[parts.control == "left out"].itertuples()
    assert control.ki67_percent == pytest.approx(60, abs=7)
    left_out = pd.read_parquet(folder / "nuclei_left_out.parquet").query("cell_type == 'tumour'")
    assert list(left_out.reason) == ["control"] * (control.positive + control.negative)
    assert pd.read_parquet(folder / "nuclei.parquet").x.max() < 640

    flag = json.loads((folder / "annotations.geojson").read_text())["features"][-1]
    said = flag["properties"]["metadata"]
    assert (said["kind"], said["flag"]) == ("flag", "control")
    place = shapely.geometry.shape(flag["geometry"])
    assert place.bounds == pytest.approx((1000, 100, 1400, 500), abs=20)
    assert said["message"] in (folder / "report.html").read_text()
    assert '<span class="flag">control</span>' in (folder.parent / "index.html").read_text()


@pytest.mark.parametrize(
    ("box", "name", "flags", "grade", "reasons"),
    [
        ((0, 0, 700, 640), "Tumor", None, "G1", {"control"}),
        ((900, 0, 1500, 640), "Ignore*", None, "G1", {"control"}),
        ((0, 0, 100, 100), "Ignore*", "control", None, {"control", "region"}),
        ((0, 0, 1500, 640), "Tumor", "control", "G3", set()),
    ],
    ids=["round the tumour", "ignoring the control", "ignoring something else", "round both"],
)
def test_a_region_settles_it(box, name, flags, grade, reasons, slide, check, tmp_path):
    roi = save_geojson(tmp_path / "a.geojson", feature("Polygon", [ring(*box)], name))
    found = check(slide, roi=roi, guideline="net")
    assert (found.row.flags, found.row.grade) == (flags, grade)
    assert set(found.table("nuclei_left_out").reason) == reasons


def test_a_control_is_left_out_of_the_pixel_ratio_alone_too(slide, check):
    row = check(slide, method="pixels", patch_px=(2000,)).row
    assert row.flags == "control"
    assert row.pixel_percent < 3


def test_a_control_in_coarse_pixels_is_not_left_out_unflagged(slide, check):
    rgb = np.full((400, 700, 3), GLASS, np.uint8)
    small = cv2.resize(slide, None, None, 0.2, 0.2, cv2.INTER_AREA)
    rgb[150:278, :150], rgb[150:278, 440:590] = small[:, :150], small[:, 150:]
    row = check(rgb, mpp=2.5).row
    assert row.flags == "control"
    assert row.pixel_percent < 3


def test_ignoring_all_but_the_suspect_says_how_to_count_it(slide, check, tmp_path):
    ignored = feature("Polygon", [ring(0, 0, 700, 640)], "Ignore*")
    row = check(slide, roi=save_geojson(tmp_path / "a.geojson", ignored)).row
    assert (row.status, row.flags) == ("no_score", "control")
    assert "draw a --roi round it" in row.message


def test_a_large_suspect_gives_no_grade_to_a_biopsy_too_small_for_its_own(slide, check):
    rgb = np.full((840, 1500, 3), GLASS, np.uint8)
    rgb[20:320, 20:320] = slide[20:320, 20:320]
    rgb[20:820, 680:1480] = np.tile(slide[100:500, 1000:1400], (2, 2, 1))
    row = check(rgb, guideline="net").row
    assert (row.flags, row.grade) == ("control", None)
    assert row.ki67_percent > 40
    assert "--roi" in row.message


def test_pen_through_a_tumour_does_not_make_a_control_of_its_hot_side(check):
    hot, cold = (render((512, 768), positive_share=share).rgb for share in (0.6, 0.01))
    rgb = np.vstack([hot, cold])
    rgb[380:650] = rgb[380:650] * (np.array(INKS["green"]) / 255)
    assert check(rgb).row.flags == "pen"
