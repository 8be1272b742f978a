import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ki67dask.nuclei.model_file import open_model
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.scoring.matching import pair_up
from ki67dask.synthetic.section import plan_section
from pipelines import train_bundled_model as bundled
from pipelines.bundled_model.batches import Source
from pipelines.bundled_model.grafting import cut_nuclei, grafted_scene
from pipelines.bundled_model.labelling import Labeller
from pipelines.bundled_model.rendered import render_scene, scene_of
from pipelines.bundled_model.variation import MorphologyWithArtefacts
from tests.scenes import render, save_marked_set

PIPELINES = Path(__file__).parents[2] / "pipelines"


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        runpy.run_path(str(PIPELINES / name))["main"]()
        return capsys.readouterr().out

    return run


@pytest.mark.usefixtures("no_new_cluster")
def test_the_nuclei_script_averages_a_patients_cores(script, tmp_path):
    scenes = [render((400, 400), positive_share=share, tumour_cover=1) for share in (0.1, 0.5)]
    manifest, _ = save_marked_set(tmp_path, scenes, patients=["p", "p"])
    mean = re.search(
        r"patient p: ([\d.]+)% over 2", script("score_nuclei.py", manifest, tmp_path / "out")
    )[1]
    assert float(mean) == pytest.approx(sum(scene.truth.percent for scene in scenes) / 2, abs=1.5)


@pytest.mark.usefixtures("no_new_cluster")
def test_the_colour_script_gives_the_ratio_and_patches(script, scene, tmp_path):
    output = script("cluster_colours.py", save_marked_set(tmp_path, [scene])[0], tmp_path / "out")
    assert float(re.search(r"blue\) ([\d.]+)%", output)[1]) == pytest.approx(
        scene.truth.percent, abs=5
    )
    assert "patches of 224 px" in output


def test_the_bundled_models_training_is_repeatable(tmp_path):
    """One short round on rendered scenes, and on scenes grafted from them."""

    def weights():
        scenes = bundled.on_disk(map(render_scene, range(12)))
        grafted = [grafted_scene(seed, [cut_nuclei(scenes)]) for seed in range(2)]
        torch.manual_seed(0)
        network = UVNet(bundled.SHAPE, typed=True)
        stream = bundled.load([Source(scenes, 1), Source(grafted, 1, restain=True)], seed=0)
        bundled.learn(network, bundled.RECIPE, stream, 3, tmp_path / "model")
        bundled.settle(network, stream, 2, tmp_path / "model")
        return open_model(tmp_path / "model").network().head[0].weight

    first = weights()
    assert first.abs().sum() > 0
    assert torch.equal(first, weights())
    assert (open_model().shape, open_model().threshold) == (bundled.SHAPE, bundled.THRESHOLD)


def test_the_labeller_finds_a_scenes_nuclei():
    scene = scene_of(plan_section((250, 250), MorphologyWithArtefacts(), seed=1))
    found = Labeller(open_model().network())(scene.planes.astype(np.float32))
    xy = [np.column_stack([one["x"], one["y"]]) for one in (scene.labels, found)]
    assert (pair_up(*xy, within=3) >= 0).mean() > 0.9


def test_the_papers_recipe_compares_three_networks_two_ways(script, tmp_path, monkeypatch):
    monkeypatch.setattr("ki67dask.analysis.fitting.CORE_PX", 128)  # or most of a tile is padding
    marked = save_marked_set(
        tmp_path, [render((128, 128), seed=s, tumour_cover=1) for s in range(3)]
    )
    rows = script("uvnet_paper.py", *marked, "--minutes", 0.001).splitlines()[1:]
    assert [row[:16].strip() for row in rows[::2]] == ["UV-Net, paper", "U-Net", "UV-Net, default"]
    assert [row[24:33].strip() for row in rows] == ["watershed", "peaks"] * 3
