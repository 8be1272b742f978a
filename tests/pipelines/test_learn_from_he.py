import runpy
import sys
from pathlib import Path

import pytest

from ki67dask.he.dataset import open_dataset
from ki67dask.he.model_file import open_classifier
from tests.he.classifiers import save_random_weights
from tests.rendering.pair import render_pair

SCRIPT = Path(__file__).parents[2] / "pipelines" / "learn_from_he.py"


@pytest.mark.usefixtures("no_new_cluster")
def test_the_script_goes_from_pairs_to_a_tested_classifier(monkeypatch, capsys, tmp_path):
    rows = ["he,ki67,patient"]
    for seed in range(3):
        he, ki67 = tmp_path / f"he{seed}.tif", tmp_path / f"ki67{seed}.tif"
        render_pair(he, ki67, (600, 600), seed=seed, percent=45, spread=2, mpp=1.6)
        rows.append(f"{he.name},{ki67.name},patient {seed}")
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    weights, out = save_random_weights(tmp_path / "weights.safetensors"), tmp_path / "out"
    words = [
        SCRIPT,
        tmp_path / "pairs.csv",
        out,
        "--patch-px=64",
        "--epochs=1",
        "--weights",
        weights,
    ]
    monkeypatch.setattr(sys, "argv", list(map(str, words)))
    runpy.run_path(str(SCRIPT))["main"]()

    table, output = open_dataset(out / "dataset").table, capsys.readouterr().out
    assert sorted(table.groupby("patient").split.agg("unique").str.join("")) == [
        "test",
        "train",
        "validation",
    ]
    tested = ((table.split == "test") & (table.label != "")).sum()
    assert f"Test split: {tested} patches; unseen patients: 1" in output
    assert "always the majority: accuracy" in output
    assert open_classifier(out / "he.safetensors").card.patch_px == 64
