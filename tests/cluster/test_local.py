import signal
import subprocess
import sys

import psutil
import pytest

from ki67dask.cluster.local import worker_count
from ki67dask.cluster.signals import ctrl_c_kept, ctrl_c_put_off
from tests.scenes import save

GIB = 2**30


@pytest.mark.parametrize(
    ("pixels", "cores", "memory", "workers"),
    [(1e10, 8, 32 * GIB, 8), (1e10, 64, 8 * GIB, 5), (1e10, 2, GIB, 1), (1e6, 64, 256 * GIB, 1)],
)
def test_the_cluster_fits_the_cores_the_memory_and_the_job(pixels, cores, memory, workers):
    assert worker_count(pixels, cores=cores, memory_bytes=memory) == workers


def test_nothing_listens_beyond_loopback(client):
    ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in ours for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_a_script_needs_no_main_guard(scene, tmp_path):
    save(tmp_path / "a.png", scene.rgb)
    script = "import ki67dask\nprint(ki67dask.score('a.png', 'out', mpp=0.5).status[0])"
    (tmp_path / "script.py").write_text(script)
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.stdout, run.stderr) == ("scored\n", "")


@pytest.mark.parametrize(("presses", "finished"), [(1, [True]), (2, [])])
def test_ctrl_c_waits_for_the_cluster_to_start_unless_it_is_repeated(presses, finished):
    def start():
        with ctrl_c_put_off():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            started.append(True)

    started = []
    with ctrl_c_kept():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            start()
    assert started == finished
