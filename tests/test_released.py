"""All that release 0.2.0 stored still opens, and a new run into its folders loses nothing."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import ki67dask
from ki67dask.nuclei.checkpoint import load_checkpoint
from ki67dask.nuclei.training import FROM_SCRATCH, Trainer
from ki67dask.nuclei.uvnet import UVNet


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released" / "0.2.0", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name", ["zarr2.ome.zarr", "zarr3.ome.zarr", "scored/field/pyramid.ome.zarr"]
)
def test_a_pyramid_holds_its_slides_pixels(name):
    pyramid, pixels = ki67dask.open_pyramid(name), ki67dask.open_slide("field.jpg").read()
    assert pyramid.mpp == (0.5, 0.5)
    assert (pyramid.read(pyramid.bounds) == pixels).all()
    assert (ki67dask.open_slide(name).read() == pixels).all()


def test_a_class_map_holds_the_pixels_that_were_counted():
    classes = ki67dask.open_pyramid("scored/field/stain_classes.ome.zarr").levels[0]
    patches = pd.read_csv("scored/field/patches.csv").query("patch_px == 224")
    assert int((classes == 2).sum()) == patches.negative_px.sum() > 0
    assert set(np.unique(ki67dask.open_pyramid("warped.ome.zarr").levels[0])) == {0, 1, 2, 3}


def test_an_export_is_made_again_as_it_was():
    path = Path("scored/field/ki67dask-qupath.geojson")
    before = json.loads(path.read_text())["features"]
    assert ki67dask.export("scored").status.tolist() == ["exported"]
    after = json.loads(path.read_text())["features"]
    assert [one["geometry"] for one in after] == [one["geometry"] for one in before]


def test_a_transform_carries_points_and_still_knows_its_slides(client):
    table = ki67dask.open_dataset("dataset").table
    carried = ki67dask.open_transform("dataset/pairs/p").to_moving(table[["x", "y"]] + 16)
    assert np.abs(carried - table[["ki67_x", "ki67_y"]]).max(axis=None) < 1e-6
    pd.DataFrame({"x": table.x + 16, "y": table.y + 16}).to_csv("p.csv", index=False)
    ki67dask.carry("dataset/pairs/p", "p.csv", "q.csv", to="moving")
    assert np.abs(pd.read_csv("q.csv")[["x", "y"]] - carried).max(axis=None) < 0.01
    warped = ki67dask.warp("registration", "ki67.jpg", "again.ome.zarr", client=client)
    assert warped.bounds == ki67dask.open_slide("he.jpg").bounds


def test_a_data_set_holds_its_patches_and_can_be_made_again(client):
    dataset, pixels = ki67dask.open_dataset("dataset"), ki67dask.open_slide("he.jpg").read()
    x, y = dataset.table[["x", "y"]].to_numpy(int)[-1]
    assert (dataset.read([30])[0] == pixels[y : y + 32, x : x + 32]).all()
    again = ki67dask.he_dataset("pairs.csv", "dataset", patch_px=32, min_cover=0.9, client=client)
    assert again.pairs[0]["report"] == "pairs/p/report.html"


@pytest.mark.parametrize("table", ["scored/scores", "regions/regions", "predictions/predictions"])
def test_earlier_rows_stay_when_a_slide_is_added(table, client):
    Path("model").write_bytes(gzip.decompress(Path("classifier.safetensors.gz").read_bytes()))
    before, out = pd.read_csv(f"{table}.csv"), Path(table).parent
    source, run, options = {
        "scored": ("field.jpg", ki67dask.score, {}),
        "regions": ("ki67.jpg", ki67dask.compare_regions, {"window_px": 32}),
        "predictions": ("he.jpg", ki67dask.he_predict, {"model": "model"}),
    }[out.name]
    run(shutil.copy(source, "new.jpg"), out, mpp=1.05, client=client, **options)
    after = pd.read_csv(f"{table}.csv")
    assert after.slide[1] == "new"
    assert after.status[1] != "failed"
    kept = before.dropna(axis="columns")
    pd.testing.assert_frame_equal(after[:1][kept.columns], kept, check_dtype=False)


def test_a_checkpoint_restores_its_training():
    with safe_open("training.checkpoint", "pt") as file:
        key = json.loads(file.metadata()["ki67dask_checkpoint"])["key"]
    trainer = Trainer(UVNet(ki67dask.Shape(1, 4, 4)), FROM_SCRATCH, "cpu")
    standing, best = load_checkpoint(Path("training.checkpoint"), key, trainer)
    assert standing.step == 2
    assert best.keys() == trainer.network.state_dict().keys()


def test_an_agreement_is_known_as_ours_and_gives_the_same_figures():
    before = json.loads(Path("agreement/agreement.json").read_text())
    table = pd.read_csv("agreement/agreement.csv")
    table[["slide", "ki67_percent"]].to_csv("ours.csv", index=False)
    table[["slide", "manual_percent"]].to_csv("manual.csv", header=["slide", "ki67_percent"])
    after = ki67dask.agree("ours.csv", "manual.csv", "agreement")
    for name in ("icc", "bias_low", "bias_high"):
        assert after[name] == pytest.approx(before[name])
    assert after["categories"]["net"]["kappa_linear"] == before["categories"]["net"]["kappa_linear"]
