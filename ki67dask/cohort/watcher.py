"""How a command tells of its progress."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ki67dask.regions.row import SlideRegions
    from ki67dask.scoring.row import SlideScore


@dataclass(frozen=True)
class Progress:
    """How far a run has come with the slides that needed work."""

    done: int
    total: int
    pixels: int = 0  # of those done, at full resolution
    seconds: float = 0
    seconds_left: float | None = None


class Watcher:
    """Told what a job is doing, in the caller's thread. Override what you want to hear.

    Examples
    --------
    >>> class Printer(ki67dask.Watcher):
    ...     def slide_done(self, score):
    ...         print(score.slide, score.status)
    >>> _ = ki67dask.score("slide.svs", "results", watcher=Printer())
    slide scored
    """

    def note(self, text: str) -> None:
        """The dashboard's address, the room that a job needs, and the like.

        A cluster that the job has started may call this from another thread.
        """

    def progress(self, step: str, done: int, total: int) -> None:
        """The tasks of one step; in a cohort, of the slide that has been running longest."""

    def slide_done(self, score: SlideScore) -> None: ...

    def regions_done(self, row: SlideRegions) -> None: ...

    def pace(self, pace: Progress) -> None: ...
