"""What must not grow with the cohort, by counting operations."""

import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

import ki67dask
from ki67dask import Settings
from ki67dask.cluster.tasks import run_tasks
from ki67dask.cohort import opening
from ki67dask.cohort.scheduling import Queued, run_slides
from ki67dask.cohort.slide_task import SlideTask
from ki67dask.slides.readers import dicom_series
from ki67dask.storage.threads import THREADS, map_in_threads
from tests.cluster.waiting import until
from tests.scenes import save
from tests.slides import writers


def test_the_client_submits_one_task_a_slide_and_whole_equals_shared(
    scene, client, monkeypatch, tmp_path
):
    names = ["first", "second", "last-shared"]
    slides = [save(tmp_path / f"{name}.png", scene.rgb[:200]) for name in names]
    sent, send = [], client._graph_to_futures
    monkeypatch.setattr(
        client, "_graph_to_futures", lambda *a, **k: sent.append(a[1]) or send(*a, **k)
    )
    out, settings = tmp_path / "out", Settings(block_px=512)
    rows = ki67dask.score(slides, out, mpp=0.5, settings=settings, client=client)

    assert list(map(len, sent)) == [1, 1, 1]
    spans = client.cluster.scheduler.extensions["spans"]
    whole, _, shared = (sum(map(len, next(spans.find_by_tags(name)).groups)) for name in names)
    assert whole == 1 < 5 < shared
    assert rows.status.tolist() == ["scored"] * 3
    assert len(rows.drop(columns=["slide", "folder"]).drop_duplicates()) == 1
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(out / n / "nuclei.parquet") for n in names[::2])
    )


@pytest.mark.parametrize("shared", [False, True])
def test_a_slide_stops_and_clears_up_when_the_run_does(shared, client, tmp_path):
    scratch, ended = tmp_path / "scratch", tmp_path / "ended"

    def endless(folder, stored):
        (scratch / "begun").touch()
        try:
            run_tasks("Waiting", time.sleep, [0.5] * 1000)
        finally:
            ended.touch()

    slide = Queued(SlideTask("a", endless, scratch, None), 9, small=not shared)
    with closing(run_slides([slide], client, "run", ki67dask.Watcher(), "")) as ticks:
        next(_ for _ in ticks if (scratch / "begun").exists())
    until(lambda: ended.exists() and not scratch.exists() and not any(client.processing().values()))


def test_the_plan_has_room_for_a_pyramid_on_each_worker(tmp_path, scene):
    plan = ki67dask.plan(save(tmp_path / "a.png", scene.rgb[:64, :64]), tmp_path, mpp=0.5)
    many = replace(plan, jobs=dict.fromkeys(map(str, range(200)), plan.jobs["a"]))
    assert 100 <= many.disk_bytes(100)[1] / plan.disk_bytes(100)[1] <= 120


def test_slides_are_opened_side_by_side_and_planned_in_order(scene, monkeypatch, tmp_path):
    paths = [save(tmp_path / f"{n}.png", scene.rgb[:16, :16]) for n in range(THREADS + 1)]
    paths[3].write_bytes(b"")
    together, open_slide = threading.Barrier(THREADS, timeout=60), opening.open_slide

    def waiting(path, **options):
        if threading.current_thread() is not threading.main_thread():
            together.wait()
            waited.append(path)
        return open_slide(path, **options)

    waited = []
    monkeypatch.setattr(opening, "open_slide", waiting)
    table = ki67dask.plan(paths, tmp_path / "out", mpp=0.5).table()
    assert len(waited) == 2 * THREADS  # once to see which of them `mpp` is for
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
