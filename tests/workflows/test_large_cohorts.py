"""What must not grow with the cohort, by counting operations."""

import threading
import time
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest

import ki67dask
from ki67dask import Settings
from ki67dask.cluster.pool import Pool, Workers
from ki67dask.errors import ClusterError
from ki67dask.inference import routing
from ki67dask.slides.readers import dicom_series
from ki67dask.storage.threads import THREADS, map_in_threads
from ki67dask.workflows import flight, planning, slide_job
from ki67dask.workflows.attempt import on_one_worker
from tests.cluster.waiting import until
from tests.scenes import save
from tests.slides import writers


def test_on_a_large_cluster_a_slide_is_one_task_and_scores_the_same(
    scene, client, monkeypatch, tmp_path
):
    monkeypatch.setattr(flight, "FED_THREADS", 1)
    names = ["first-whole", "last-in-blocks"]
    slides = [save(tmp_path / f"{name}.png", scene.rgb[:200, :600]) for name in names]
    out, settings = tmp_path / "out", Settings(block_px=512)
    rows = ki67dask.score(slides, out, mpp=0.5, settings=settings, client=client)

    spans = client.cluster.scheduler.extensions["spans"]
    whole, split = (sum(map(len, next(spans.find_by_tags(name)).groups)) for name in names)
    assert whole == 1
    assert split > 5
    assert rows.status.tolist() == ["scored"] * 2
    assert len(rows.drop(columns=["slide", "folder"]).drop_duplicates()) == 1
    pd.testing.assert_frame_equal(*(pd.read_parquet(out / n / "nuclei.parquet") for n in names))


def test_a_slide_stays_in_blocks_if_it_needs_a_gpu_worker(scene, monkeypatch, tmp_path):
    monkeypatch.setattr(routing, "workers_of", lambda *_, **__: Workers(["g"], ["c"], 2))
    path = save(tmp_path / "a.png", scene.rgb[:64, :64])
    for device, whole in (("auto", False), ("cpu", True)):
        (job,) = ki67dask.plan(path, tmp_path, mpp=0.5, settings=Settings(device=device)).jobs
        assert slide_job.as_whole(job, Pool()).whole == whole


def test_a_whole_slide_stops_and_clears_up_when_the_run_does(client, tmp_path):
    pool, scratch, ended = Pool(client), tmp_path / "scratch", tmp_path / "ended"

    def endless(folder, own):
        try:
            (folder / "begun").touch()
            own.run("Waiting", time.sleep, [0.01] * 10**4)
        except ki67dask.Ki67Error:
            ended.touch()

    def interrupt():
        until((scratch / "begun").exists)
        pool.stop.set()

    threading.Thread(target=interrupt).start()
    with pytest.raises(ClusterError):
        on_one_worker(endless, scratch, pool)
    until(lambda: ended.exists() and not scratch.exists())


def test_the_plan_has_room_for_a_pyramid_on_each_worker(tmp_path, scene):
    plan = ki67dask.plan(save(tmp_path / "a.png", scene.rgb[:64, :64]), tmp_path, mpp=0.5)
    (job,) = plan.jobs
    header = replace(job.slide.header, levels=((40_000, 30_000),))
    large = replace(job, slide=replace(job.slide, header=header))

    def passing(slides, threads):
        plan.jobs = [replace(large, name=str(number)) for number in range(slides)]
        return plan.disk_bytes(threads)[1]

    assert passing(200, 2) == 2 * passing(1, 2)
    assert 100 <= passing(200, 100) / passing(1, 2) <= 120


def test_slides_are_opened_side_by_side_and_planned_in_order(scene, monkeypatch, tmp_path):
    paths = [save(tmp_path / f"{n}.png", scene.rgb[:16, :16]) for n in range(THREADS + 1)]
    paths[3].write_bytes(b"")
    together, open_slide = threading.Barrier(THREADS, timeout=60), planning.open_slide

    def waiting(path, **options):
        if threading.current_thread() is not threading.main_thread():
            together.wait()
            waited.append(path)
        return open_slide(path, **options)

    waited = []
    monkeypatch.setattr(planning, "open_slide", waiting)
    table = ki67dask.plan(paths, tmp_path / "out", mpp=0.5).table()
    assert len(waited) == THREADS
    assert table.slide.tolist() == [path.stem for path in paths]
    assert table.index[table.action == "fail"].tolist() == [3]
    assert "it is empty" in table.message[3]


def test_a_folder_of_dicom_slides_is_not_listed_for_each(scene, monkeypatch, tmp_path):
    folder, listed, files_in = tmp_path / "flat", Counter(), dicom_series.files_in
    for series in range(THREADS + 1):
        writers.dicom(folder, scene.rgb[:64, :64], series=str(series + 1))
    monkeypatch.setattr(dicom_series, "files_in", lambda at: listed.update([at]) or files_in(at))
    assert len(ki67dask.plan(folder, tmp_path / "out").jobs) == THREADS + 1
    assert listed == {folder: 2}  # to find them, and to open them
    writers.dicom(folder, scene.rgb[:64, :64], series="99")
    assert len(ki67dask.plan(folder, tmp_path / "out").jobs) == THREADS + 2


def test_of_errors_side_by_side_the_first_item_s_is_raised():
    later_failed = threading.Event()

    def fail(number):
        if number == 2:
            later_failed.wait(60)
        elif number == 5:
            later_failed.set()
        else:
            return
        raise ValueError(number)

    with pytest.raises(ValueError, match="2"):
        map_in_threads(fail, range(100))


def test_an_error_begins_no_more_reads():
    begun = []

    def slow(number):
        begun.append(number)
        time.sleep(0.01 / number)

    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda number: slow(min(number, 1)), range(10**4))
    assert len(begun) < 10**4
