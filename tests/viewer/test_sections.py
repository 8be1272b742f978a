"""A registered section beside the slide, and the maps of other commands."""

import numpy as np
import pandas as pd
import pytest
import shapely
from playwright.sync_api import expect

import ki67dask
from ki67dask.registration.transform import read_transform
from tests.he.classifiers import save_brightness_classifier
from tests.rendering.pair import render_pair
from tests.viewer.driving import SETTLED, drag, edits_made, jump, on_screen, opened, picture


@pytest.fixture(scope="module")
def pair(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("pair")
    he, ki67 = folder / "he.tif", folder / "ki67.tif"
    truth = render_pair(he, ki67, (1400, 1600), seed=1, angle=130, mirror=True)
    ki67dask.score(ki67, folder / "scores", client=client)
    ki67dask.register(he, ki67, folder / "pair", client=client)
    model = save_brightness_classifier(folder / "model.safetensors")
    ki67dask.he_predict(he, folder / "predicted", model=model, client=client)
    return folder, truth


@pytest.fixture
def page(browser, pair):
    folders = [pair[0] / name for name in ("scores", "pair", "predicted")]
    with ki67dask.view(*folders, browser=False) as viewer, opened(browser, viewer.url) as page:
        yield page


def around(page, place, pane):
    x, y = on_screen(page, place, pane).astype(int)
    return picture(page)[y - 3 : y + 4, x - 3 : x + 4].mean(axis=(0, 1))


def test_the_other_pane_follows_and_shows_the_same_tissue(page, pair):
    folder, truth = pair
    he = ki67dask.open_slide(folder / "he.tif").read()
    transform = read_transform(folder / "pair" / "transform.safetensors")
    middle = truth([800, 700])
    page.keyboard.press("h")
    page.get_by_label("Zoom in").click()
    page.get_by_label("Zoom in").click()
    frame = page.evaluate(SETTLED)
    steps = np.linspace(-150, 150, 15) / frame["zoom"]
    places = middle + np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    screen = picture(page)[..., 1]
    shown = [
        screen[y - 9 : y + 9, x - 9 : x + 9].mean()
        for x, y in on_screen(page, places, "#other").astype(int)
    ]
    side = int(9 / frame["zoom"])
    true = [
        he[y - side : y + side, x - side : x + side, 1].mean()
        for x, y in transform.to_fixed(places).astype(int)
    ]
    assert np.corrcoef(shown, true)[0, 1] > 0.8


def test_an_outline_drawn_on_he_counts_on_the_slide(page, pair):
    folder, truth = pair
    nuclei = pd.read_parquet(folder / "scores" / "ki67" / "nuclei.parquet")
    corners = truth([(400, 300), (1200, 300), (1200, 1000), (400, 1000)])
    inside = shapely.contains_xy(shapely.Polygon(corners), nuclei.x, nuclei.y).sum()
    page.evaluate(SETTLED)
    page.keyboard.press("i")
    drag(page, on_screen(page, corners, "#other"))
    edits_made(page, 1)
    expect(page.locator("#saved")).to_have_text("All saved")
    row = ki67dask.open_results(folder / "scores").scores.iloc[0]
    assert row.positive + row.negative == pytest.approx(inside, rel=0.03)


def test_a_map_of_the_other_section_lies_over_its_tissue(page, pair):
    folder, truth = pair
    patches = pd.read_csv(folder / "predicted" / "he" / "patches.csv").dropna(subset="call")
    patch = patches.iloc[np.hypot(patches.x - 800, patches.y - 700).argmin()]
    place = truth([patch.x + patch.width / 2, patch.y + patch.height / 2])
    page.get_by_role("tab", name="Layers").click()
    for layer in ("Nuclei", "Other cells", "Nuclei left out"):
        page.get_by_label(layer, exact=True).uncheck()
    jump(page, *place)
    mapped = around(page, place, "#stage")
    page.get_by_label("Other maps", exact=True).uncheck()
    colour = {"low": (0, 114, 178), "high": (213, 94, 0)}[patch.call]
    assert mapped == pytest.approx((around(page, place, "#stage") + colour) / 2, abs=8)
