"""The five commands that take many slides survive the same accidents."""

import pickle
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from distributed import WorkerPlugin

import ki67dask
from ki67dask.cluster.local import local_cluster
from tests.he.classifiers import save_brightness_classifier
from tests.he.test_predict import section
from tests.rendering.pair import render_pair
from tests.scenes import render, save, save_marked_set
from tests.workflows.faults import fatal_once

TABLES = {
    "score": "scores.csv",
    "compare_regions": "regions.csv",
    "evaluate": "evaluation.json",
    "he_dataset": "patches.csv",
    "he_predict": "predictions.csv",
}
# A client that is killed as soon as its first slide is in place.
DOOMED = """
import os, pickle, signal, sys, ki67dask
class Doomed(ki67dask.Watcher):
    def pace(self, pace):
        if pace.done:
            os.kill(os.getpid(), signal.SIGKILL)
command, arguments, options, keys = pickle.load(sys.stdin.buffer)
getattr(ki67dask, command)(*arguments, **options, client=ki67dask.Remote(**keys), watcher=Doomed())
"""


class DiesOnce(WorkerPlugin):
    """The first worker to class pixels or find nuclei, while `once` exists, is killed."""

    def __init__(self, once):
        self.once = once

    def setup(self, worker):
        from ki67dask.slides.pyramid import Pyramid
        from ki67dask.slides.scratch import ScratchImage

        for source in (Pyramid, ScratchImage):
            source.read = fatal_once(source.read, self.once)


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Each command's arguments, for three slides or pairs."""
    folder, rows = tmp_path_factory.mktemp("inputs"), []
    manifest, points = save_marked_set(folder, [render((256, 320), seed=n) for n in range(3)])
    pink = [save(folder / "he" / f"{n}.png", section()[:, 96 * n :]) for n in range(3)]
    for n in range(3):
        he, ki67 = folder / f"he{n}.tif", folder / f"ki67{n}.tif"
        render_pair(he, ki67, (500, 500), seed=n, percent=45, mpp=1.05)
        rows.append({"he": he, "ki67": ki67, "patient": f"p{n}"})
    return {
        "score": ([manifest], {}),
        "compare_regions": ([manifest], {"window_px": 16}),
        "evaluate": ([manifest, points], {}),
        "he_dataset": ([pd.DataFrame(rows)], {"patch_px": 32, "label_by": "pixels"}),
        "he_predict": ([pink], {"model": save_brightness_classifier(folder / "m"), "mpp": 0.5}),
    }


@pytest.fixture(scope="module")
def mortal(tmp_path_factory):
    once = tmp_path_factory.mktemp("faults") / "once"
    with local_cluster(2) as client:
        client.register_plugin(DiesOnce(once))
        yield client, once


@pytest.mark.parametrize("command", TABLES)
def test_a_killed_worker_or_client_ends_with_the_same_table(
    command, calls, client, keys, mortal, tmp_path
):
    (arguments, options), (faulty, once) = calls[command], mortal

    def table(name, client):
        getattr(ki67dask, command)(*arguments, out=tmp_path / name, **options, client=client)
        return (tmp_path / name / TABLES[command]).read_text()

    undisturbed = table("undisturbed", client)
    assert len(undisturbed.splitlines()) > 3
    assert ",failed," not in undisturbed

    once.touch()
    assert table("worker", faulty) == undisturbed
    assert not once.exists()

    given = pickle.dumps((command, arguments, options | {"out": tmp_path / "client"}, keys))
    assert subprocess.run([sys.executable, "-c", DOOMED], input=given).returncode == -9
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("client/**/record.json")}
    assert table("client", client) == undisturbed
    assert finished
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_an_image_that_cannot_be_read_is_named_and_in_no_figure(calls, client, tmp_path):
    manifest, points = calls["evaluate"][0]
    folder = shutil.copytree(manifest.parent, tmp_path / "copy")
    first = folder / pd.read_csv(manifest).path[0]
    first.write_bytes(first.read_bytes()[:2000])
    result = ki67dask.evaluate(folder / manifest.name, folder / points.name, client=client)
    assert "damaged" in result["failed"][first.stem]
    assert len(result["images"]) == 2
