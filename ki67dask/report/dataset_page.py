"""A data set's report, and its contact sheet of H&E patches beside their place on Ki67."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.analysis.file_names import REPORT
from ki67dask.geometry import ceil_div
from ki67dask.he.dataset import CLASSES, SPLITS, Dataset
from ki67dask.report.html import render
from ki67dask.report.pictures import encode, write_text
from ki67dask.storage.files import replace_bytes, replace_text

CONTACT_SHEET = "contact_sheet.png"
TILE_PX = 176
_ACROSS, _DOWN = 4, 8
_MARGIN_PX, _CAPTION_PX = 8, 22
LABELS = {  # by the data set's `label_by`
    "nuclei": "the positive share of the tumour nuclei",
    "pixels": "the brown share of the stained pixels",
    "both": "the positive share of the tumour nuclei, or on coarse slides of the stained pixels",
}

ExamplePictures = Mapping[int, tuple[NDArray[np.uint8], NDArray[np.uint8]]]


def examples(table: pd.DataFrame) -> pd.DataFrame:
    """Rows at even steps from the lowest ratio to the highest."""
    ranks = np.linspace(0, len(table) - 1, min(len(table), _ACROSS * _DOWN)).round().astype(int)
    return table.sort_values("ki67_percent", kind="stable").iloc[ranks]


def write_dataset_report(
    dataset: Dataset, shown: ExamplePictures, rules: Mapping[str, str]
) -> None:
    """`shown` has both pictures of each of the `examples`; `rules` are why patches were dropped."""
    table, rows = dataset.table, examples(dataset.table)
    if shown:
        replace_bytes(dataset.path / CONTACT_SHEET, encode(_contact_sheet(rows, shown), "png"))
    page = render(
        "dataset.html",
        dataset=dataset,
        splits=split_counts(table),
        rules=rules,
        label=LABELS[dataset.label_by],
        contact_sheet=CONTACT_SHEET,
        shown=rows.groupby("pair").groups,
    )
    replace_text(dataset.path / REPORT, page)


def split_counts(table: pd.DataFrame) -> dict[str, dict[str, int]]:
    """For each split with patches: its patients, and its patches in each class and between."""
    return {
        split or "no split": {"patients": rows.patient.nunique()}
        | {label or "between": int((rows.label == label).sum()) for label in (*CLASSES, "")}
        for split in (*SPLITS, "")
        if len(rows := table[table.split == split])
    }


def _contact_sheet(rows: pd.DataFrame, shown: ExamplePictures) -> NDArray[np.uint8]:
    width, height = 2 * (TILE_PX + 1 + _MARGIN_PX), TILE_PX + _CAPTION_PX + _MARGIN_PX
    down = ceil_div(len(rows), _ACROSS)
    sheet = np.full((_CAPTION_PX + down * height + _MARGIN_PX, _ACROSS * width, 3), 255, np.uint8)
    write = partial(write_text, sheet)
    write("Left: H&E. Right: the same place on Ki67. Labels are model-derived.", _MARGIN_PX, 18)
    for place, row in enumerate(rows.itertuples()):
        x = place % _ACROSS * width + _MARGIN_PX
        y = place // _ACROSS * height + _CAPTION_PX + _MARGIN_PX
        for left, tile in zip((x, x + TILE_PX + 2), shown[row.Index], strict=True):
            sheet[y : y + TILE_PX, left : left + TILE_PX] = tile
        label = row.label or "between"
        write(f"#{row.Index}  {row.ki67_percent:.1f}%  {label}  {row.split}", x, y + TILE_PX + 16)
    return sheet
