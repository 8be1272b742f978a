"""A stored data set: H&E patches in one Zarr array, and a table with a row for each."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from zarr.codecs import BloscCodec

from ki67dask.errors import UsageError
from ki67dask.slides.ome_zarr import open_group
from ki67dask.storage.files import remove, replace_bytes, replace_text
from ki67dask.storage.locations import AnyPath, Location, locate

FORMAT_VERSION = 1
STAMP = "dataset.json"
TABLE = "patches.parquet"
PATCHES = "patches.zarr"
ARRAY = "he"
SHARD = 32  # patches in one file, which has one writer
CLASSES = ("low", "high")
SPLITS = ("train", "validation", "test")
_FIELDS = (
    *("patch_px", "mpp", "low", "high", "min_cover", "split_by", "fingerprint"),
    *("pairs", "cautions", "label_by"),
)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled H&E patches. The labels are model-derived, from each pair's Ki67 section.

    Attributes
    ----------
    table : A row for each patch, in the array's order. `x, y` is its top left corner in the H&E
        slide's pixels. `label` is one of `CLASSES`, or "" between the cut-offs. `split` is one
        of `SPLITS`, or "" for a patch that is in none.
    patch_px, mpp : A patch's side, and its pixel size in µm.
    low, high : The cut-offs of `ki67_percent`, from 0 to 100.
    min_cover : The least cellular share of a patch, from 0 to 1.
    split_by : "patient", "region", or "" if there were too few patients to split.
    fingerprint : A hash of everything that the data set was made from.
    pairs : For each pair, its `status` ("ok" or "failed"), `message` and counts of patches.
    cautions : What limits the data set's use, in words.
    label_by : Whether `ki67_percent` is a count of tumour "nuclei", a ratio of "pixels", or "both",
        as each pair's `label_by` then says.
    """

    path: Location
    table: pd.DataFrame
    patch_px: int
    mpp: float
    low: float = 30.0
    high: float = 60.0
    min_cover: float = 0.6
    split_by: str = "patient"
    fingerprint: str = ""
    pairs: list[dict[str, Any]] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    label_by: str = "pixels"

    def read(self, rows: ArrayLike) -> NDArray[np.uint8]:
        """The (n, y, x, 3) RGB patches at these positions in the table."""
        array, wanted = _array(self.path, "r"), np.asarray(rows, int).tolist()
        patches = np.empty((len(wanted), *array.shape[1:]), np.uint8)
        # One by one, since Zarr answers a list of rows in a shard pixel by pixel.
        for place, row in enumerate(wanted):
            patches[place] = array[row]
        return patches


def open_dataset(path: AnyPath) -> Dataset:
    """Open the folder that `he dataset` wrote.

    Examples
    --------
    >>> _ = ki67dask.he_dataset("pairs.csv", "dataset", patch_px=64)
    >>> ki67dask.open_dataset("dataset").read([0]).shape
    (1, 64, 64, 3)
    """
    path = locate(path)
    stamp, again = read_stamp(path), "run `ki67dask he dataset` again"
    if stamp is None:
        raise UsageError(f"{path} is not a data set; give the --out of `ki67dask he dataset`.")
    if not stamp["complete"]:
        raise UsageError(f"The data set in {path} is not finished; {again}.")
    try:
        table = pd.read_parquet(io.BytesIO((path / TABLE).read_bytes()))
        dataset = Dataset(path, table, **{name: stamp[name] for name in _FIELDS if name in stamp})
        if _shape_if_complete(path) != (len(table), dataset.patch_px, dataset.patch_px, 3):
            raise ValueError("the patches do not match their table")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"The data set in {path} is damaged; {again}.") from error
    return dataset


def read_stamp(path: Location) -> dict[str, Any] | None:
    """None if the folder has no data set written by ki67dask, finished or not."""
    try:
        stamp: dict[str, Any] = json.loads((path / STAMP).read_bytes())
        newer = stamp["ki67dask_dataset"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if newer:
        raise UsageError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
    return stamp


def mark_unfinished(path: Location) -> None:
    _write_stamp(path, complete=False)


def create_patches(path: Location, count: int, patch_px: int) -> None:
    remove(path / PATCHES)
    patch = (patch_px, patch_px, 3)
    open_group(path / PATCHES, "w-", 3).create_array(
        ARRAY,
        shape=(count, *patch),
        dtype="uint8",
        chunks=(1, *patch),
        shards=(SHARD, *patch),
        compressors=BloscCodec(cname="zstd", clevel=2),
        dimension_names=("patch", "y", "x", "c"),
    )


def write_patches(path: Location, start: int, patches: NDArray[np.uint8]) -> None:
    """Writers that run together must each start at a multiple of `SHARD`."""
    array = _array(path, "r+").with_config({"write_empty_chunks": True})
    array[start : start + len(patches)] = patches


def seal_patches(path: Location, fingerprint: str) -> None:
    _array(path, "r+").update_attributes({"fingerprint": fingerprint})


def holds_patches(path: Location, fingerprint: str) -> bool:
    """Whether the array was sealed with this fingerprint, and has no missing chunks."""
    try:
        sealed = _array(path, "r").attrs["fingerprint"] == fingerprint
        return sealed and _shape_if_complete(path) is not None
    except (OSError, ValueError, KeyError):
        return False


def finish(dataset: Dataset) -> None:
    """Write the table of patches that are all in place, and then the stamp."""
    replace_bytes(dataset.path / TABLE, dataset.table.to_parquet(index=False))
    facts = {name: getattr(dataset, name) for name in _FIELDS}
    _write_stamp(dataset.path, complete=True, labels="model-derived", **facts)


def _array(path: Location, mode: str) -> Any:
    return open_group(path / PATCHES, mode, 3)[ARRAY]


def _shape_if_complete(path: Location) -> tuple[int, ...] | None:
    """Zarr would read a file that is missing as black patches."""
    array = _array(path, "r")
    return array.shape if array.nchunks_initialized >= array.nchunks else None


def _write_stamp(path: Location, **content: Any) -> None:
    stamp = {"ki67dask_dataset": FORMAT_VERSION} | content
    replace_text(path / STAMP, json.dumps(stamp, indent=1) + "\n")
