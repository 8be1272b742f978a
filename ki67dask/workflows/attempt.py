"""One slide's turn in a cohort: whatever goes wrong with it becomes its row."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

from ki67dask.cluster.pool import LOST, Pool
from ki67dask.errors import ClusterError, Ki67Error, WorkerCrashError, is_disk_full
from ki67dask.files import remove
from ki67dask.locations import Location, StorageError
from ki67dask.slides.opener import PIECE_PX, Slide
from ki67dask.workflows.store import WORKING, Row

# A slide has steps that only one worker can do, and they take about as long as this many pixels.
_SERIAL_PIXELS = 8 * PIECE_PX**2


@dataclass(frozen=True)
class NamedSlide:
    name: str
    slide: Slide
    roi: Location | None

    @property
    def pixels(self) -> int:
        return self.slide.bounds.width * self.slide.bounds.height

    @property
    def breadth(self) -> int:
        return 1 + self.pixels // _SERIAL_PIXELS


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
        with suppress(OSError, StorageError):  # The run's end clears up again.
            remove(scratch)
