from functools import cache
from itertools import count
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

import ki67dask
from ki67dask.analysis.request import ScoreRequest
from ki67dask.cluster.tasks import computing_on
from ki67dask.nuclei.model_file import open_model
from ki67dask.scoring.nuclei_table import write_nuclei

model = cache(open_model)


def tumour_in(path):
    return pd.read_parquet(path).query("cell_type == 'tumour'")


@pytest.fixture
def check(tmp_path):
    """Score pixels in this process and without a report, by nuclei alone unless told otherwise."""
    numbers = count()

    def run(rgb, *, mpp=0.5, roi=None, method="nuclei", **settings):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        Image.fromarray(rgb).save(folder / "a.png", compress_level=0)
        slide = ki67dask.open_slide(folder / "a.png", mpp=mpp)
        chosen = ki67dask.Settings(method=method, **settings)
        with computing_on(None):
            summary = ScoreRequest(slide, roi, chosen, model()).summarise(folder)
        if summary.nuclei is not None:
            write_nuclei(summary.nuclei, folder)
        return SimpleNamespace(
            row=summary.row("a"),
            places={flag.name: flag.place for flag in summary.flags},
            table=lambda name: tumour_in(folder / f"{name}.parquet"),
        )

    return run
