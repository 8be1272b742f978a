import numpy as np
import pandas as pd
import pytest
import shapely

import ki67dask
from ki67dask.regions.expression import MarkerDifference
from tests.regions.livers import liver
from tests.scenes import render, save

NAME = "<img src=x onerror=alert(1)> & <!--<script>"


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    """Windows of 10 columns and 8 rows, the last of each cut short."""
    folder = tmp_path_factory.mktemp("review")
    save(folder / "a.png", liver((250, 310))[0])
    (folder / "m.csv").write_text(f"path,slide\na.png,{NAME}\n")
    row = ki67dask.compare_regions(folder / "m.csv", folder / "out", client=client).iloc[0]
    return folder / "out" / row.folder


@pytest.fixture
def page(browser, folder):
    errors = []
    with browser.new_context(offline=True, viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((folder.parent / "index.html").as_uri())
        page.get_by_role("link", name=NAME).click()
        page.wait_for_selector("#f-score:not(:empty)")
        page.evaluate("() => new Promise(requestAnimationFrame)")
        yield page
    assert not errors


def test_marks_give_an_f_score_and_can_be_saved_and_fed_back(page, folder, client, score, tmp_path):
    assert page.inner_text("h1") == NAME
    box = page.locator("#marked").bounding_box()

    def at(column, row):
        zoom = box["width"] / 310
        return box["x"] + (32 * column + 10) * zoom, box["y"] + (32 * row + 10) * zoom

    windows = pd.read_csv(folder / "windows.csv")
    detected, marked = (
        (windows.region == "tumour").to_numpy().reshape(8, 10),
        np.zeros((8, 10), bool),
    )
    for row in (1, 2, 7):
        page.mouse.move(*at(2, row))
        page.mouse.down()
        page.mouse.move(*at(9, row))
        page.mouse.up()
        marked[row, 2:] = True
    page.mouse.click(*at(4, 2))
    marked[2, 4] = False
    for key in ("ArrowDown", "ArrowDown", "Space", "Shift+ArrowLeft", "Delete", "Control+z"):
        page.keyboard.press(key)
    marked[4, 3:5] = True
    expected = 2 * (marked & detected).sum() / (marked.sum() + detected.sum())
    assert 0 < expected < 1
    assert page.inner_text("#f-score") == f"{expected:.3f}"

    with page.expect_download() as download:
        page.press("#save", "Enter")
    download.value.save_as(marks := tmp_path / "marks.geojson")
    slide = folder.parents[1] / "a.png"
    row = ki67dask.compare_regions(slide, tmp_path / "again", truth=marks, client=client).iloc[0]
    assert row.f_score == pytest.approx(expected, abs=1e-4)
    assert pd.read_csv(tmp_path / "again/a/windows.csv").marked.tolist() == marked.ravel().tolist()
    save(ki67 := tmp_path / "ki67.png", render((250, 310), tumour_cover=1).rgb)
    assert "made for another slide (a.png)" in score(ki67, mpp=0.5, roi=marks).message
    page.goto((tmp_path / "again/a/report.html").as_uri())
    assert page.inner_text("#f-score") == f"{expected:.3f}"


def test_any_marks_are_saved_as_valid_polygons(page):
    marks = np.random.default_rng(0).random((30, 40)) < 0.62
    polygons = page.evaluate("(marks) => outlineOf(marks, 40, 30)", marks.ravel().tolist())
    area = shapely.geometry.shape({"type": "MultiPolygon", "coordinates": polygons})
    assert area.is_valid
    y, x = np.indices(marks.shape) + 0.5
    assert (shapely.contains_xy(area, x, y) == marks).all()


def test_the_verdict_follows_the_threshold_as_the_command_would(page):
    assert page.inner_text("#verdict") == "Over-expressed in the tumour"
    page.press("#slider", "End")
    assert (page.input_value("#threshold"), page.inner_text("#verdict")) == ("1", "No difference")
    rng = np.random.default_rng(0)
    cases = [
        MarkerDifference(0, 0, difference, difference - reach, difference + reach)
        for difference, reach in rng.uniform((-0.15, 0), (0.15, 0.12), (100, 2)).tolist()
    ]
    shown = page.evaluate(
        "(cases) => cases.map((one) => { data.marker = one; return verdictAt(0.05) || null; })",
        [vars(case) for case in cases],
    )
    assert shown == [case.verdict(0.05) for case in cases]
