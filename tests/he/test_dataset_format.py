import json

import numpy as np
import pandas as pd
import pytest

from ki67dask import UsageError
from ki67dask.he.dataset import mark_unfinished, open_dataset
from tests.he.classifiers import save_dataset

PATCHES = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 3), np.uint8)
PATCHES[32:64] = 0  # a shard that Zarr would rather not write


@pytest.fixture
def stored(tmp_path):
    table = pd.DataFrame({"patient": ["007", "NA"] * 35, "label": ""})
    save_dataset(tmp_path, table, PATCHES, low=5)
    return tmp_path


def test_patches_names_and_settings_come_back_as_they_were(stored):
    dataset, rows = open_dataset(stored), [69, 0, 40, 0]
    assert (dataset.read(rows) == PATCHES[rows]).all()
    assert dataset.table[:2].to_numpy().tolist() == [["007", ""], ["NA", ""]]
    assert (dataset.patch_px, dataset.mpp, dataset.low) == (8, 0.5, 5)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (mark_unfinished, "not finished"),
        (lambda path: (path / "dataset.json").unlink(), "not a data set"),
        (lambda path: (path / "patches.zarr/he/c/2/0/0/0").unlink(), "damaged"),
        (lambda path: (path / "patches.parquet").write_text("x"), "damaged"),
        (lambda path: pd.DataFrame({"x": [1]}).to_parquet(path / "patches.parquet"), "damaged"),
        (lambda p: (p / "dataset.json").write_text(json.dumps({"ki67dask_dataset": 2})), "newer"),
    ],
)
def test_a_data_set_that_is_not_whole_is_refused(stored, spoil, words):
    spoil(stored)
    with pytest.raises(UsageError, match=words):
        open_dataset(stored)
