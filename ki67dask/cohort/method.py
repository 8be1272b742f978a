"""What a command adds to the loop: how to plan a slide, how to run it, and what tables to write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from ki67dask.cohort.inputs import SlideEntry
from ki67dask.cohort.store import RowT
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.storage.files import encodable
from ki67dask.storage.locations import Location

Rows = Sequence[dict[str, Any]]
Writers = Mapping[str, Callable[[Rows, list[str]], str]]


@dataclass(frozen=True)
class Job:
    """The work on one slide, or pair of slides."""

    fingerprint: str  # of all that its results depend on
    # It runs on a worker, and is given an empty folder for its files, and the folder of its
    # measurements if they are current. It returns the slide's record, with its row as "score".
    run: Callable[[Location, Location | None], dict[str, Any]]
    slides: tuple[Slide, ...]
    files: tuple[Location | None, ...] = ()  # others that its worker must see
    measurements: str = ""  # the fingerprint of the method's `measured_files`
    revision: str = ""  # of the reviewer's edits that it applies
    reuses: bool = False  # The plan found those current.
    only_summarises: bool = True  # if it does, so that it reads no pixel but a few crops

    @property
    def pixels(self) -> int:
        """That it will read."""
        quick = self.reuses and self.only_summarises
        return 0 if quick else sum(one.bounds.width * one.bounds.height for one in self.slides)


@dataclass(frozen=True, kw_only=True)
class Method(Generic[RowT]):
    command: str
    row: type[RowT]
    job: Callable[[SlideEntry, Slide, Region | None], Job]  # A `SlideError` fails that slide.
    files: tuple[str, ...]  # that a job may write, beside those below
    measured_files: tuple[str, ...] = ()  # These serve again when only the summary changes.
    needed: Callable[[list[str]], set[str]] = set  # of a record's files, for it to be reused
    keeps_earlier: bool = False  # Outdated results are set aside, and not replaced.
    # The output folder's files, from its rows and the manifests' extra columns. The first is the
    # slides' table. Without any, slides of earlier runs are of no concern.
    tables: Writers = field(default_factory=dict)
    block_px: int = 2048
    # In the folder of a slide whose results are reused, if its files name the patient.
    rename_patient: Callable[[Location, str], None] = lambda folder, patient: None
    announce: Callable[[RowT], None] = lambda row: None

    def failure(self, name: str, message: str, job: Job | None = None) -> RowT:
        row: Callable[..., RowT] = self.row
        mpp = job.slides[0].tabled_mpp if job else None
        return row(name, "", "failed", message=encodable(message), mpp=mpp)
