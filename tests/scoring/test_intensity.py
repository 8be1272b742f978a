import numpy as np
import pytest

from ki67dask.scoring.assessment import Rules, assess
from ki67dask.scoring.intensity import Intensity


@pytest.mark.parametrize(
    ("nuclei", "h_score", "allred"),
    [
        ((100, 0, 0, 0), 0, 0),
        ((991, 9, 0, 0), 0.9, 1 + 1),
        ((99, 0, 0, 1), 3, 2 + 3),
        ((90, 10, 0, 0), 10, 2 + 1),
        ((89, 0, 11, 0), 22, 3 + 2),
        ((200, 100, 0, 0), 100 / 3, 3 + 1),
        ((100, 100, 100, 0), 100, 4 + 2),
        ((30, 40, 20, 10), 110, 5 + 2),
        ((0, 0, 0, 100), 300, 5 + 3),
    ],
)
def test_worked_examples(nuclei, h_score, allred):
    found = Intensity(*nuclei)
    assert (found.h_score, found.allred) == (pytest.approx(h_score), allred)


@pytest.mark.parametrize(("cutoffs", "h_score"), [((0.4, 0.6), 140), ((0.25, 0.4), 180)])
def test_a_positive_nucleus_is_weak_until_it_reaches_a_cut_off(cutoffs, h_score):
    dab = np.repeat(np.float32([0.7, 0.1, 0.3, 0.4, 0.6]), 20)
    columns = [np.arange(100.0), np.zeros(100), np.arange(100) >= 20, dab]
    table = np.rec.fromarrays(columns, names="x, y, positive, dab_od")
    figures = assess(table, [], {}, Rules((1, 1), 2000, None, cutoffs)).whole
    assert figures.columns()["h_score"] == h_score
