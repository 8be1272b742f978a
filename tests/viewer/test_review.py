"""Editing and reviewing in the viewer's page."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import ki67dask
from tests.scenes import feature, ring, save_geojson
from tests.viewer.asking import address, read
from tests.viewer.driving import SETTLED, drag, edits_made, jump, on_screen, opened


@contextmanager
def server(folder):
    command = [sys.executable, "-m", "ki67dask", "view", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        try:
            yield run.stdout.readline().split()[-1], run
        finally:
            run.kill()


def test_a_review_outlives_a_killed_server_and_gives_the_tables_of_a_fresh_run(
    browser, study, scored_study, client, tmp_path
):
    blue = pd.read_parquet(study / "b" / "nuclei.parquet").query("label == 'negative'").iloc[99]
    with server(study) as (url, run), opened(browser, url + "#1") as page:
        page.evaluate(SETTLED)
        page.keyboard.press("i")
        drag(page, on_screen(page, [(50, 50), (600, 60), (620, 500), (60, 520)]))
        page.keyboard.press("Escape")
        page.keyboard.press("a")
        expect(page.locator("h1")).to_have_text("b")
        jump(page, blue.x, blue.y)
        page.keyboard.press("f")
        page.mouse.move(*(place := on_screen(page, (blue.x, blue.y))))
        expect(page.locator("#tip")).to_contain_text("Negative")
        page.mouse.click(*place)
        expect(page.locator("#tip")).to_contain_text("Positive")
        page.keyboard.press("2")
        page.keyboard.press("b")
        drag(page, [(300, 150), (500, 150)])
        edits_made(page, 2)
        with opened(browser, url + "#2") as second:
            edits_made(second, 2)
            second.keyboard.press("Control+z")
            expect(page.locator("#history .undone")).to_have_count(1)
        page.get_by_role("button", name="Redo", exact=True).click()
        expect(page.locator("#history .undone")).to_have_count(0)
        page.locator("#slides [value=c]").click()
        expect(page.locator("h1")).to_have_text("c")
        page.keyboard.press("x")
        page.keyboard.type("Fold, and no tumour\n")
        expect(page.locator("h1")).to_have_text("b")
        run.kill()  # before the tables have that
        expect(page.locator("#notices")).to_contain_text("run ki67dask view again")
        page.locator("#slides [value=a]").click()
        expect(page.get_by_role("button", name="Accept A")).to_be_visible()

    with server(study) as (url, _), opened(browser, url + "#1") as page:
        expect(page.locator("#slide-count")).to_have_text("2 of 3 reviewed")
        expect(page.locator("#verdict")).to_contain_text("Accepted")
        expect(page.locator("#shapes")).to_contain_text("Region 1")
        page.locator("#slides [value=c]").click()
        expect(page.locator("#verdict")).to_contain_text("Excluded: Fold, and no tumour")
        expect(page.locator("#saved")).to_have_text("All saved")

    fresh = shutil.copytree(scored_study / "out", tmp_path / "fresh")
    for name in "abc":
        shutil.copytree(study / name / "edits", fresh / name / "edits")
    rows = ki67dask.score(scored_study / "slides.csv", fresh, client=client)
    assert rows.edits.tolist()[:2] == ["region", "nuclei flipped: 1; areas retyped: 1"]
    for name in ("scores.csv", "patients.csv", "index.html", "a/parts.csv", "b/nuclei.parquet"):
        assert (study / name).read_bytes() == (fresh / name).read_bytes()


def test_shapes_are_drawn_as_meant_reshaped_imported_and_deleted(browser, study, tmp_path):
    def corners():
        (shape,) = read(f"{address(viewer)}/edits")["shapes"].values()
        return np.array(sorted(shape["area"]["coordinates"][0][1:]))

    with ki67dask.view(study, browser=False) as viewer, opened(browser, viewer.url + "#1") as page:
        page.evaluate(SETTLED)
        page.keyboard.press("i")
        drag(page, on_screen(page, [(100, 100), (500, 110)]))  # straight, so one side
        slide = on_screen(page, (550, 400))
        drag(page, [slide, slide + (12, 6)])  # noqa: RUF005
        page.keyboard.down("Shift")
        drag(page, [(600, 300), (640, 330)])
        page.keyboard.up("Shift")
        page.mouse.click(*on_screen(page, (120, 450)))
        edits_made(page, 0)
        page.keyboard.press("Enter")
        edits_made(page, 1)
        wanted = np.array([(100, 100), (120, 450), (500, 110), (550, 400)])
        assert corners() == pytest.approx(wanted, abs=3)

        page.keyboard.press("r")
        drag(page, on_screen(page, [(550, 400), (650, 450)]))
        edits_made(page, 2)
        assert corners() == pytest.approx(np.array([*wanted[:3], (650, 450)]), abs=3)
        page.get_by_label("Delete Region 1").click()
        file = save_geojson(tmp_path / "left.geojson", feature("Polygon", [ring(0, 0, 300, 600)]))
        page.locator("#import-file").set_input_files(file)
        edits_made(page, 4)
        assert corners().tolist() == sorted(ring(0, 0, 300, 600)[1:])

        found = pd.read_parquet(study / "b" / "nuclei.parquet")
        page.locator("#slides [value=b]").click()
        expect(page.locator("h1")).to_have_text("b")
        page.get_by_role("tab", name="Nuclei").click()
        page.locator("#cutoff").evaluate(
            "slider => { slider.value = 0.75; slider.dispatchEvent(new Event('input')) }"
        )
        expect(page.locator("#figures")).to_contain_text("saved · model")
        expect(page.locator("#figures")).to_contain_text(f"{(found.dab_od >= 0.75).sum()} of ")
        edits_made(page, 0)
