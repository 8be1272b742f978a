"""Nuclei as records, as Parquet, and as counts."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ki67dask.cell_types import TYPE_NAMES, Reason
from ki67dask.errors import UsageError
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
NOT_TUMOUR = Reason.NOT_TUMOUR.name.lower()
# What is stored for each nucleus. At first, `reason` only says which artefact it lies in, if any.
MEASURED = np.dtype(
    [(field.name, field.type.to_pandas_dtype()) for field in SCHEMA if field.type != pa.string()]
    + [("positive", np.bool_), ("cell_type", np.uint8), ("reason", np.uint8)]
)
DAB_CUTOFFS = np.arange(5, 101) / 100
_ROW_GROUP = 2**17
_WORDS = {  # for each column of text: its words, and the field that holds their numbers
    "label": (["negative", "positive"], "positive"),
    "cell_type": (TYPE_NAMES, "cell_type"),
    "reason": ([why.name.lower() for why in Reason], "reason"),
}
# With so many immune cells, tumour nuclei must be this share of them to give an index.
FEWEST_LYMPHOID, LEAST_TUMOUR = 200, 0.03


@dataclass(frozen=True)
class Tally:
    count: Count
    left_out: Counter[str]  # by reason
    by_type: dict[str, Count]  # of the nuclei that are counted, or would be with --cells all

    @classmethod
    def of(cls, nuclei: NDArray[np.void]) -> "Tally":
        counts = np.zeros((len(Reason), len(TYPE_NAMES), 2), np.int64)
        np.add.at(counts, (nuclei["reason"], nuclei["cell_type"], ~nuclei["positive"] * 1), 1)
        eligible = (counts[Reason.COUNTED] + counts[Reason.NOT_TUMOUR]).tolist()
        return cls(
            Count(*counts[Reason.COUNTED].sum(axis=0).tolist()),
            Counter({why.name.lower(): int(counts[why].sum()) for why in Reason if why}),
            {name: Count(*row) for name, row in zip(TYPE_NAMES, eligible, strict=True)},
        )

    @property
    def all_cells(self) -> Count:
        return sum(self.by_type.values(), Count())

    @property
    def is_lymphoid(self) -> bool:
        """Whether the nuclei that count are so few among immune cells that they may be mistakes."""
        immune = self.by_type["immune"].total
        mostly = immune >= max(FEWEST_LYMPHOID, self.all_cells.total / 2)
        return mostly and self.count.total < LEAST_TUMOUR * immune


def write_nuclei(nuclei: NDArray[np.void], folder: Location) -> None:
    """Write `MEASURED` records to `COUNTED`, or to `LEFT_OUT` if they have a reason."""
    for name, left_out in ((COUNTED, False), (LEFT_OUT, True)):
        schema = to_table(nuclei[:0], with_reason=left_out).schema
        with staged(folder / name) as file, pq.ParquetWriter(file, schema) as writer:
            for start in range(0, len(nuclei), _ROW_GROUP):
                part = nuclei[start : start + _ROW_GROUP]
                part = part[(part["reason"] > 0) == left_out]
                writer.write_table(to_table(part, with_reason=left_out))


def blank_nuclei(count: int) -> NDArray[np.void]:
    """`MEASURED` records of counted, negative tumour nuclei, with no place or measure."""
    blank = np.zeros(count, MEASURED)
    for name in SCHEMA.names:
        if name not in _WORDS:
            blank[name] = np.nan
    return blank


def read_nuclei(folder: Location) -> NDArray[np.void]:
    """What `write_nuclei` wrote, in this release or an earlier one."""
    parts = [blank_nuclei(0)]
    for path in folder / COUNTED, folder / LEFT_OUT:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            stamp = (file.schema_arrow.metadata or {}).get(b"ki67dask.format_version", 1)
            if int(stamp) > FORMAT_VERSION:
                raise UsageError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
            for batch in file.iter_batches():
                parts.append(own := blank_nuclei(len(batch)))
                own["reason"] = Reason.REGION if path.name == LEFT_OUT else 0  # 0.1.0 gave none.
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    words, field = _WORDS.get(name, (None, name))
                    own[field] = pc.index_in(column, pa.array(words)) if words else column
    return np.concatenate(parts)


def to_table(nuclei: NDArray[np.void], *, with_reason: bool = False) -> pa.Table:
    schema = SCHEMA.append(pa.field("reason", pa.string())) if with_reason else SCHEMA
    columns = [
        pa.array(_WORDS[name][0]).take(nuclei[_WORDS[name][1]].astype(np.int8))
        if name in _WORDS
        else pa.array(nuclei[name].copy(), from_pandas=True)
        for name in schema.names
    ]
    return pa.table(columns, schema=schema)
