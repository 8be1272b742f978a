"""Score slides into one output folder. A slide that fails does not stop the others."""

from __future__ import annotations

import errno
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ki67dask.cluster.pool import Pool
from ki67dask.errors import Ki67Error, SlideError
from ki67dask.nuclei.model_file import Model, open_model
from ki67dask.report.page import write_report
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.region import Region, read_region
from ki67dask.workflows.inputs import Entry, gather
from ki67dask.workflows.record import fingerprint, make_record
from ki67dask.workflows.running import Watcher, check_cluster, working_pool
from ki67dask.workflows.score_slide import examine, summarise
from ki67dask.workflows.settings import Settings
from ki67dask.workflows.store import COLUMNS, ResultStore, SlideScore, open_store

if TYPE_CHECKING:
    from distributed import Client

AnyPath = str | PathLike[str]


def score(
    inputs: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    client: Client | None = None,
    watcher: Watcher | None = None,
) -> pd.DataFrame:
    """Score slides, and write their tables and reports into `out`.

    Parameters
    ----------
    inputs : Slides, folders of slides, or manifests.
    out : The output folder. Results in it that are still current are not made again.
    mpp : The pixel size in µm, in place of the files' own. A manifest's comes first.
    roi : QuPath GeoJSON of the region to count in. A manifest's comes first.
    workers : Processes of the local cluster; by default, as many as cores and memory allow.
    client : A running `distributed` cluster to use instead, whose workers see the same files.

    Returns
    -------
    These slides' rows of scores.csv. A slide that cannot be read has the status "failed".
    """
    settings, watcher = settings or Settings(), watcher or Watcher()
    check_cluster(workers, client, settings.device)
    paths = [Path(inputs)] if isinstance(inputs, str | PathLike) else list(map(Path, inputs))
    entries = gather(paths, mpp=mpp, roi=Path(roi) if roi else None)
    model = open_model(settings.model)
    with open_store(Path(out).absolute()) as store:
        run = _Run(store, settings, model, watcher)
        left = run.check(entries)
        if left:
            pixels = sum(slide.bounds.width * slide.bounds.height for _, slide in left)
            device = "cpu" if settings.method == "pixels" else settings.device
            with working_pool(workers, client, watcher, pixels=pixels, device=device) as pool:
                for number, (entry, slide) in enumerate(left, 1):
                    watcher.slide_started(entry.name, number, len(left))
                    run.finish(run.score(entry, slide, pool))
                    store.write_table()
    return pd.DataFrame([asdict(run.scores[entry.name]) for entry in entries], columns=COLUMNS)


@dataclass
class _Run:
    store: ResultStore
    settings: Settings
    model: Model
    watcher: Watcher

    def __post_init__(self) -> None:
        self.scores: dict[str, SlideScore] = {}

    def check(self, entries: list[Entry]) -> list[tuple[Entry, Slide]]:
        """Settle every slide that its header settles, and return those that need work."""
        opened = [_open(entry) for entry in entries]
        stamps = [slide.fingerprint if isinstance(slide, Slide) else None for slide in opened]
        for entry, stamp in zip(entries, stamps, strict=True):
            self.store.check_name(entry.name, entry.path, stamp)
        self.store.drop_renamed({entry.name: entry.path for entry in entries if entry.by_file})
        left = []
        for entry, slide, stamp in zip(entries, opened, stamps, strict=True):
            self.store.claim(entry.name, entry.path, stamp, by_file=entry.by_file)
            if isinstance(slide, SlideError):
                self.finish(self._blank(entry, message=str(slide)))
                continue
            wanted = fingerprint(slide, entry.patient, _region(entry), self.settings, self.model)
            if stored := self.store.reusable(entry.name, wanted):
                self.finish(stored)
            else:
                left.append((entry, slide))
        self.store.write_table()
        return left

    def score(self, entry: Entry, slide: Slide, pool: Pool) -> SlideScore:
        from distributed import KilledWorker

        blank = self._blank(entry, mpp=slide.mpp and round(math.sqrt(math.prod(slide.mpp)), 6))
        settings, model = self.settings, self.model
        try:
            with self.store.scratch(entry.name) as folder:
                found, refusal = examine(slide, _region(entry), settings, model, folder, pool)
                score = summarise(blank, found, refusal, settings)
                record = make_record(score, found, settings, model)
                pool.run("Writing the report", partial(write_report, folder, record), [found])
                self.store.keep(entry.name, folder, record)
                return score
        except SlideError as error:
            return replace(blank, message=str(error))
        except KilledWorker:
            message = (
                f"{entry.path} made its workers crash, or run out of memory; check the file, "
                "or try fewer --workers."
            )
            return replace(blank, message=message)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Ki67Error(
                    f"The disk that holds {self.store.out} is full; free some room and run the "
                    "same command again, which keeps the finished slides."
                ) from error
            raise

    def finish(self, score: SlideScore) -> None:
        self.store.set_score(score)
        self.scores[score.slide] = score
        self.watcher.slide_done(score)

    def _blank(self, entry: Entry, *, message: str = "", mpp: float | None = None) -> SlideScore:
        message = message.encode(errors="backslashreplace").decode()
        folder = self.store.folder(entry.name).name
        return SlideScore(entry.name, entry.patient, "failed", message, mpp, folder=folder)


def _region(entry: Entry) -> Region | None:
    return read_region(entry.roi) if entry.roi else None


def _open(entry: Entry) -> Slide | SlideError:
    try:
        slide = open_slide(entry.path, mpp=entry.mpp)
        if slide.header.colour == "rgb":  # Any other is refused for that, whatever its scale.
            slide.require_mpp()
        if (region := _region(entry)) and not region.touches(slide.bounds):
            raise SlideError(
                f"{entry.roi} leaves nothing of {entry.path} to count; give a region drawn on "
                "this slide, in its full-resolution pixels."
            )
    except Ki67Error as error:  # A link that leads nowhere is this slide's fault, too.
        return SlideError(str(error))
    return slide
