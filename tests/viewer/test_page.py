"""The viewer in headless Chromium."""

import json
import re

import cv2
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from ki67dask.scoring.grades import shown
from ki67dask.viewer.layers import POSITIVE, POSITIVE_STAIN, STROMAL

SETTLED = """async () => {
  const { viewer, frame } = await import("./stage.js");
  const { world } = viewer;
  const layers = () => Array.from({ length: world.getItemCount() }, (_, n) => world.getItemAt(n));
  const ready = (layer) => !layer.getOpacity() || layer.getFullyLoaded();
  for (let calm = 0, end = Date.now() + 60000; calm < 8; ) {
    await new Promise(requestAnimationFrame);
    calm = layers().length && layers().every(ready) && !viewer.isAnimating() ? calm + 1 : 0;
    if (Date.now() > end) throw new Error("The picture did not load.");
  }
  return frame();
}"""
expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser, viewer):
    """It fails a test in which the page errs, breaks its policy or asks for anything outside."""
    context, faults, asked = browser.new_context(viewport={"width": 1000, "height": 500}), [], []
    context.on("request", lambda request: asked.append(request.url))
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.goto(viewer.url)
    yield page
    context.close()
    assert not faults
    assert [url for url in asked if not url.startswith((viewer.url, "data:", "blob:"))] == []


def on_screen(page, points):
    """Where places on the slide are in the window."""
    frame, stage = page.evaluate(SETTLED), page.locator("#stage").bounding_box()
    return (np.array(points) - (frame["x"], frame["y"])) * frame["zoom"] + (stage["x"], stage["y"])


def colours_at(page, points):
    x, y = on_screen(page, points).astype(int).T
    return cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), 1)[y, x, ::-1].astype(int)


def drag(page, points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=2)
    page.mouse.up()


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

    page.get_by_label("Zoom in").click()
    page.get_by_label("Hot spots").uncheck()
    nuclei = pd.read_parquet(cohort / "tumour" / "nuclei.parquet").query("label == 'positive'")
    centres = nuclei[["x", "y"]].to_numpy()
    centres = centres[(np.abs(on_screen(page, centres) - (450, 260)) < 185).all(axis=1)]
    assert len(centres) >= 3
    assert np.abs(colours_at(page, centres) - POSITIVE).max() < 30
    page.get_by_label("Nuclei", exact=True).uncheck()
    bare = colours_at(page, centres)
    assert np.abs(bare - scene.rgb[*centres.astype(int).T[::-1]]).mean() < 10
    page.get_by_label("Stain classes", exact=True).check()
    assert (
        np.median(np.abs(colours_at(page, centres) - 0.35 * bare - 0.65 * np.array(POSITIVE_STAIN)))
        < 10
    )
    page.get_by_label("Stain classes", exact=True).uncheck()
    page.get_by_label("Heat map", exact=True).check()
    expect(page.locator(".ends")).to_contain_text("0%")
    assert np.abs(colours_at(page, centres) - bare).mean() > 15


def test_other_cells_are_drawn_over_the_slide(page, cohort):
    others = pd.read_parquet(cohort / "tumour" / "nuclei_left_out.parquet")
    x, y = others.query("cell_type == 'stromal'")[["x", "y"]].iloc[10].tolist()
    page.evaluate(SETTLED)
    page.evaluate(
        "box => import('./stage.js').then((stage) => stage.jumpTo(box))",
        [x - 40, y - 40, x + 40, y + 40],
    )
    assert np.abs(colours_at(page, [(x, y)]) - STROMAL).max() < 30
    page.get_by_label("Other cells").uncheck()
    assert np.abs(colours_at(page, [(x, y)]) - STROMAL).max() > 60


def test_a_drawn_region_has_the_index_that_score_gives_for_it(page, cohort, score, tmp_path):
    """It reaches into the part that the run's own region left out."""
    figures = page.locator("#drawn-figures")
    expect(page.locator("#relation")).to_contain_text("replaces that region")
    page.get_by_role("button", name="Include").click()
    outline = [(500, 150), (1050, 120), (1000, 700), (700, 500), (450, 650)]
    drag(page, on_screen(page, outline))
    expect(figures).to_contain_text("positive")
    included = figures.text_content()
    page.get_by_role("button", name="Exclude").click()
    for corner in on_screen(page, [(700, 200), (900, 220), (850, 400)]):
        page.mouse.click(*corner)
    page.keyboard.press("Enter")
    page.get_by_label("Delete Exclude 2").click()
    expect(figures).to_have_text(included)
    page.get_by_role("button", name="Undo").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as GeoJSON").click()
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)

    corners = np.array(json.loads(saved.read_text())["features"][0]["geometry"]["coordinates"][0])
    assert all(np.hypot(*(corners - corner).T).min() < 5 for corner in outline)
    assert '"ki67dask_slide":"tumour.svs"' in saved.read_text()
    row = score(cohort.parent / "tumour.svs", roi=saved, method="nuclei")
    counts = f"{row.positive:,.0f} positive, {row.negative:,.0f} negative"
    assert counts not in included
    for text in (
        counts,
        f"{shown(row.ki67_percent)}%",
        f"{shown(row.ci_low)}–{shown(row.ci_high)}%",
    ):
        expect(figures).to_contain_text(text)


def test_the_list_leads_to_hot_spots_reports_and_slides_without_a_score(page, cohort):
    row = pd.read_csv(cohort / "scores.csv").iloc[0]
    expect(page.locator("#slides li").first).to_contain_text(f"{shown(row.ki67_percent)}%")
    features = json.loads((cohort / "tumour" / "annotations.geojson").read_text())["features"]
    spot = next(one for one in features if one["properties"]["metadata"]["kind"] == "hotspot")
    corners = np.reshape(spot["geometry"]["coordinates"][0], (-1, 2))
    page.evaluate(SETTLED)
    page.get_by_label("Zoom in").dblclick()
    page.locator("#places button").first.click()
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
    expect(page.locator("#figures")).to_have_text(re.compile("^No score.*only glass"))
    page.evaluate(SETTLED)
    page.get_by_role("button", name="broken").click()
    expect(page.locator("#figures")).to_contain_text("is not an image")
    expect(page.locator("#notices")).to_contain_text("could not be opened")
    expect(page.locator("#draw-panel")).to_be_hidden()
