import numpy as np
import pandas as pd

import ki67dask
from benchmarks.he_learning import against_truth, true_percent
from ki67dask import Box
from tests.he.classifiers import published_weights, save_dataset
from tests.rendering.pair import render_pair


def test_ki67_is_learnt_from_rendered_morphology_and_called_on_a_new_patient(client, tmp_path):
    """benchmarks/he_learning.py in small, with the rendered truth for labels."""
    weights, rows, patches = published_weights(), [], []
    for seed, split in enumerate(["train", "train", "validation", "test", "new"]):
        he = tmp_path / f"{seed}.tif"
        truth = render_pair(
            he, tmp_path / "ki67.tif", (768, 768), seed=seed, percent=45, spread=3, ki67_mpp=4
        )
        rgb = ki67dask.open_slide(he).read()
        for box in Box(0, 0, 768, 768).tiles(96):
            if truth.in_tumour((box.x0 + 48, box.y0 + 48)):
                percent = true_percent(truth, box.x0, box.y0, 96)
                label = "low" if percent < 30 else "high" if percent > 60 else ""
                rows.append({"patient": f"p{seed}", "label": label, "split": split})
                patches.append(rgb[box.slices])
    data = save_dataset(tmp_path / "data", pd.DataFrame(rows), np.stack(patches))
    result = ki67dask.he_train(data, tmp_path / "model", weights=weights, epochs=8)
    assert result["test"]["auc"] >= 0.9
    right = against_truth({he: truth}, tmp_path / "model", tmp_path / "out", client=client)
    assert np.mean([np.mean(one) for one in right]) >= 0.85
