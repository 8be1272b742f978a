"""Bring scored slides' results up to date with a reviewer's edits, from the output folder alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ki67dask.analysis.file_names import (
    EXPORT,
    GIVEN_REGION,
    HE_FILES,
    MEASUREMENTS,
    classifier_name,
)
from ki67dask.analysis.he_facts import HeFacts
from ki67dask.analysis.history import History, read_history, stored_revision
from ki67dask.analysis.measurements import Measurements, load_measurements
from ki67dask.analysis.request import MEASURED_FILES, UNREADABLE
from ki67dask.analysis.reviewed import summarise_reviewed
from ki67dask.analysis.settings import Settings
from ki67dask.analysis.summary import Summary
from ki67dask.cluster.tasks import computing_on
from ki67dask.cohort.loop import scratch_space
from ki67dask.cohort.records import RECORD, read_record
from ki67dask.cohort.results import open_scores
from ki67dask.cohort.slide_task import SlideTask
from ki67dask.cohort.store import ResultStore
from ki67dask.cohort.tables import Tables
from ki67dask.errors import Ki67Error, SlideError
from ki67dask.report.page import write_report
from ki67dask.report.result_files import SUMMARY_FILES, write_results
from ki67dask.scoring.row import SlideScore
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region, stored_region
from ki67dask.storage.files import WORKING, clear_scratch, output_lock
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped, versions, write_stamped
from ki67dask.tma.layout import ArrayMap, CoreChoices
from ki67dask.workflows.export import export_slide
from ki67dask.workflows.score_tables import score_tables

Row = dict[str, Any]  # of `ResultStore.rows`
_UNFINISHED = "unfinished"  # a record's revision, until the tables have its row


@dataclass(frozen=True, eq=False)
class ScoredSlide:
    """All that `score` summarised a slide from."""

    slide: Slide
    folder: Location
    record: dict[str, Any]
    measured: Measurements
    region: Region | None
    settings: Settings
    layout: ArrayMap | None
    choices: CoreChoices

    def summarise(self, history: History) -> Summary:
        own = self.record["score"]["model_percent"], self.record["score"]["model_grade"]
        with computing_on(None):
            given = self.slide, self.measured, self.region, self.settings
            return summarise_reviewed(
                *given, history, own, layout=self.layout, choices=self.choices
            )


def current_record(folder: Location, row: Row) -> dict[str, Any] | None:
    """None if the folder's results are not those of `row`, as after a run that failed."""
    record = read_stamped(folder / RECORD)
    current = record and record["fingerprint"] == row["wanted"]
    return record if current and row["status"] in ("scored", "no_score") else None


def open_scored(folder: Location, record: dict[str, Any] | None, slide: Slide) -> ScoredSlide:
    """Raises a `SlideError` that says why, if the slide cannot be summarised again."""
    if record and record["versions"]["ki67dask"] != versions()["ki67dask"]:
        raise SlideError(
            f"Release {record['versions']['ki67dask']} made these results; score the slide again "
            "to edit them."
        )
    if not record or MEASUREMENTS not in record["files"]:
        raise SlideError("Nothing was measured on this slide, so there is nothing to edit.")
    try:
        measured = load_measurements(folder)
    except UNREADABLE as error:
        raise SlideError(
            f"The measurements in {folder} cannot be read; delete them, and score the slide again."
        ) from error
    facts, taught = record["slide"], record["settings"]["cell_types"]
    types_file = taught and folder.parent / classifier_name(taught)
    return ScoredSlide(
        replace(slide, given_mpp=facts["mpp"] if facts["mpp_source"] == "given" else None),
        folder,
        record,
        measured,
        stored_region(folder / GIVEN_REGION) if GIVEN_REGION in record["files"] else None,
        Settings(**record["settings"] | {"cell_types": types_file}),
        record["array_map"] and ArrayMap(**record["array_map"]),
        CoreChoices(**record["core_choices"]),
    )


def is_behind(folder: Location) -> bool:
    """Whether a slide has edits that its results, or the tables, do not show yet."""
    revision = stored_revision(folder)
    return bool(revision and (record := read_record(folder)) and record.revision != revision)


def update_slides(
    out: Location, names: Iterable[str], find: Callable[[Row], Slide]
) -> dict[str, str]:
    """Summarise again those that are behind, and rewrite the tables.

    Returns why any could not be updated.
    """
    faults: dict[str, str] = {}
    revisions: dict[str, str] = {}
    with output_lock(out), scratch_space(out):
        store = open_scores(out)
        tables, rows = Tables(score_tables(out), store), {row["slide"]: row for row in store.rows()}
        for name in names:
            try:
                if name in rows and is_behind(store.folder(name)):
                    revisions[name] = _update_slide(store, rows[name], find(rows[name]))
                    faults.pop(name, None)
                    tables.write_if_due()
            except Ki67Error as error:
                faults[name] = str(error)
        tables.write()
        for name, revision in revisions.items():
            path = store.folder(name) / RECORD
            write_stamped(path, (read_stamped(path) or {}) | {"revision": revision})
    return faults


def _update_slide(store: ResultStore[SlideScore], row: Row, slide: Slide) -> str:
    name, folder = row["slide"], store.folder(row["slide"])
    scored = open_scored(folder, current_record(folder, row), slide)
    history, exported = read_history(folder, slide), (folder / EXPORT).exists()
    task = SlideTask(name, partial(_write, scored, history, row), store.out / WORKING, None)
    if isinstance(outcome := task.run_here(), str):
        raise SlideError(outcome)
    scratch, record = outcome
    kept = (*MEASURED_FILES, *HE_FILES)
    record["sha256"] |= {key: own for key, own in scored.record["sha256"].items() if key in kept}
    record["revision"] = _UNFINISHED
    store.place(name, scratch, record, files=SUMMARY_FILES, measured_files=kept, reuses=True)
    clear_scratch(scratch)
    store.set_row(SlideScore(**record["score"]))
    if exported and record["score"]["ki67_percent"] is not None:
        export_slide(folder)
    return history.revision


def _write(
    scored: ScoredSlide, history: History, row: Row, scratch: Location, _: object
) -> dict[str, Any]:
    summary, old = scored.summarise(history), scored.record
    kept = {key: value for key, value in old.items() if key not in ("files", "ki67dask_format")}
    he = old["he"] and HeFacts(**old["he"])
    record = kept | summary.record(row["slide"], old["score"]["settings_id"], old["marker"], he)
    write_results(scratch, summary, old["marker"])
    write_report(scratch, record, summary, row["patient"])
    return record
