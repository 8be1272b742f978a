import os
import signal
import subprocess
import sys
import time
from functools import partial

import pandas as pd
import psutil
import pytest

import ki67dask
from ki67dask import Ki67Error, Settings
from ki67dask.cluster.local import local_cluster
from ki67dask.cohort import workers
from ki67dask.slides.opener import Slide
from tests.scenes import save
from tests.workflows.faults import Faults

# With these blocks the first slide is split into tasks, and each of the others is one task.
SETTINGS = Settings(method="nuclei", block_px=512)
score = partial(ki67dask.score, mpp=0.5, settings=SETTINGS)


@pytest.fixture(scope="module")
def slides(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    save(folder / "a.png", scene.rgb)
    for number in range(8):
        save(folder / f"b{number}.png", scene.rgb[50 * number :][:300, :300])
    return folder


@pytest.fixture(scope="module")
def undisturbed(slides, client, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert set(score(slides, out, client=client).status) == {"scored"}
    return out


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "once"


@pytest.fixture(scope="module")
def faulty(once):
    with local_cluster(2) as client:
        client.register_plugin(Faults(once))
        yield client


def table(out):
    return (out / "scores.csv").read_text()


def test_a_worker_killed_in_mid_slide_changes_nothing(slides, undisturbed, faulty, once, tmp_path):
    before = set(faulty.nthreads())
    once.touch()
    score(slides / "a.png", tmp_path, client=faulty)
    assert before - set(faulty.nthreads())
    assert table(tmp_path).splitlines() == table(undisturbed).splitlines()[:2]
    nuclei = [pd.read_parquet(out / "a" / "nuclei.parquet") for out in (tmp_path, undisturbed)]
    pd.testing.assert_frame_equal(*nuclei)


def test_a_slide_that_crashes_workers_or_meets_a_bug_fails_alone(
    slides, scene, faulty, monkeypatch, tmp_path
):
    # Dask now blames every task of a dead worker at once, so innocent slides are blamed too.
    monkeypatch.setattr(faulty.cluster.scheduler, "allowed_failures", 0)
    bad = [save(tmp_path / f"{name}.png", scene.rgb[:64, :64]) for name in ("crash", "bug")]
    rows = score([*bad, *sorted(slides.glob("b[0-3].png"))], tmp_path / "out", client=faulty)
    assert rows.status.tolist() == ["failed"] * 2 + ["scored"] * 4
    assert "crash: Workers crashed" in rows.message[0]
    assert "ZeroDivisionError" in rows.message[1]


def test_a_full_disk_stops_the_run_and_keeps_the_table(slides, scene, faulty, tmp_path):
    out = tmp_path / "out"
    score(slides / "b0.png", out, client=faulty)
    before = table(out)
    with pytest.raises(Ki67Error, match="is full; free some room"):
        score(save(tmp_path / "full.png", scene.rgb[:64, :64]), out, client=faulty)
    assert table(out) == before
    assert not (out / ".ki67dask-working").exists()


def test_a_lost_scheduler_stops_the_run_and_blames_no_slide(slides, tmp_path):
    with local_cluster(1) as client:

        class Saboteur(ki67dask.Watcher):
            def progress(self, step, done, total):
                client.close()

        with pytest.raises(Ki67Error, match="scheduler was lost"):
            score(slides, tmp_path, client=client, watcher=Saboteur())
    assert "failed" not in table(tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        pytest.param(lambda pid: os.kill(pid, signal.SIGKILL), -9, id="kill"),
        pytest.param(lambda pid: os.killpg(pid, signal.SIGINT), 130, id="ctrl-c"),
    ],
)
def test_a_run_that_is_stopped_leaves_no_process_and_resumes(
    stop, status, slides, undisturbed, client, tmp_path
):
    options = ["--mpp", "0.5", "--method", "nuclei", "--block-px", "512", "--workers", "1"]
    with psutil.Popen(
        [sys.executable, "-m", "ki67dask", "score", slides, "--out", tmp_path, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert "Ki67 index" in run.stdout.readline()
        children = run.children(recursive=True)
        stop(run.pid)
        errors = run.communicate()[1]
    assert (run.returncode, "Traceback" in errors) == (status, False)
    assert children
    wait_until(lambda: all(map(ended, children)))

    assert set(table(tmp_path).splitlines()) < set(table(undisturbed).splitlines())
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/record.json")}
    score(slides, tmp_path, client=client)
    assert table(tmp_path) == table(undisturbed)
    assert finished
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in undisturbed.iterdir()}


def test_a_repeated_run_reads_no_pixels_and_starts_no_cluster(slides, undisturbed, monkeypatch):
    before = table(undisturbed)
    monkeypatch.delattr(Slide, "reading")
    monkeypatch.delattr(workers, "local_cluster")
    assert set(score(slides, undisturbed).status) == {"scored"}
    assert table(undisturbed) == before
