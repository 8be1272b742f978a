import json

import numpy as np
import pytest
import torch

import ki67dask
from ki67dask import Settings
from ki67dask.he.imagenet import input_table
from ki67dask.he.model_file import open_classifier
from ki67dask.inference.device import Device, local_device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei.levels import Restaining
from ki67dask.nuclei.model_file import open_model
from ki67dask.optics import Stains
from tests.he.classifiers import dotted_patches, save_dataset, save_random_weights
from tests.scenes import GLASS, render, save, save_marked_set

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_overlapped_batches_give_the_cpus_heat_maps(scene):
    how = Restaining(Stains(GLASS))
    tiles = np.stack([how.encode(scene.rgb[:256, x : x + 256]) for x in range(0, 700, 10)])
    on_cpu, on_gpu = (
        Predictor(open_model().network(), device)(tiles, how.table())
        for device in (Device("cpu", torch.float32, 2), local_device(gpu=True))
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.03, rtol=0.02)


def test_a_local_run_takes_the_gpu_and_agrees_with_the_cpu(scene, tmp_path):
    path = save(tmp_path / "a.png", scene.rgb)
    on_gpu = ki67dask.score(path, tmp_path / "gpu", mpp=0.5)
    on_cpu = ki67dask.score(path, tmp_path / "cpu", mpp=0.5, settings=Settings(device="cpu"))
    record = json.loads((tmp_path / "gpu" / "a" / "record.json").read_text())
    assert record["devices"] == ["cuda float16"]
    assert on_gpu.ki67_percent[0] == pytest.approx(on_cpu.ki67_percent[0], abs=0.2)


def test_training_runs_on_the_gpu(tmp_path):
    marked = save_marked_set(tmp_path, [render((256, 256), seed=seed) for seed in range(3)])
    assert ki67dask.train(*marked, tmp_path / "m", steps=50, device="gpu")["after"]["f1"] > 0.85


def test_the_he_classifier_trains_on_the_gpu_and_agrees_with_the_cpu(tmp_path):
    table, patches = dotted_patches()
    data, start = save_dataset(tmp_path / "d", table, patches), save_random_weights(tmp_path / "w")
    result = ki67dask.he_train(data, tmp_path / "m", weights=start, epochs=6, device="gpu")
    assert (result["device"], result["test"]["auc"]) == ("cuda", 1)
    on_cpu, on_gpu = (
        Predictor(open_classifier(tmp_path / "m").network(), device)(patches, input_table())
        for device in (Device("cpu", torch.float32, 2), local_device(gpu=True))
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.05, rtol=0.02)
