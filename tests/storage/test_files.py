import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ki67dask import UsageError
from ki67dask.errors import StorageError
from ki67dask.storage import lease
from ki67dask.storage.files import (
    free_bytes,
    make_folder,
    make_writable_folder,
    move,
    output_lock,
    remove,
    replace_bytes,
    replace_text,
)
from ki67dask.storage.listing import files_below
from ki67dask.storage.locations import locate


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return tmp_path if request.param == "disk" else request.getfixturevalue("remote")


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_S", 0.1)
    monkeypatch.setattr(lease, "STALE_S", 2.0)


def names(folder):
    return [str(file).removeprefix(f"{folder}/") for file in files_below(folder)]


def test_threads_that_replace_one_file_leave_one_whole_version(tmp_path):
    versions = [bytes([number]) * 100_000 for number in range(16)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda content: replace_bytes(tmp_path / "a", content), versions))
    assert (tmp_path / "a").read_bytes() in versions
    assert names(tmp_path) == ["a"]


def test_moving_and_removing_spare_names_that_match_as_patterns(folder):
    for name in ("a[1]/x/y", "a1/x/y", "a[1]b/y", "b1/y", "c?", "cc"):
        make_folder((folder / name).parent)
        replace_text(folder / name, name)
    move(folder / "a[1]", folder / "b[1]")
    move(folder / "c?", folder / "d")
    assert (folder / "b[1]" / "x" / "y").read_text() == "a[1]/x/y"
    assert not (folder / "a[1]").exists()
    for name in ("b[1]", "absent", "*"):
        remove(folder / name)
    assert names(folder) == ["a1/x/y", "a[1]b/y", "b1/y", "cc", "d"]


def test_only_a_disk_has_a_limit(remote, tmp_path):
    assert free_bytes(tmp_path / "not" / "yet") > 0
    assert free_bytes(remote) is None


def test_a_mistyped_bucket_is_refused_and_not_created(s3):
    make_folder(locate("s3://mistyped/out"))
    with pytest.raises(UsageError, match="no bucket"):
        make_writable_folder(locate("s3://mistyped/out"))
    assert not s3.exists("mistyped")


def test_a_second_run_is_refused_until_the_first_ends(folder):
    with output_lock(folder), pytest.raises(UsageError, match="Another"), output_lock(folder):
        pass
    notes = []
    with output_lock(folder, notes.append):
        assert not notes


def test_runs_that_start_together_never_both_write(remote, short_leases):
    inside = []

    def run(number):
        try:
            with output_lock(remote):
                inside.append(number)
                time.sleep(0.3)
                together = len(inside)
                inside.remove(number)
                return together
        except UsageError:
            return 0

    with ThreadPoolExecutor(4) as threads:
        assert max(threads.map(run, range(4))) <= 1


def test_the_lease_of_a_killed_run_is_waited_out(remote, short_leases):
    replace_text(remote / lease.LEASES / "killed", "its last beat")
    notes = []
    with output_lock(remote, notes.append):
        replace_text(remote / "scores.csv", "new")
    assert "Waiting" in notes[0]
    assert names(remote) == ["scores.csv"]


def test_a_run_that_slept_through_a_takeover_writes_no_more(remote, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_S", 3600)
    with output_lock(remote):
        later = time.time() + 60
        monkeypatch.setattr(lease.time, "time", lambda: later)
        replace_text(remote / "scores.csv", "nobody came")
        for file in files_below(remote / lease.LEASES):  # as a run that takes over does
            file.unlink()
        later += 60
        for write in (lambda path: replace_text(path, "stale"), remove):
            with pytest.raises(StorageError, match="took over"):
                write(remote / "scores.csv")
    assert (remote / "scores.csv").read_text() == "nobody came"
