"""Write nuclei to Parquet as they are found, and keep the running counts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ki67dask.files import staged
from ki67dask.locations import Location
from ki67dask.scoring.index import Count

FORMAT_VERSION = 1
COUNTED = "nuclei.parquet"
LEFT_OUT = "nuclei_left_out.parquet"
SCHEMA = pa.schema(
    {
        "x": pa.float64(),
        "y": pa.float64(),
        "label": pa.string(),
        "confidence": pa.float32(),
        "dab_od": pa.float32(),
    },
    {"ki67dask.format_version": str(FORMAT_VERSION)},
)
_REASON = pa.field("reason", pa.string())
DAB_CUTOFFS = np.arange(5, 101) / 100
_SAMPLE = 64


@dataclass(frozen=True)
class Tally:
    count: Count
    left_out: Counter[str]  # by reason
    at_cutoffs: NDArray[np.int64]  # how many counted nuclei reach each of `DAB_CUTOFFS`
    sample: NDArray[np.float64]  # (n, 2) centres of counted nuclei, drawn without regard to class


def write_nuclei(
    parts: Iterable[tuple[NDArray[np.void], NDArray[np.str_]]], folder: Location
) -> Tally:
    """Write nuclei to `COUNTED`, or to `LEFT_OUT` if they come with a reason."""
    positive = total = 0
    left_out: Counter[str] = Counter()
    at_cutoffs, sample = np.zeros(len(DAB_CUTOFFS), np.int64), np.zeros((0, 2))
    with (
        staged(folder / COUNTED) as counted_file,
        staged(folder / LEFT_OUT) as others_file,
        pq.ParquetWriter(counted_file, SCHEMA) as counted,
        pq.ParquetWriter(others_file, SCHEMA.append(_REASON)) as others,
    ):
        for found, reasons in parts:
            out = reasons != ""
            if out.any():
                why = reasons[out].tolist()
                others.write_table(_table(found[out]).append_column(_REASON, [why]))
                left_out.update(why)
            nuclei = found[~out]
            counted.write_table(_table(nuclei))
            positive, total = positive + int(nuclei["positive"].sum()), total + len(nuclei)
            below = np.searchsorted(np.sort(nuclei["dab_od"]), DAB_CUTOFFS.astype(np.float32))
            at_cutoffs += len(nuclei) - below
            sample = np.concatenate([sample, np.column_stack([nuclei["x"], nuclei["y"]])])
            # Ranking by a hash of the place draws the same sample however the parts were cut.
            rank = np.sin(sample[:, 0] * 12.9898 + sample[:, 1] * 78.233) * 43758.5453 % 1
            sample = sample[np.argsort(rank)[:_SAMPLE]]
    return Tally(Count(positive, total - positive), left_out, at_cutoffs, sample)


def _table(nuclei: NDArray[np.void]) -> pa.Table:
    labels = pa.array(["negative", "positive"]).take(nuclei["positive"].astype(np.int8))
    columns = [labels if name == "label" else nuclei[name].copy() for name in SCHEMA.names]
    return pa.table(columns, schema=SCHEMA)
