"""scores.csv, patients.csv and index.html, built from the slides' statuses."""

from ki67dask.report.cohort_page import cohort_page
from ki67dask.scoring import patients
from ki67dask.storage.tables import csv_text
from ki67dask.workflows.ledger import Tables, flat_rows
from ki67dask.workflows.store import COLUMNS

SCORES, PATIENTS, INDEX = "scores.csv", "patients.csv", "index.html"


class CohortTables(Tables):
    names = SCORES, PATIENTS, INDEX

    def contents(self) -> dict[str, str]:
        rows, extras = flat_rows(self._store)
        people = patients.patient_rows(rows)
        return {
            SCORES: csv_text(COLUMNS + extras, [row for row in rows if row["status"] != "waiting"]),
            PATIENTS: csv_text(patients.COLUMNS, people),
            INDEX: cohort_page(rows, people, extras),
        }
