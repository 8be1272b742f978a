import re
import runpy
import sys
from pathlib import Path

import pytest

from ki67dask import Shape
from ki67dask.nuclei.model_file import open_model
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


def test_the_bundled_models_script_is_repeatable(script, tmp_path):
    for name in "ab":
        script("train_bundled_model.py", tmp_path / name, "--fields", 4, "--steps", 3)
    rebuilt, bundled = open_model(tmp_path / "a"), open_model()
    assert rebuilt.sha256 == open_model(tmp_path / "b").sha256
    assert (rebuilt.shape, rebuilt.threshold) == (bundled.shape, bundled.threshold)
    assert rebuilt.shape == Shape()


def test_the_papers_recipe_compares_three_networks_two_ways(script, tmp_path, monkeypatch):
    monkeypatch.setattr("ki67dask.workflows.fitting.CORE_PX", 128)  # or most of a tile is padding
    marked = save_marked_set(
        tmp_path, [render((128, 128), seed=s, tumour_cover=1) for s in range(3)]
    )
    rows = script("uvnet_paper.py", *marked, "--minutes", 0.001).splitlines()[1:]
    assert [row[:16].strip() for row in rows[::2]] == ["UV-Net, paper", "U-Net", "UV-Net, default"]
    assert [row[24:33].strip() for row in rows] == ["watershed", "peaks"] * 3
