import json

import cv2
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import ki67dask
from ki67dask import Settings, UsageError
from ki67dask.he.model_file import open_classifier
from ki67dask.nuclei.model_file import BUNDLED_MODEL
from tests.he.classifiers import save_brightness_classifier
from tests.scenes import GLASS, feature, ring, save, save_geojson

# A letter for each 96 px patch: dark or light cells, stroma, or glass. The edge cuts the last ones.
PLAN = ["DDL.SLLD", "LDLLSDDL", "SSLD..LD", "LLLLLLLL"]
CALLS = {"D": "high", "L": "low", "S": ""}


def section():
    pinks = {"D": (205, 80, 170), "L": (240, 170, 215), "S": (235, 130, 190), ".": GLASS}
    rgb = np.array([[pinks[kind] for kind in row] for row in PLAN], np.uint8)
    rgb = rgb.repeat(96, 0).repeat(96, 1)
    for y, x in np.mgrid[8:384:16, 8:768:16].reshape(2, -1).T.tolist():
        if PLAN[y // 96][x // 96] in "DL":
            cv2.circle(rgb, (x, y), 4, (80, 55, 140), cv2.FILLED)
    return rgb[:-10, :-10]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_brightness_classifier(tmp_path_factory.mktemp("model") / "he.safetensors")


@pytest.fixture
def predict(model, client, tmp_path):
    def run(inputs, out="out", **options):
        options = {"model": model, "mpp": 0.5, "client": client} | options
        return ki67dask.he_predict(inputs, tmp_path / out, **options)

    return run


def calls_in(folder):
    table = pd.read_csv(folder / "patches.csv").dropna(subset="call")
    return {(row.x, row.y): row.call for row in table.itertuples()}


def planned(side_px, columns=range(7)):
    cells = [(x, y, CALLS.get(PLAN[y][x])) for x in columns for y in range(3)]
    return {(x * side_px, y * side_px): call for x, y, call in cells if call}


def test_whole_cellular_patches_are_called_where_they_lie_whatever_the_block_size(
    predict, tmp_path
):
    path = save(tmp_path / "a.png", section().repeat(2, 0).repeat(2, 1))
    row = predict(path, mpp=0.25).iloc[0]
    assert calls_in(tmp_path / "out" / "a") == planned(192)
    assert (row.status, row.patches_low, row.patches_high) == ("predicted", 8, 6)
    assert row.share_of_patches_high == pytest.approx(6 / 14, abs=1e-4)
    assert "no Ki67 index" in (tmp_path / "out" / "a" / "report.html").read_text()
    predict(path, "cut", mpp=0.25, block_px=512)
    whole, cut = ((tmp_path / out / "a" / "patches.csv").read_text() for out in ("out", "cut"))
    assert whole == cut


def test_slides_that_cannot_be_called_get_a_reason_and_no_figure(predict, scene, tmp_path):
    slides = {
        "glass": (np.full((200, 200, 3), GLASS, np.uint8), 0.5, "only glass"),
        "ki67": (scene.rgb[:300, :300], 0.5, "not pink"),
        "coarse": (section(), 0.6, "too coarse"),
        "stroma": (np.tile(section()[:96, 288:480], (2, 2, 1)), 0.5, "No whole patch"),
        "unscaled": (section(), "", "no pixel size"),
    }
    lines = [f"{save(tmp_path / f'{n}.png', rgb)},{mpp}" for n, (rgb, mpp, _) in slides.items()]
    (tmp_path / "slides.csv").write_text("\n".join(["path,mpp", *lines]))
    rows = predict(tmp_path / "slides.csv", mpp=None)
    assert rows.status.tolist() == ["no_prediction"] * 4 + ["failed"]
    for message, (*_, words) in zip(rows.message, slides.values(), strict=True):
        assert words in message
    table = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert len(table) == 5
    assert table.filter(like="patches").isna().all(axis=None)
    assert not list(tmp_path.glob("out/*/heat_map.png"))


def test_results_are_reused_or_set_aside_and_never_lost(predict, tmp_path):
    folder, out = tmp_path / "slides", tmp_path / "slides" / "out"
    path = save(folder / "a.png", section())
    (out / "a").mkdir(parents=True)
    (out / "a" / "report.html").write_text("mine")
    name = predict(path, out).folder[0]
    assert name != "a"
    made = (out / name / "patches.csv").stat().st_mtime_ns
    (out / "predictions.csv").write_text("edited")
    assert predict(folder, out).slide.tolist() == ["a"]
    assert (out / name / "patches.csv").stat().st_mtime_ns == made
    assert (out / "predictions-earlier-1.csv").read_text() == "edited"

    roi = save_geojson(tmp_path / "roi.geojson", feature("Polygon", [ring(0, 0, 300, 400)]))
    predict(path, out, roi=roi)
    assert calls_in(out / name) == planned(96, range(3))
    assert calls_in(out / f"{name}-earlier-1") == planned(96)
    assert pd.read_csv(out / "predictions.csv").patches_high.tolist() == [3]
    assert (out / "a" / "report.html").read_text() == "mine"
    with pytest.raises(UsageError, match="another model's results"):
        predict(path, out, model=save_brightness_classifier(tmp_path / "other", low=20))


def test_each_kind_of_model_is_refused_by_the_others_command(predict, model, tmp_path):
    path = save(tmp_path / "a.png", section())
    with pytest.raises(UsageError, match=r"finds nuclei on Ki67 slides.*give one that classes H&E"):
        predict(path, model=BUNDLED_MODEL)
    with pytest.raises(UsageError, match=r"classes H&E patches.*give one that finds nuclei"):
        ki67dask.score(path, tmp_path / "out", settings=Settings(model=model))
    assert not (tmp_path / "out").exists()


def test_a_newer_or_cut_model_is_refused(model, tmp_path):
    save_file({}, tmp_path / "new", {"ki67dask_he": json.dumps({"format_version": 2})})
    with pytest.raises(UsageError, match="newer ki67dask"):
        open_classifier(tmp_path / "new")
    (tmp_path / "cut").write_bytes(model.read_bytes()[:100_000])
    with pytest.raises(UsageError, match="not an H&E classifier, or is damaged"):
        open_classifier(tmp_path / "cut")


def test_real_skin_is_called_in_its_epidermis_and_not_its_dermis(predict, data, tmp_path):
    names = ("CMU-1-Small-Region.svs", "OS-2-vsi.ome.tif")
    rows = predict([data / "slides" / name for name in names], mpp=None)
    assert rows.status.tolist() == ["predicted", "no_prediction"]
    table = pd.read_csv(tmp_path / "out" / rows.folder[0] / "patches.csv").set_index(["x", "y"])
    assert table.call.notna()[1152, 1440]
    assert table.no_call_reason[1920, 2400] == "too few cells"
