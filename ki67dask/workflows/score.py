"""Score slides into one output folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ki67dask.analysis import file_names as names
from ki67dask.analysis.detect import choose_model
from ki67dask.analysis.history import History, read_history
from ki67dask.analysis.request import MEASURED_FILES, ScoreRequest
from ki67dask.analysis.settings import Settings
from ki67dask.cluster.tasks import report_step
from ki67dask.cohort.arrays import sharing_note, with_maps
from ki67dask.cohort.grouping import find_columns, read_grouping, remember_grouping
from ki67dask.cohort.inputs import Inputs, SlideEntry, gather
from ki67dask.cohort.loop import run_cohort
from ki67dask.cohort.method import Job, Method
from ki67dask.cohort.plan import Plan, make_plan
from ki67dask.cohort.records import rewrite_result
from ki67dask.cohort.remote import Remote
from ki67dask.cohort.results import open_scores
from ki67dask.cohort.study_columns import STUDY_COLUMNS
from ki67dask.cohort.tables import Tables, rows_as_frame
from ki67dask.cohort.watcher import Watcher
from ki67dask.cohort.workers import Workers
from ki67dask.nuclei.detectors import DetectorFunction
from ki67dask.report.page import with_patient, write_report
from ki67dask.report.result_files import SUMMARY_FILES, keep_classifier, write_results
from ki67dask.scoring.markers import KI67, marker_name
from ki67dask.scoring.row import SlideScore
from ki67dask.scoring.teaching import read_classifier
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import versions
from ki67dask.tma.layout import CoreChoices
from ki67dask.workflows.score_tables import cohort_warnings, score_tables

if TYPE_CHECKING:
    from distributed import Client


def score(
    inputs: Inputs,
    out: AnyPath,
    *,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    group_by: str | Sequence[str] | None = None,
    tma: AnyPath | None = None,
    placing: str | None = None,
    settings: Settings | None = None,
    detector: DetectorFunction | None = None,
    workers: int | None = None,
    client: Client | Remote | None = None,
    performance_report: AnyPath | None = None,
    watcher: Watcher | None = None,
) -> pd.DataFrame:
    """Score slides, and write their tables and reports into `out`.

    Parameters
    ----------
    inputs : Slides, folders of slides, or manifests: paths, URLs, `Slide`s or DataFrames.
    out : The output folder. Results in it that are still current are not made again, and a new
        region, cut-off, guideline, hot-spot size or choice of cells needs no new measurement.
    mpp : The pixel size in µm, in place of the files' own. A manifest's value overrides it.
    roi : GeoJSON or XML of the region to count in. A manifest's value overrides it.
    group_by : Columns of the manifest that keep a patient's slides apart in patients.csv, such as
        a time point. `out` remembers them, until others or "patient" are given.
    tma : The map of a tissue microarray. A manifest's value overrides it.
    placing : How that map lies on the slide, where the cores do not settle it; such as "upright".
    detector : As for `detect_nuclei`. Its results are reused only if it has a `version` attribute.
    workers : Processes of the local cluster; by default, as many as cores and memory allow.
    client : A `distributed` client to use instead, or a `Remote` cluster to join or start.
    performance_report : An HTML file for Dask's record of the run; numbered, if it exists.

    Returns
    -------
    These slides' rows of scores.csv. A slide that cannot be read has the status "failed".

    Examples
    --------
    >>> ki67dask.score("slide.svs", "results").status.tolist()
    ['scored']
    """
    settings = settings or Settings()
    device = settings.device if settings.may_use_gpu else "cpu"
    options: dict[str, Any] = {"pytorch": not detector, "performance_report": performance_report}
    with Workers(workers, client, watcher, device, **options) as cluster:
        entries, note = gather(inputs, mpp=mpp, roi=roi, he_roi=True), cluster.watcher.note
        if sharing := sharing_note(entries := with_maps(entries, tma, placing)):
            note(sharing)
        folder, columns = locate(out), find_columns(group_by, entries)
        method = replace(_method(settings, detector, folder), announce=cluster.watcher.slide_done)
        used = *STUDY_COLUMNS, *(columns if group_by else read_grouping(folder))
        if extras := dict.fromkeys(t for one in entries for t, _ in one.extras if t not in used):
            note(f"Columns that are only copied to the tables: {', '.join(extras)}.")

        def entered() -> None:
            """Keep what the viewer needs to summarise again."""
            if group_by:
                remember_grouping(folder, columns)
            if settings.cell_types:
                keep_classifier(folder, read_classifier(locate(settings.cell_types)))

        store = run_cohort(method, entries, folder, cluster, entered=entered)
        for warning in cohort_warnings(store):
            note(warning)
        if performance_report and not cluster.has_started:
            note("No slide needed work, so there is no performance report.")
    return rows_as_frame(store, [entry.name for entry in entries])


def plan(
    inputs: Inputs,
    out: AnyPath,
    *,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    group_by: str | Sequence[str] | None = None,
    tma: AnyPath | None = None,
    placing: str | None = None,
    settings: Settings | None = None,
    detector: DetectorFunction | None = None,
) -> Plan[SlideScore]:
    """What `score` would do with the same arguments. Nothing is written, and no pixel decoded.

    Examples
    --------
    >>> ki67dask.plan("slides/", "new-results").table().action.tolist()
    ['score']
    """
    settings, entries = settings or Settings(), gather(inputs, mpp=mpp, roi=roi, he_roi=True)
    find_columns(group_by, entries := with_maps(entries, tma, placing))  # Refuses as `score` does.
    method, store = _method(settings, detector, locate(out)), open_scores(locate(out))
    Tables(method.tables, store, entries)  # Refuses the same output folders as `score`.
    return replace(make_plan(method, entries, store), keeps_pyramids=settings.keep_pyramids)


def _method(
    settings: Settings, detector: DetectorFunction | None, out: Location
) -> Method[SlideScore]:
    model, model_file = choose_model(settings, detector), settings.model and locate(settings.model)
    types_file = settings.cell_types and locate(settings.cell_types)
    taught = read_classifier(types_file).sha256 if types_file else None

    def job(entry: SlideEntry, slide: Slide, region: Region | None) -> Job:
        if slide.header.colour == "rgb":  # Any other is refused for that, whatever its scale.
            slide.require_mpp()
        history = read_history(entry.folder, slide) if entry.folder else History()
        marker = marker_name(dict(entry.extras).get("marker"))
        own = settings if marker == KI67 else replace(settings, guideline=None)
        request = ScoreRequest(slide, entry.roi, own, model, taught, history, marker=marker)
        choices = CoreChoices(placing=entry.placing or None)
        request = replace(request, layout=entry.layout, core_choices=choices)
        run, files = partial(_score_slide, entry, request), (entry.roi, model_file, types_file)
        fingerprint = request.results_id(region.fingerprint if region else None)
        alone = Job(fingerprint, run, (slide,), files, request.measurements_id, history.revision)
        if not entry.he:
            return alone
        from ki67dask.workflows.score_with_he import with_he  # Most runs need no registration.

        return with_he(alone, entry, request, partial(_score_slide, entry))

    def needed(files: list[str]) -> set[str]:
        with_pyramid = settings.keep_pyramids and names.MEASUREMENTS in files
        return {*files, names.PYRAMID} if with_pyramid else {*files} - {names.PYRAMID}

    return Method(
        command="score",
        row=SlideScore,
        job=job,
        files=(*SUMMARY_FILES, *names.HE_FILES),
        measured_files=MEASURED_FILES,
        needed=needed,
        rename_patient=_rename_patient,
        tables=score_tables(out),
        block_px=settings.block_px,
    )


def _rename_patient(folder: Location, patient: str) -> None:
    rewrite_result(folder / names.REPORT, partial(with_patient, patient=patient))


def _score_slide(
    entry: SlideEntry, request: ScoreRequest, folder: Location, stored: Location | None
) -> dict[str, Any]:
    summary = request.summarise(folder, stored)
    report_step("Writing the report")
    write_results(folder, summary, request.marker)
    record = summary.record(
        entry.name, request.settings_id, request.marker, request.he
    ) | request.record(summary)
    record["versions"] = versions()
    write_report(folder, record, summary, entry.patient)
    return record
