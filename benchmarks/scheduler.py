"""What slides cost the client and the scheduler, and what a huge canvas costs in memory.

python -m benchmarks.scheduler [slides] [sparse] [cohort]

Figures are CPU seconds, so other work on the machine moves them little. Slides are rendered.
"""

import argparse
import os
import resource
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import imagecodecs
import numpy as np
from distributed import Client, SubprocessCluster

import ki67dask
from ki67dask.cluster.resources import GPU, WORKER_ENVIRONMENT
from ki67dask.geometry import Box
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import plan_section
from ki67dask.synthetic.slide import TILE_PX, photograph, write_tiles

FULL_SIZE = (60_000, 80_000)  # at 0.25 µm/px; the middle quarter is tissue
FILE_CALLS = ("os.stat", "os.listdir", "os.scandir", "os.mkdir", "os.replace", "io.open")


def write_slide(path: Path, shape: tuple[int, int], tissue: list[Box], mpp: float = 0.25) -> Path:
    """One rendered square is encoded once, and repeated."""
    side = round(4 * TILE_PX * mpp / 0.5)
    section = plan_section((2048, 2048), Morphology(), seed=0, margin=0)
    square = photograph(section, Box(0, 0, side, side), Scanner(), zoom=round(0.5 / mpp))
    parts = [square[box.slices] for box in Box.of_shape(square.shape).tiles(TILE_PX)]
    parts.append(np.full_like(parts[0], 243))
    *stained, glass = (imagecodecs.jpeg8_encode(np.ascontiguousarray(p), level=90) for p in parts)
    places = {(cell.y0, cell.x0) for box in tissue for cell in box.coarser(TILE_PX).tiles(1)}
    tiles = (
        stained[row % 4 * 4 + column % 4] if (row, column) in places else glass
        for row, column in product(*(range(-(-size // TILE_PX)) for size in shape))
    )
    write_tiles(path, tiles, shape, mpp)
    return path


def quarter_tissue(path: Path, scale: float) -> Path:
    height, width = (round(side * scale) for side in FULL_SIZE)
    middle = Box(width // 4, height // 4, 3 * width // 4, 3 * height // 4)
    return write_slide(path, (height, width), [middle])


@contextmanager
def separate_processes() -> Iterator[Client]:
    """A scheduler and two workers, so that each has a CPU clock of its own."""
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    settings = WORKER_ENVIRONMENT | {"DASK_LOGGING__DISTRIBUTED": "error"}
    with (
        patch.dict(os.environ, settings),
        SubprocessCluster(
            **here,
            worker_class="distributed.Worker",
            n_workers=2,
            threads_per_worker=1,
            worker_kwargs=here | {"memory_limit": 0},
        ) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(2)
        yield client


def clocks(client: Client) -> np.ndarray:
    """The client's, the scheduler's and the workers' CPU seconds, and the tasks so far."""
    scheduler, tasks = client.run_on_scheduler(
        lambda dask_scheduler: (time.process_time(), dask_scheduler.n_tasks)
    )
    workers = sum(client.run(time.process_time).values())
    return np.array([time.process_time(), scheduler, workers, tasks])


def slides(client: Client, path: Path, count: int, title: str) -> None:
    """All of the call is counted, its planning and its waiting too."""
    out, copies = path.with_suffix(""), [path.with_stem(f"copy-{n}") for n in range(count)]
    for copy in copies:
        os.link(path, copy)
    before = clocks(client)
    assert set(ki67dask.score(copies, out, client=client).status) == {"scored"}
    cost = (clocks(client) - before) / count
    files = [file.stat().st_size for file in (out / "copy-0").rglob("*") if file.is_file()]
    print(
        "{}, for each slide: client {:.3f} s, scheduler {:.2f} s, workers {:.1f} s, {:.0f} tasks; "
        "{} files of {:.0f} MB".format(title, *cost, len(files), sum(files) / 1e6)
    )
    shutil.rmtree(out)
    for copy in copies:
        copy.unlink()


async def pretend_to_have_a_gpu(dask_worker) -> None:
    """It is routed to as one that has, and runs the network on its CPU."""
    from ki67dask.inference import device

    device.gpu_fault = lambda: ""
    await dask_worker.set_resources(**{GPU: 1})


def sparse(client: Client, folder: Path, mpp: float) -> None:
    """1 mm² of tissue, half of it near each of two opposite corners."""
    side = round(707 / mpp)
    tissue = [Box(x, y, x + side, y + side) for x, y in ((4096, 4096), (190_464, 90_112))]
    path = write_slide(folder / "sparse.tif", (100_000, 200_000), tissue, mpp)
    began = time.monotonic()
    row = ki67dask.score(path, folder / "sparse", client=client).iloc[0]
    print(
        f"200,000 × 100,000 px at {mpp} µm: {row.positive + row.negative:,} nuclei in "
        f"{time.monotonic() - began:.0f} s; peak MiB: client {peak_mib()}, scheduler "
        f"{client.run_on_scheduler(peak_mib)}, workers {list(client.run(peak_mib).values())}"
    )


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


@contextmanager
def step(name: str, count: int) -> Iterator[None]:
    """Calls in the main thread wait their turn, which on a network disk is what takes the time."""
    in_turn, others = [], []

    def counting(target: str):
        module, function = target.split(".")
        original = getattr(__import__(module), function)

        def counted(*args, **options):
            main = threading.current_thread() is threading.main_thread()
            (in_turn if main else others).append(target)
            return original(*args, **options)

        return patch(target, counted)

    with ExitStack() as stack:
        for target in FILE_CALLS:
            stack.enter_context(counting(target))
        began = time.process_time()
        yield
    print(
        f"  {name}: {time.process_time() - began:.2f} s; file calls a slide: "
        f"{len(in_turn) / count:.1f} in turn, {len(others) / count:.1f} side by side"
    )


def cohort(client: Client, folder: Path, count: int) -> None:
    """Links to one image of glass, on which a worker spends little."""
    small, links, out = (
        write_slide(folder / "small.tif", (512, 512), []),
        folder / "in",
        folder / "out",
    )
    links.mkdir()
    for number in range(count):
        os.link(small, links / f"{number}.tif")
    print(f"{count:,} small slides:")
    with step("Planning", count):
        ki67dask.plan(links, out)
    for name in ("A run", "A run with nothing left to do"):
        with step(name, count):
            ki67dask.score(links, out, client=client)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["slides", "sparse", "cohort"])
    parser.add_argument("--scale", type=float, default=0.5, help="of the sides of a full slide")
    parser.add_argument("--mpp", type=float, default=0.25, help="of the sparse slide")
    parser.add_argument("--slides", type=int, default=1000, help="in the cohort")
    options = parser.parse_args()
    with TemporaryDirectory() as name, separate_processes() as client:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        if "sparse" in options.parts:  # first, since a peak is of the whole run
            sparse(client, folder, options.mpp)
        if "cohort" in options.parts:
            cohort(client, folder, options.slides)
        if "slides" in options.parts:
            slides(client, quarter_tissue(folder / "first.tif", 0.06), 2, "With the imports")
            path = quarter_tissue(folder / "slide.tif", options.scale)
            slides(client, path, 1, "One slide")
            slides(client, path, 4, "Four slides")
            client.run(pretend_to_have_a_gpu, workers=list(client.nthreads())[:1])
            slides(client, path, 1, "One slide, with a worker that declares a GPU")
            slides(client, path, 8, "Eight slides, with that worker")


if __name__ == "__main__":
    main()
