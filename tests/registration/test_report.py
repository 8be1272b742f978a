import re
from dataclasses import replace

import numpy as np

from ki67dask.geometry import Box
from ki67dask.report import registration_pictures as pictures
from ki67dask.report.registration_page import Views, write_registration_report
from tests.registration.made import made
from tests.scenes import ring

PICTURE = np.random.default_rng(0).integers(80, 250, (40, 60, 3), np.uint8)
OVERVIEWS = Views(PICTURE, PICTURE, (10, 10), (10, 10))
RECORD = {
    "status": "ok",
    "quality": 0.876,
    "min_quality": 0.3,
    "message": "",
    "fixed_name": "<script>he.svs",
    "moving_name": "ki67.svs",
    "rotation_degrees": 30.0,
    "mirrored": True,
    "scale": 2.0,
    "scale_source": "estimated",
    "section": 2,
    "moving_section": 1,
    "sections": [
        {"number": 1, "outline": ring(0, 0, 200, 400), "registered": False},
        {"number": 2, "outline": ring(300, 0, 600, 400), "registered": True},
    ],
    "moving_sections": [{"number": 1, "outline": ring(0, 0, 600, 400), "registered": True}],
    "registered_share": 0.6,
    "moving_registered_share": 0.9,
    "ambiguous": [{"side": "fixed", "section": 1, "matches": 1}],
    "fragments": [
        {"section": 2, "moving_section": 1, "status": "ok", "lead": 5, "quality": 0.876}
        | {"outline": ring(300, 0, 600, 400), "moving_outline": ring(0, 0, 600, 400)}
        | {"rotation_degrees": 30.0, "mirrored": True}
    ],
}


def test_the_page_gives_the_chosen_section_and_the_deformation_in_micrometres(tmp_path):
    transform = made(degrees=30, scale=2)
    transform.fragments[0].shifts[:] = (6, 8)
    views = replace(
        OVERVIEWS,
        fixed_section=PICTURE,
        moving_warped=PICTURE,
        section_box=Box(0, 0, 600, 400),
        details=[(Box(10, 10, 70, 50), PICTURE, PICTURE)],
        transform=replace(transform, fixed=replace(transform.fixed, mpp=0.25)),
    )
    write_registration_report(tmp_path / "r.html", RECORD, views)
    page = (tmp_path / "r.html").read_text()
    assert "Not registered: 1" in page
    assert "section 1 of the fixed slide also matches section 1 of the other" in page
    assert page.count("stroke: #0072b2") == 2
    assert 'class="registered"><polygon points="30.0,0.0 60.0,0.0' in page
    assert "median 2.5 µm" in page
    assert re.search(r"gradient\(to right, #00224e, .*, #fee838\)", page)  # cividis
    assert "<script" not in page
    assert {link[:11] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/"}


def test_a_pair_with_nothing_aligned_has_a_page_that_says_why(tmp_path):
    names = {key: RECORD[key] for key in ("fixed_name", "moving_name")}
    failure = {"status": "failed", "message": "Only glass."}
    failure |= {key: [] for key in ("sections", "moving_sections", "fragments", "ambiguous")}
    write_registration_report(
        tmp_path / "r.html", dict.fromkeys(RECORD) | names | failure, OVERVIEWS
    )
    page = (tmp_path / "r.html").read_text()
    assert "<strong>Failed.</strong> Only glass." in page
    assert "Overlay" not in page


def test_the_overlay_is_grey_only_where_both_slides_have_tissue():
    fixed, warped = np.full((2, 4, 40, 3), 240, np.uint8)
    fixed[:, :20], warped[:, 10:30] = 90, 200
    alone, both, other, glass = pictures.overlay(fixed, warped)[0, 5::10].tolist()
    assert alone == other[::-1]
    assert alone[0] > alone[1] > alone[2]
    assert both[0] == both[1] == both[2] < 200
    assert glass == [255, 255, 255]
