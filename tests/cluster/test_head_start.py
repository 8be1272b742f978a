import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ki67dask.cli.program import WORKERS_NEED, needed_by_workers
from ki67dask.cluster.local import has_gpu_driver

ASK_A_WORKER = """
import os, sys
from ki67dask.cluster.head_start import head_start
from ki67dask.cluster import local

local.DASHBOARD_PORT, before = 0, dict(os.environ)
with head_start(["colorsys", "wave"]), local.local_cluster(1) as client:
    asking = "'wave' in __import__('sys').modules, __import__('os').environ['MKL_NUM_THREADS']"
    print(*client.submit(eval, asking, {}).result())
changed = {name for name, _ in os.environ.items() ^ before.items()}
print(changed - {"PYTHONHASHSEED", "__DASK_PARENT_PID"})
"""


@pytest.mark.skipif(sys.platform != "linux" or has_gpu_driver(), reason="workers are not forked")
@pytest.mark.parametrize(("folder", "loaded"), [("short", True), ("long" * 30, False)])
def test_workers_start_with_their_modules_or_as_usual(folder, loaded, tmp_path_factory):
    home = tmp_path_factory.mktemp("h")
    (home / "colorsys.py").write_text("open('ran', 'w')")
    (home / folder).mkdir()
    temporary = "/tmp" if loaded else str(home / folder)
    environment = os.environ | {"TMPDIR": temporary}
    command = [sys.executable, "-P", "-c", ASK_A_WORKER]
    run = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == (f"{loaded} 1\nset()\n", "")
    assert not (home / "ran").exists()


def test_the_modules_exist_and_are_loaded_only_for_local_workers():
    assert all(find_spec(name) for names in WORKERS_NEED.values() for name in names)
    assert needed_by_workers(["score", "a.svs", "--out", "b"])
    for line in ("", "--help", "score --help", "score a --scheduler=tcp://b", "info a.svs"):
        assert not needed_by_workers(line.split())


def test_one_small_image_waits_for_no_worker_but_a_table_or_a_slide_does(tmp_path):
    for name, size in (("small.jpg", 10**5), ("slides.csv", 10), ("slide.svs", 10**7)):
        (tmp_path / name).write_bytes(bytes(size))
        for command in ("regions", "he predict"):
            words = [*command.split(), str(tmp_path / name), "--out", "out"]
            assert bool(needed_by_workers(words)) == (name != "small.jpg")
