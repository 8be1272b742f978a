"""Write nuclei to Parquet as they are found, and keep the running counts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ki67dask.cell_types import TYPE_NAMES
from ki67dask.geometry import scattered_rank
from ki67dask.scoring.index import Count
from ki67dask.storage.files import staged
from ki67dask.storage.locations import Location

FORMAT_VERSION = 2  # In the first, every nucleus is tumour, and has no measures after `dab_od`.
COUNTED = "nuclei.parquet"
LEFT_OUT = "nuclei_left_out.parquet"
SCHEMA = pa.schema(
    {
        "x": pa.float64(),
        "y": pa.float64(),
        "label": pa.string(),
        "confidence": pa.float32(),
        "dab_od": pa.float32(),
        "cell_type": pa.string(),
        "area_um2": pa.float32(),
        "haematoxylin_od": pa.float32(),
        "elongation": pa.float32(),
        "angle": pa.float32(),
    },
    {"ki67dask.format_version": str(FORMAT_VERSION)},
)
_REASON = pa.field("reason", pa.string())
NOT_TUMOUR = "not_tumour"  # the last reason: these would count with --cells all
DAB_CUTOFFS = np.arange(5, 101) / 100
_SAMPLE = 64


@dataclass(frozen=True)
class Tally:
    count: Count
    left_out: Counter[str]  # by reason
    at_cutoffs: NDArray[np.int64]  # how many counted nuclei reach each of `DAB_CUTOFFS`
    sample: NDArray[np.float64]  # (n, 2) centres of counted nuclei, drawn without regard to class
    by_type: dict[str, Count]  # of the nuclei that are counted, or would be with --cells all

    @property
    def all_cells(self) -> Count:
        counts = self.by_type.values()
        return Count(sum(c.positive for c in counts), sum(c.negative for c in counts))


def write_nuclei(
    parts: Iterable[tuple[NDArray[np.void], NDArray[np.str_]]], folder: Location
) -> Tally:
    """Write nuclei to `COUNTED`, or to `LEFT_OUT` if they come with a reason."""
    positive = total = 0
    left_out: Counter[str] = Counter()
    typed = np.zeros((len(TYPE_NAMES), 2), np.int64)
    at_cutoffs, sample = np.zeros(len(DAB_CUTOFFS), np.int64), np.zeros((0, 2))
    with (
        staged(folder / COUNTED) as counted_file,
        staged(folder / LEFT_OUT) as others_file,
        pq.ParquetWriter(counted_file, SCHEMA) as counted,
        pq.ParquetWriter(others_file, SCHEMA.append(_REASON)) as others,
    ):
        for found, reasons in parts:
            out = reasons != ""
            eligible = found[~out | (reasons == NOT_TUMOUR)]
            np.add.at(typed, (eligible["cell_type"], eligible["positive"].astype(int)), 1)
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
            sample = sample[np.argsort(scattered_rank(*sample.T))[:_SAMPLE]]
    by_type = {
        name: Count(*row[::-1]) for name, row in zip(TYPE_NAMES, typed.tolist(), strict=True)
    }
    return Tally(Count(positive, total - positive), left_out, at_cutoffs, sample, by_type)


def _table(nuclei: NDArray[np.void]) -> pa.Table:
    words = {
        "label": pa.array(["negative", "positive"]).take(nuclei["positive"].astype(np.int8)),
        "cell_type": pa.array(TYPE_NAMES).take(nuclei["cell_type"].astype(np.int8)),
    }
    columns = [
        words[name] if name in words else pa.array(nuclei[name].copy(), from_pandas=True)
        for name in SCHEMA.names
    ]
    return pa.table(columns, schema=SCHEMA)
