"""Looking at slides in the viewer's page."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from ki67dask.scoring.grades import shown
from ki67dask.viewer.layers import POSITIVE_STAIN, SPECKS
from tests.viewer.driving import SETTLED, colours_at, drag, jump, on_screen, opened, picture

POSITIVE, STROMAL = SPECKS[1], SPECKS[3]


@pytest.fixture
def page(browser, viewer):
    with opened(browser, viewer.url + "#1") as page:
        yield page


def test_panning_and_zooming_keep_each_layer_on_its_nuclei(page, cohort, scene):
    whole = page.evaluate(SETTLED)
    page.get_by_label("Zoom in").click()
    closer = page.evaluate(SETTLED)
    assert closer["zoom"] == pytest.approx(2 * whole["zoom"])
    drag(page, [(400, 200), (480, 240)])
    assert (page.evaluate(SETTLED)["x"] - closer["x"]) * closer["zoom"] == pytest.approx(-80, abs=9)
    page.mouse.wheel(0, -100)
    frame = page.evaluate(SETTLED)
    assert frame["zoom"] > closer["zoom"]
    bar = page.locator("#scale span")
    um = float(bar.inner_text().removesuffix(" µm"))
    assert bar.bounding_box()["width"] == pytest.approx(um / 0.5 * frame["zoom"], abs=1)

    page.get_by_role("tab", name="Layers").click()
    nuclei = pd.read_parquet(cohort / "tumour" / "nuclei.parquet").query("label == 'positive'")
    centres = nuclei[["x", "y"]].to_numpy()
    centres = centres[(np.abs(on_screen(page, centres) - (600, 350)) < 250).all(axis=1)]
    assert len(centres) >= 3
    assert np.abs(colours_at(page, centres) - POSITIVE).max() < 30
    page.get_by_label("Nuclei", exact=True).uncheck()
    bare = colours_at(page, centres)
    assert np.median(np.abs(bare - scene.rgb[*centres.astype(int).T[::-1]])) < 10
    page.get_by_label("Stain classes", exact=True).check()
    blend = 0.35 * bare + 0.65 * np.array(POSITIVE_STAIN)
    assert np.median(np.abs(colours_at(page, centres) - blend)) < 10
    page.get_by_label("Stain classes", exact=True).uncheck()
    page.get_by_label("Heat map", exact=True).check()
    expect(page.locator(".ends")).to_contain_text("0%")
    assert np.abs(colours_at(page, centres) - bare).mean() > 15


def test_a_nucleus_tells_of_itself_and_h_hides_marks_and_shapes(page, cohort):
    others = pd.read_parquet(cohort / "tumour" / "nuclei_left_out.parquet")
    cell = others.query("cell_type == 'stromal' and reason == 'not_tumour'").iloc[10]
    on_edge = [(800, 400)]
    outlined = colours_at(page, on_edge)
    page.keyboard.press("h")
    assert np.abs(colours_at(page, on_edge) - outlined).max() > 40
    page.keyboard.press("h")
    jump(page, cell.x, cell.y)
    page.mouse.move(*on_screen(page, (cell.x, cell.y)))
    diameter = f"{2 * np.sqrt(round(cell.area_um2, 1) / np.pi):.1f} µm"
    words = f"{cell.label.title()} · stromal cell{diameter}.*DAB {cell.dab_od:.2f}.*not tumour"
    expect(page.locator("#tip")).to_have_text(re.compile(words))
    assert np.abs(colours_at(page, [(cell.x, cell.y)]) - STROMAL).max() < 30


def test_marks_have_one_size_on_any_screen(browser, viewer):
    areas = []
    for density in (1, 2):
        with opened(browser, viewer.url + "#1", device_scale_factor=density) as page:
            jump(page, 400, 400)
            page.evaluate(SETTLED)
            areas.append((np.abs(picture(page) - POSITIVE).max(axis=2) < 40).mean())
    assert areas[1] == pytest.approx(areas[0], rel=0.3)


def test_the_list_leads_to_hot_spots_reports_and_slides_without_a_score(page, cohort):
    row = pd.read_csv(cohort / "scores.csv").iloc[0]
    expect(page.locator("#slides [value=tumour]")).to_contain_text(f"{shown(row.ki67_percent)}%")
    expect(page.locator("#slides button").first).to_contain_text("No score")  # It needs eyes.
    for tab in page.get_by_role("tab").all()[::-1]:
        tab.click()
        controls = page.locator("aside button:visible, aside input:visible").all()
        if tab.inner_text() != "Slide":  # Its lists scroll.
            assert (
                max(box["y"] + box["height"] for one in controls if (box := one.bounding_box()))
                < 650
            )
    features = json.loads((cohort / "tumour" / "annotations.geojson").read_text())["features"]
    spot = next(one for one in features if one["properties"]["metadata"]["kind"] == "hotspot")
    corners = np.reshape(spot["geometry"]["coordinates"][0], (-1, 2))
    page.evaluate(SETTLED)
    page.get_by_label("Zoom in").dblclick()
    page.get_by_role("button", name="Hot spot 1").click()
    stage, seen = page.locator("#stage").bounding_box(), on_screen(page, corners)
    middle = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2
    assert (seen.min(axis=0) + seen.max(axis=0)) / 2 == pytest.approx(middle, abs=3)
    assert 0.7 < (np.ptp(seen, axis=0) / (stage["width"], stage["height"])).max() < 1

    with page.expect_popup() as report:
        page.get_by_role("link", name="Report").click()
    expect(report.value.locator("h1")).to_have_text("tumour")
    report.value.close()

    page.get_by_role("button", name="<img src=x").click()
    expect(page.locator("h1")).to_have_text("<img src=x onerror=alert(1)>")
    expect(page.locator("#facts")).to_contain_text("only glass")
    page.evaluate(SETTLED)
    page.get_by_role("button", name="broken").click()
    expect(page.locator("#facts")).to_contain_text("is not an image")
    expect(page.locator("#notices")).to_contain_text("could not be opened")
    expect(page.get_by_role("tab", name="Regions")).to_be_disabled()
