"""The results of `score`, opened for analysis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ki67dask.analysis.file_names import CLASSES
from ki67dask.cohort.cores import with_cores
from ki67dask.cohort.grouping import read_grouping
from ki67dask.cohort.records import read_record
from ki67dask.cohort.store import ResultStore
from ki67dask.cohort.tables import flat_rows, rows_as_frame
from ki67dask.errors import UsageError
from ki67dask.scoring import patients
from ki67dask.scoring.nuclei_table import COUNTED, SCHEMA
from ki67dask.scoring.row import SlideScore
from ki67dask.slides.pyramid import open_pyramid
from ki67dask.stains.class_map import read_class_map
from ki67dask.storage.locations import AnyPath, Location, locate

if TYPE_CHECKING:
    import dask.dataframe
    import xarray

_NUCLEI = pa.schema([("slide", pa.string()), ("patient", pa.string()), *SCHEMA])


def open_scores(out: Location) -> ResultStore[SlideScore]:
    return ResultStore(out, "score", SlideScore)


@dataclass(frozen=True, eq=False)
class Results:
    """From `open_results`.

    Attributes
    ----------
    scores, patients : scores.csv and patients.csv, as pandas DataFrames.
    nuclei : The counted nuclei of every slide that has an index, as a lazy Dask DataFrame with a
        partition for each slide. It has `slide`, `patient` and the columns of nuclei.parquet.
    """

    folder: Location
    scores: pd.DataFrame
    patients: pd.DataFrame
    _fingerprints: dict[str, str]

    @cached_property
    def nuclei(self) -> dask.dataframe.DataFrame:
        import dask.dataframe

        empty, counted = (
            _NUCLEI.empty_table().to_pandas(),
            self.scores.dropna(subset="ki67_percent"),
        )
        slides = [
            (
                self.folder / row["folder"],
                row["slide"],
                row["patient"],
                self._fingerprints[row["slide"]],
            )
            for row in counted.to_dict("records")
        ]
        if not slides:
            return dask.dataframe.from_pandas(empty)  # type: ignore[no-any-return]
        return dask.dataframe.from_map(_read_nuclei, slides, meta=empty, label="nuclei")  # type: ignore[no-any-return]

    def classes(self, slide: str) -> xarray.DataArray:
        """A slide's class map, as `classify_pixels` gives it."""
        rows = self.scores[self.scores.slide == slide].dropna(subset="pixel_percent")
        if rows.empty:
            raise UsageError(f"{self.folder} has no slide named {slide!r} with a pixel ratio.")
        stored = open_pyramid(self.folder / rows.folder.iloc[0] / CLASSES)
        return stored.labelled(read_class_map(stored), "stain_class")


def open_results(folder: AnyPath) -> Results:
    """Open the output folder of `score`. No nucleus is read until it is asked for.

    Examples
    --------
    >>> _ = ki67dask.score("slide.svs", "results")
    >>> results = ki67dask.open_results("results")
    >>> counts = results.nuclei.groupby("slide").size().compute()
    >>> bool(counts["slide"] == results.scores.positive[0] + results.scores.negative[0])
    True
    """
    store = open_scores(locate(folder))
    if not (rows := flat_rows(store)[0]):
        raise UsageError(f"{store.out} holds no results; give the --out folder of `score`.")
    scores = rows_as_frame(store, [row["slide"] for row in rows if row["status"] != "waiting"])
    pooled = patients.patient_rows(with_cores(rows), read_grouping(store.out))
    people = pd.DataFrame(pooled, columns=patients.columns_of(pooled))
    return Results(store.out, scores, people, {row["slide"]: row["wanted"] for row in rows})


def _read_nuclei(
    slide: tuple[Location, str, str, str], columns: list[str] | None = None
) -> pd.DataFrame:
    folder, name, patient, fingerprint = slide
    if not (record := read_record(folder)) or record.fingerprint != fingerprint:
        raise UsageError(f"{folder} has changed since it was opened; call open_results again.")
    wanted = _NUCLEI.names if columns is None else columns
    with (folder / COUNTED).open("rb") as file:
        source = pq.ParquetFile(file)
        table = source.read([column for column in wanted if column in source.schema.names])
    # The first format has no types or shapes, and all its nuclei are tumour.
    given: dict[str, Any] = {"slide": name, "patient": patient, "cell_type": "tumour"}
    for column in (column for column in wanted if column not in table.schema.names):
        value = pa.scalar(given.get(column), _NUCLEI.field(column).type)
        table = table.append_column(column, pa.repeat(value, source.metadata.num_rows))
    frame: pd.DataFrame = table.select(wanted).to_pandas()
    return frame
