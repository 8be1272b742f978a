"""Progress on standard error: a bar on a terminal, and plain lines when piped."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ki67dask.workflows.running import Watcher
from ki67dask.workflows.store import SlideScore

_SECONDS_BETWEEN_LINES = 10


def describe(score: SlideScore) -> str:
    parts = []
    if score.ki67_percent is not None and score.positive is not None:
        parts.append(
            f"Ki67 index {score.ki67_percent:.1f}% ({score.ci_low:.1f}–{score.ci_high:.1f}), "
            f"{score.positive:,} of {score.positive + (score.negative or 0):,} nuclei"
        )
    if score.pixel_percent is not None:
        parts.append(f"pixel ratio {score.pixel_percent:.1f}%")
    figures = "; ".join(parts) or score.status.replace("_", " ")
    return f"{score.slide}: {figures}. {score.message}".rstrip()


class Terminal(Watcher):
    def __init__(self, bar: Progress, *, scores: bool) -> None:
        self._bar, self._scores = bar, scores
        self._task = bar.add_task("", total=None, visible=False)
        self._slide = ""
        self._last_line = -float("inf")

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def slide_started(self, name: str, number: int, total: int) -> None:
        self._slide = f"[{number}/{total}] {name}: "

    def progress(self, step: str, done: int, total: int) -> None:
        if not self._bar.disable:
            change = self._bar.update if done else self._bar.reset
            change(
                self._task,
                description=self._slide + step,
                completed=done,
                total=total,
                visible=True,
            )
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.note(f"{self._slide}{step} {done}/{total}")

    def slide_done(self, score: SlideScore) -> None:
        if score.status == "failed":
            self.note(f"error: {score.message}")
        elif self._scores:
            print(describe(score), flush=True)


@contextmanager
def terminal(*, scores: bool = True) -> Iterator[Terminal]:
    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    ) as bar:
        yield Terminal(bar, scores=scores)
