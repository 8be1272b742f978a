"""Write scored slides' nuclei and annotations for QuPath."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ki67dask.analysis.file_names import ANNOTATIONS, EXPORT
from ki67dask.cohort.records import RECORD, file_hash, keep_if_edited, read_record
from ki67dask.cohort.results import open_scores
from ki67dask.cohort.store import ResultStore
from ki67dask.errors import Ki67Error, UsageError
from ki67dask.report.qupath import collection
from ki67dask.scoring.nuclei_table import COUNTED, LEFT_OUT, NOT_TUMOUR
from ki67dask.storage.files import make_writable_folder, move, output_lock, remove, staged
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import read_stamped, write_stamped


def export(results: AnyPath, slides: str | Sequence[str] = ()) -> pd.DataFrame:
    """Write `ki67dask-qupath.geojson` into the folder of each slide, or of those named.

    Parameters
    ----------
    results : The output folder of `score`.
    slides : Names, as in scores.csv.

    Returns
    -------
    For each `slide` its `status` ("exported", "skipped" if it has no count of nuclei, or
    "failed"), the `path` written, how many `nuclei` and `annotations` that holds, and a `message`.

    Examples
    --------
    >>> _ = ki67dask.score("slide.svs", "results")
    >>> ki67dask.export("results").status.tolist()
    ['exported']
    """
    out, names = locate(results), [slides] if isinstance(slides, str) else list(slides)
    _slides_to_export(open_scores(out), names)  # Refuse bad input before anything is written.
    make_writable_folder(out)
    rows = []
    row: dict[str, object]
    with output_lock(out):
        store = open_scores(out)
        for name, counted in _slides_to_export(store, names).items():
            row = {"status": "skipped", "message": "It has no count of nuclei; see scores.csv."}
            try:
                row = export_slide(store.folder(name)) if counted else row
            except (OSError, Ki67Error, pa.ArrowException) as error:
                row = {"status": "failed", "message": f"It was not exported ({error})."}
            rows.append({"slide": name} | row)
    columns = ["slide", "status", "path", "nuclei", "annotations", "message"]
    return pd.DataFrame(rows, columns=columns).astype({"nuclei": "Int64", "annotations": "Int64"})


def _slides_to_export(store: ResultStore[Any], names: list[str]) -> dict[str, bool]:
    """Each slide to export, and whether it has a current count of nuclei."""
    counted = {row["slide"]: row.get("ki67_percent") is not None for row in store.rows()}
    if not counted:
        raise UsageError(f"{store.out} holds no results; give the --out folder of `score`.")
    if unknown := [name for name in names if name not in counted]:
        raise UsageError(
            f"{store.out} has no slide named {', '.join(map(repr, unknown))}; use the names in "
            f"its scores.csv, such as {next(iter(counted))!r}."
        )
    return {name: counted[name] for name in names or counted}


def export_slide(folder: Location) -> dict[str, object]:
    record = read_stamped(folder / RECORD)
    if not record or not (folder / COUNTED).exists():
        raise Ki67Error(f"files are missing from {folder}; score the slide again")
    features, message = [], "It was scored by release 0.1.0; score it again for its hot spots."
    if ANNOTATIONS in record["files"]:
        if not (annotations := read_stamped(folder / ANNOTATIONS)):
            raise Ki67Error(
                f"{folder / ANNOTATIONS} was not written by ki67dask; move it, and score again"
            )
        features, message = annotations["features"], ""
    partial = folder / f".{EXPORT}.{uuid4().hex[:12]}.partial"
    sizes = []

    def nuclei() -> Iterator[pa.RecordBatch]:
        """Those that were counted, and those of other types among them."""
        for name in (COUNTED, LEFT_OUT) if record.get("cell_types") else (COUNTED,):
            with (folder / name).open("rb") as source:
                for batch in pq.ParquetFile(source).iter_batches():
                    if name == LEFT_OUT:
                        batch = batch.filter(pc.equal(batch["reason"], NOT_TUMOUR))
                    sizes.append(len(batch))
                    yield batch

    try:
        with staged(partial) as local, local.open("w", encoding="utf-8") as file:
            file.writelines(collection(features, nuclei()))
        keep_if_edited(folder / EXPORT, read_record(folder))
        remove(folder / EXPORT)
        record["sha256"] = record.get("sha256", {}) | {EXPORT: file_hash(partial)}
        write_stamped(folder / RECORD, record)
        move(partial, folder / EXPORT)
    finally:
        with suppress(OSError):
            remove(partial)
    return {
        "status": "exported",
        "path": str(folder / EXPORT),
        "nuclei": sum(sizes),
        "annotations": len(features),
        "message": message,
    }
