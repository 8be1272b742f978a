"""The tables of `score`, which the command and the viewer both write from the slides' rows."""

from functools import partial
from typing import Any

from ki67dask.cohort.cores import CORES, cores_table, with_cores
from ki67dask.cohort.grouping import read_grouping
from ki67dask.cohort.method import Rows, Writers
from ki67dask.cohort.store import ResultStore
from ki67dask.cohort.tables import flat_rows, slides_table
from ki67dask.report.cohort_page import cohort_page
from ki67dask.scoring import patients
from ki67dask.scoring.batches import batch_note
from ki67dask.scoring.row import SCORES, SlideScore
from ki67dask.storage.locations import Location
from ki67dask.storage.tables import csv_text


def score_tables(out: Location) -> Writers:
    def patients_table(rows: Rows, _: list[str]) -> str:
        pooled = _patients(out, rows)
        return csv_text(patients.columns_of(pooled), pooled)

    return {
        SCORES: partial(slides_table, SlideScore),
        "patients.csv": patients_table,
        CORES: cores_table,
        "index.html": lambda rows, extras: cohort_page(rows, _patients(out, rows), extras),
    }


def cohort_warnings(store: ResultStore[SlideScore]) -> list[str]:
    rows = flat_rows(store)[0]
    notes = patients.pooling_note(_patients(store.out, rows)), batch_note(rows)
    return [note for note in notes if note]


def _patients(out: Location, rows: Rows) -> list[dict[str, Any]]:
    return patients.patient_rows(with_cores(rows), read_grouping(out))
