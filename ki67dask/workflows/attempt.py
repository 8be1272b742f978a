"""One slide's turn in a cohort: whatever goes wrong with it becomes its row."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from uuid import uuid4

from ki67dask.cluster.pool import LOST, Pool
from ki67dask.errors import ClusterError, Ki67Error, WorkerCrashError, is_disk_full
from ki67dask.slides.opener import PIECE_PX, Slide
from ki67dask.storage.files import clear_scratch, make_folder, replace_text
from ki67dask.storage.locations import Location
from ki67dask.workflows.store import WORKING, Row

# A slide has steps that only one worker can do, and they take about as long as this many pixels.
_SERIAL_PIXELS = 8 * PIECE_PX**2
_WANTED = "wanted"  # a file in a slide's scratch folder, for as long as the client waits

Result = TypeVar("Result")


@dataclass(frozen=True)
class NamedSlide:
    name: str
    slide: Slide
    roi: Location | None
    whole: bool = field(default=False, kw_only=True)  # One worker takes it through all its steps.

    @property
    def pixels(self) -> int:
        return self.slide.bounds.width * self.slide.bounds.height

    @property
    def breadth(self) -> int:
        return 1 if self.whole else 1 + self.pixels // _SERIAL_PIXELS


def attempt(
    job: NamedSlide,
    folder: Location,
    pool: Pool,
    work: Callable[[Location], Row],
    failure: Callable[[str], Row],
) -> Row:
    """`work` in a scratch folder. What is raised is not known to be this slide's fault."""
    scratch = folder.parent / WORKING / uuid4().hex
    try:
        return work(scratch)
    except (ClusterError, WorkerCrashError):
        raise
    except Exception as error:
        if is_disk_full(error):
            raise
        if pool.client and pool.client.status != "running":
            raise ClusterError(LOST) from error
        if isinstance(error, Ki67Error):
            return failure(str(error))
        return failure(
            f"{job.slide.path} was not scored ({type(error).__name__}: {error}); run the same "
            "command again, and report this if it comes back."
        )
    finally:
        clear_scratch(scratch)  # The run's end clears up again.


def on_one_worker(
    steps: Callable[[Location, Pool], Result], scratch: Location, pool: Pool
) -> Result:
    """A slide's `steps` as one long task. Dask cannot stop that, so it watches a file of ours."""
    make_folder(scratch)
    replace_text(scratch / _WANTED, "")
    try:
        return pool.run("Scoring", partial(_whole_slide, steps), [scratch])[0]
    finally:
        clear_scratch(scratch / _WANTED)


def _whole_slide(steps: Callable[[Location, Pool], Result], scratch: Location) -> Result:
    def still_wanted(step: str, done: int, total: int) -> None:
        if not (scratch / _WANTED).exists():
            raise Ki67Error(f"{scratch} was removed while in use; run the same command again.")

    try:
        return steps(scratch, Pool(progress=still_wanted))
    finally:
        if not (scratch / _WANTED).exists():  # The client has cleared up already.
            clear_scratch(scratch)
