"""These workers declare a GPU but see no device, so they give the CPU's answer."""

import json
from collections import Counter

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream, get_worker

import ki67dask
from ki67dask import Settings, UsageError
from ki67dask.cluster.local import local_cluster
from ki67dask.inference.plugins import GpuTest
from tests.scenes import save

SETTINGS = Settings(method="nuclei", block_px=512)


@pytest.fixture(scope="module")
def mixed():
    with local_cluster(1, gpus=["-1"]) as client:
        yield client


@pytest.fixture
def slide(scene, tmp_path):
    return ki67dask.open_slide(save(tmp_path / "a.png", scene.rgb), mpp=0.5)


def network_workers(client, work):
    with get_task_stream(client) as stream:
        work()
    names = {address: w["name"] for address, w in client.scheduler_info()["workers"].items()}
    return [names[t["worker"]] for t in stream.data if t["key"][0].startswith("find_nuclei")]


def test_a_gpu_that_cannot_be_used_is_named_and_takes_no_work_from_the_cpus(scene, mixed, tmp_path):
    class Listener(ki67dask.Watcher):
        def note(self, text):
            notes.append(text)

    notes, out = [], tmp_path / "out"
    slide = ki67dask.open_slide(save(tmp_path / "a.png", np.tile(scene.rgb, (2, 2, 1))), mpp=0.5)
    with pytest.raises(UsageError, match="cannot use"):
        ki67dask.score(slide, out, settings=Settings(device="gpu"), client=mixed)
    ran = network_workers(
        mixed,
        lambda: ki67dask.score(slide, out, settings=SETTINGS, client=mixed, watcher=Listener()),
    )
    assert "cpu-0" in ran
    assert "so the network runs on the CPUs" in notes[0]


def test_a_users_detector_goes_to_the_gpu_whatever_pytorch_says(slide, mixed):
    def detector(tiles):
        return [[(100, 100, get_worker().name == "gpu-0")]] * len(tiles)

    with dask.config.set(scheduler=mixed):
        nuclei = ki67dask.detect_nuclei(ki67dask.prepare(slide, block_px=512), detector=detector)
        assert np.unique(nuclei.label.compute()).tolist() == ["positive"]


def pass_the_test():
    from ki67dask.inference import device

    device.gpu_fault = lambda: ""


@pytest.fixture
def passed(mixed):
    mixed.run(pass_the_test)
    if GpuTest.name in mixed.cluster.scheduler.worker_plugins:
        mixed.unregister_worker_plugin(GpuTest.name)


def name_the_device_by_its_worker():
    from ki67dask.inference.device import Device

    Device.__str__ = lambda device: get_worker().name


@pytest.mark.usefixtures("passed")
def test_in_a_cohort_only_the_networks_blocks_leave_a_slides_worker(scene, mixed, tmp_path):
    paths = [save(tmp_path / f"{n}.png", scene.rgb[n : 400 + n, :400]) for n in range(8)]
    mixed.run(name_the_device_by_its_worker)
    with get_task_stream(mixed) as stream:
        rows = ki67dask.score(paths, tmp_path / "out", mpp=0.5, client=mixed)
    assert set(rows.status) == {"scored"}
    for record in (tmp_path / "out").glob("*/record.json"):
        assert json.loads(record.read_text())["devices"] == ["gpu-0"]
    names = {address: w["name"] for address, w in mixed.scheduler_info()["workers"].items()}
    ran = Counter((t["key"][0].partition("-")[0], names[t["worker"]]) for t in stream.data)
    assert 0 < (on_cpu := ran["slide", "cpu-0"]) < 8
    assert ran == {
        ("slide", "cpu-0"): on_cpu,
        ("slide", "gpu-0"): 8 - on_cpu,
        ("find_nuclei", "gpu-0"): on_cpu,
    }


@pytest.mark.usefixtures("passed")
def test_a_gpu_that_passes_takes_all_the_networks_tasks(slide, mixed, client, tmp_path):
    ran = network_workers(
        mixed, lambda: ki67dask.score(slide, tmp_path / "gpu", settings=SETTINGS, client=mixed)
    )
    assert ran == ["gpu-0"] * 2
    with dask.config.set(scheduler=mixed):
        nuclei = ki67dask.detect_nuclei(ki67dask.prepare(slide, block_px=512))
        assert network_workers(mixed, nuclei[nuclei.x > 0].x.mean().compute) == ["gpu-0"] * 2
    ki67dask.score(slide, tmp_path / "cpu", client=client)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / out / "a" / "nuclei.parquet") for out in ("gpu", "cpu"))
    )


def test_asking_for_a_gpu_that_no_worker_has_fails_at_once(scene, score, tmp_path):
    with pytest.raises(UsageError, match="no worker has one"):
        score(save(tmp_path / "a.png", scene.rgb), mpp=0.5, device="gpu")
    assert not (tmp_path / "out").exists()
