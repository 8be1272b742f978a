"""What a cohort costs the scheduler and the client: for each task, each slide, and in all.

python -m benchmarks.scheduler [tasks] [slides] [cohort]

Figures are CPU seconds, so other work on the machine moves them little. Slides are rendered.
"""

import argparse
import os
import resource
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import imagecodecs
import numpy as np
import tifffile
from distributed import Client, SubprocessCluster
from ki67dask.cluster.pool import Pool
from ki67dask.workflows.cohort_tables import CohortTables
from ki67dask.workflows.planning import make_plan
from tornado.iostream import IOStream

import ki67dask
from ki67dask.cluster.resources import WORKER_ENVIRONMENT
from ki67dask.cohort.inputs import gather
from ki67dask.cohort.records import RECORD
from ki67dask.cohort.sources import remember_sources
from ki67dask.cohort.store import RESULTS, ResultStore
from ki67dask.geometry import Box
from ki67dask.nuclei.model_file import open_model
from ki67dask.scoring.row import SlideScore
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import plan_section
from ki67dask.synthetic.slide import TILE_PX, photograph, write_tiles
from ki67dask.workflows import flight

FULL_SIZE = (60_000, 80_000)  # at 0.25 µm/px; the middle quarter is tissue
FILE_CALLS = ("os.stat", "os.listdir", "os.scandir", "os.mkdir", "os.replace", "io.open")


def write_slide(path: Path, shape: tuple[int, int]) -> Path:
    """One rendered square is encoded once, and repeated."""
    section = plan_section((1024, 1024), Morphology(), seed=0, margin=0)
    square = photograph(section, Box(0, 0, 1024, 1024), Scanner(), zoom=2)
    parts = [square[box.slices] for box in Box.of_shape(square.shape).tiles(TILE_PX)]
    parts.append(np.full_like(parts[0], 243))
    *tissue, glass = (imagecodecs.jpeg8_encode(np.ascontiguousarray(p), level=90) for p in parts)
    rows, columns = (-(-size // TILE_PX) for size in shape)
    tiles = (
        tissue[row % 4 * 4 + column % 4]
        if rows <= 4 * row + 2 < 3 * rows and columns <= 4 * column + 2 < 3 * columns
        else glass
        for row, column in product(range(rows), range(columns))
    )
    write_tiles(path, tiles, shape, 0.25)
    return path


@contextmanager
def separate_processes() -> Iterator[Client]:
    """A scheduler and one worker, so that each has a CPU clock of its own."""
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    settings = WORKER_ENVIRONMENT | {"DASK_LOGGING__DISTRIBUTED": "error"}
    with (
        patch.dict(os.environ, settings),
        SubprocessCluster(
            **here,
            worker_class="distributed.Worker",
            n_workers=1,
            threads_per_worker=1,
            worker_kwargs=here | {"memory_limit": 0},
        ) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(1)
        yield client


def clocks(client: Client) -> np.ndarray:
    """The client's, the scheduler's and the worker's CPU seconds, and the tasks so far."""
    scheduler, tasks = client.run_on_scheduler(
        lambda dask_scheduler: (time.process_time(), dask_scheduler.n_tasks)
    )
    (worker,) = client.run(time.process_time).values()
    return np.array([time.process_time(), scheduler, worker, tasks])


def spent(client: Client, work) -> np.ndarray:
    """As `clocks`, for `work`. Heartbeats and polling go by the second, and are taken off."""
    before, began = clocks(client), time.monotonic()
    work()
    after, seconds = clocks(client), time.monotonic() - began
    Pool(client).run("Waiting", time.sleep, [5])
    idle = (clocks(client) - after) * [1, 1, 1, 0] * seconds / 5
    return (after - before - idle).clip(0)


def tasks(client: Client, count: int = 2000) -> None:
    cost = spent(client, lambda: Pool(client).run("Nothing", abs, range(count))) * 1000 / count
    print("An empty task: client {:.2f} ms, scheduler {:.2f} ms, worker {:.2f} ms".format(*cost))


def slide(client: Client, path: Path, *, whole: bool) -> None:
    out, moved = path.with_suffix(""), Counter()

    def counting(method: str):
        original = getattr(IOStream, method)

        def counted(stream, buffer):
            count = original(stream, buffer)
            moved[method] += count or 0
            return count

        return patch.object(IOStream, method, counted)

    settings = ki67dask.Settings(keep_pyramids=True)
    with (
        counting("read_from_fd"),
        counting("write_to_fd"),
        patch.object(flight, "FED_THREADS", 0 if whole else 10**6),
    ):
        cost = spent(client, lambda: ki67dask.score(path, out, settings=settings, client=client))
    with tifffile.TiffFile(path) as file:
        gpx = np.prod(file.pages.first.shape[:2]) / 1e9
    print(
        f"{gpx:.2f} Gpx, {'as one task' if whole else 'in blocks'}: {cost[3]:.0f} tasks; "
        f"client {cost[0]:.2f} s ({cost[0] / gpx:.2f} a Gpx), scheduler {cost[1]:.2f} s, "
        f"worker {cost[2]:.1f} s ({gpx * 1000 / 16 / cost[2]:.1f} Mpx/s of tissue at 0.5 µm/px)"
    )
    sizes = {file: file.stat().st_size for file in out.rglob("*") if file.is_file()}
    passing = [size for file, size in sizes.items() if "pyramid.ome.zarr" in file.parts]
    (worker_mib,) = client.run(peak_mib).values()
    print(
        f"  {moved.total() / 1e6:.1f} MB to and from the client; so far at most {peak_mib()} MiB "
        f"there, and {worker_mib} on the worker\n"
        f"  pyramid {sum(passing) / 1e6:.0f} MB in {len(passing)} files; results "
        f"{(sum(sizes.values()) - sum(passing)) / 1e6:.1f} MB in {len(sizes) - len(passing)}"
    )
    shutil.rmtree(out)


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
    """Links to one small slide, whose results stand for each of theirs."""
    small, slides, out = folder / "small.tif", folder / "slides", folder / "cohort"
    ki67dask.score(write_slide(small, (2048, 2048)), folder / "one", client=client)
    one = ResultStore(folder / "one")
    results = [f for f in one.folder("small").iterdir() if f.name in (RECORD, *RESULTS)]
    slides.mkdir()
    out.mkdir()
    for number in range(count):
        os.link(small, slides / f"{number}.tif")

    large = write_slide(folder / "large.tif", FULL_SIZE)
    with step("Planning one slide of full size", 1):
        ki67dask.plan(large, out)
    print(f"{count:,} small slides:")
    with step("Finding", count):
        entries = gather([slides])
    with step("Planning", count):
        store = ResultStore(out)
        plan = make_plan(entries, store, ki67dask.Settings(), open_model())
    with step("Claiming", count):
        store.claim(plan.claims, plan.settled)
        remember_sources(store, plan)
    for name, file in product(plan.claims, results):
        (store.folder(name) / file.name).symlink_to(file)
    row = vars(one.score_of("small"))
    with step("Statuses", count):
        for name in plan.claims:
            store.set_score(SlideScore(**row | {"slide": name}))
    with step("The tables and index, once", count):
        CohortTables(store, []).write()
    with step("A resumed run", count):
        ki67dask.score(slides, out, client=client)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["tasks", "slides", "cohort"])
    parser.add_argument("--scale", type=float, default=0.5, help="of the sides of a full slide")
    parser.add_argument("--slides", type=int, default=10_000, help="in the cohort")
    options = parser.parse_args()
    with TemporaryDirectory() as name, separate_processes() as client:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        if "tasks" in options.parts:
            tasks(client)
        if "slides" in options.parts:
            first = write_slide(folder / "first.tif", (4608, 4608))  # It pays for the imports.
            ki67dask.score(first, folder / "first", client=client)
            print(f"Before: {peak_mib()} MiB in the client")
            shape = tuple(round(side * options.scale) for side in FULL_SIZE)
            path = write_slide(folder / "slide.tif", shape)
            slide(client, path, whole=False)
            slide(client, path, whole=True)
        if "cohort" in options.parts:
            cohort(client, folder, options.slides)


if __name__ == "__main__":
    main()
