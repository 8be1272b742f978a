import pandas as pd
import pytest
from distributed import get_task_stream

import ki67dask
from ki67dask import Settings, UsageError
from ki67dask.cluster.local import local_cluster
from tests.scenes import save


def model_loads():
    from ki67dask.inference.predictor import _load

    return _load.cache_info().misses


def test_workers_that_declare_a_gpu_take_the_network_and_nothing_else(scene, client, tmp_path):
    """The worker declares the resource but sees no device, so it gives the CPU's answer."""
    path = save(tmp_path / "a.png", scene.rgb)
    settings = Settings(method="nuclei", block_px=512)
    with local_cluster(1, gpus=["-1"]) as mixed:
        with pytest.raises(UsageError, match="cannot use"):
            ki67dask.score(path, tmp_path / "gpu", settings=Settings(device="gpu"), client=mixed)
        with get_task_stream(mixed) as stream:
            ki67dask.score(path, tmp_path / "gpu", mpp=0.5, settings=settings, client=mixed)
        names = {address: w["name"] for address, w in mixed.scheduler_info()["workers"].items()}
        loads = {names[address]: count for address, count in mixed.run(model_loads).items()}
    ran = [(task["key"][0].split("-")[0], names[task["worker"]]) for task in stream.data]
    for step, worker in {
        "read_tiles": "cpu-0",
        "predict_heat": "gpu-0",
        "find_nuclei": "cpu-0",
    }.items():
        assert [name for task, name in ran if task == step] == [worker] * 6
    assert {task for task, name in ran if name == "gpu-0"} == {"predict_heat"}
    assert loads == {"cpu-0": 0, "gpu-0": 1}
    ki67dask.score(path, tmp_path / "cpu", mpp=0.5, client=client)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / out / "a" / "nuclei.parquet") for out in ("gpu", "cpu"))
    )


def test_asking_for_a_gpu_that_no_worker_has_fails_at_once(scene, score, tmp_path):
    with pytest.raises(UsageError, match="no worker has one"):
        score(save(tmp_path / "a.png", scene.rgb), mpp=0.5, device="gpu")
    assert not (tmp_path / "out").exists()
