"""Progress on standard error: bars on a terminal, and plain lines when piped."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from rich.table import Column

from ki67dask.cli.output import printable, warn
from ki67dask.cohort.watcher import Progress, Watcher
from ki67dask.scoring.grades import GUIDELINES, shown
from ki67dask.scoring.markers import KI67

if TYPE_CHECKING:
    from ki67dask.regions.row import SlideRegions
    from ki67dask.scoring.row import SlideScore

_SECONDS_BETWEEN_LINES = 10


def _with_interval(*percents: float | None) -> str:
    return "{}% ({}–{})".format(*(shown(percent or 0) for percent in percents))


def describe(score: SlideScore) -> str:
    from ki67dask.quality.flags import area_text  # `convert` need not wait for SciPy.

    parts, marker = [], score.marker or KI67
    if score.ki67_percent is not None and score.positive is not None:
        parts.append(
            f"{marker} index {_with_interval(score.ki67_percent, score.ci_low, score.ci_high)}, "
            f"{score.positive:,} of {score.positive + (score.negative or 0):,} nuclei"
        )
    if marker != KI67 and score.h_score is not None:
        parts.append(f"H-score {score.h_score:.0f}; Allred {score.allred}")
    if score.all_cells_percent not in (None, score.ki67_percent):
        parts.append(f"all cells {shown(score.all_cells_percent or 0)}%")
    if score.hotspot_percent is not None:
        figure = _with_interval(score.hotspot_percent, score.hotspot_ci_low, score.hotspot_ci_high)
        parts.append(f"hot spot {figure} of {score.hotspot_cells:,}")
    if score.grade and score.guideline:
        spans = (
            f" (the interval spans a boundary: {score.grade_spans})" if score.grade_spans else ""
        )
        parts.append(f"{GUIDELINES[score.guideline].title}: {score.grade}{spans}")
    if score.pixel_percent is not None:
        parts.append(f"pixel ratio {score.pixel_percent:.1f}%")
    figures = "; ".join(parts) or score.status.replace("_", " ")
    flags = f"Flags: {score.flags.replace(';', ',')}." if score.flags else ""
    left_out = f"{area_text(score.left_out_mm2)} left out." if score.left_out_mm2 else ""
    notes = filter(None, [f"{score.slide}: {figures}.", score.message, flags, left_out])
    return printable(" ".join(notes))


def describe_regions(row: SlideRegions) -> str:
    from ki67dask.report.regions_page import VERDICTS

    parts = []
    if row.tumour_windows:
        parts.append(f"{row.tumour_windows:,} tumour and {row.normal_windows:,} normal windows.")
    if row.difference is not None:
        interval = f"{row.ci_low:+z.3f} to {row.ci_high:+z.3f}"
        parts.append(f"Tumour minus normal: {row.difference:+z.3f} OD ({interval}).")
    if row.verdict:
        parts.append(f"{VERDICTS[row.verdict]}.")
    if row.f_score is not None:
        parts.append(
            f"F-score {row.f_score:.3f}, accuracy {row.accuracy:.3f} (F-score at the mean density "
            f"{row.mean_f_score or 0:.3f}, by an SVM {row.svm_f_score or 0:.3f})."
        )
    return printable(f"{row.slide}: {' '.join([*parts, row.message])}".rstrip())


def describe_pace(pace: Progress) -> str:
    text = f"{pace.done:,} of {pace.total:,} slides done"
    if pace.seconds_left is None:
        return text
    left = f"about {timedelta(seconds=round(pace.seconds_left))} left"
    return (
        f"{text}; {3600 * pace.done / pace.seconds:,.0f} an hour, "
        f"{pace.pixels / 1e6 / pace.seconds:,.1f} Mpx/s; "
        + (left if pace.done < pace.total else f"took {timedelta(seconds=round(pace.seconds))}")
    )


class Terminal(Watcher):
    def __init__(self, bar: Bar) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=None, visible=False)
        self._step = self._pace = ""
        self._last_line = -float("inf")

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def progress(self, step: str, done: int, total: int) -> None:
        step = printable(step)
        if self._bar.disable:
            self._line("; ".join(filter(None, [self._pace, f"{step} {done}/{total}"])))
        else:
            change = self._bar.update if step == self._step else self._bar.reset
            change(
                self._task,
                description=f"{self._pace}\n{step}".lstrip(),
                completed=done,
                total=total,
                visible=True,
            )
        self._step = step

    def pace(self, pace: Progress) -> None:
        if pace.total > 1:
            self._pace = describe_pace(pace)
            if pace.done == pace.total:
                self.note(self._pace)
            elif self._bar.disable and pace.done:
                self._line(self._pace)

    def _line(self, text: str) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.note(text)

    def slide_done(self, score: SlideScore) -> None:
        if score.status == "failed":
            warn(f"error: {score.message}")
        else:
            print(describe(score), flush=True)

    def regions_done(self, row: SlideRegions) -> None:
        if row.status == "failed":
            warn(f"error: {row.message}")
        else:
            print(describe_regions(row), flush=True)


@contextmanager
def terminal() -> Iterator[Terminal]:
    console = Console(stderr=True)

    def bottom() -> Column:
        return Column(vertical="bottom", no_wrap=True)

    with Bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(12, table_column=bottom()),
        MofNCompleteColumn(table_column=bottom()),
        TimeRemainingColumn(compact=True, table_column=bottom()),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    ) as bar:
        yield Terminal(bar)
