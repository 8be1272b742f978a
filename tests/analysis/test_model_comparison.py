import numpy as np

from ki67dask.analysis.model_comparison import doubt_of_gain
from ki67dask.scoring.matching import Comparison, Points


def slide(percent, *, missed=0, called=None):
    """1,000 marks, of which a model has `missed` some, and `called` some percentage positive."""
    rng = np.random.default_rng(0)
    xy = 20.0 * np.argwhere(np.ones((40, 25)))
    stain, found = rng.permutation(1000), rng.permutation(1000) >= missed
    detected = Points(xy, stain < 10 * (called or percent)).where(found)
    return Comparison(detected, Points(xy, (stain < 10 * percent).astype(float)))


def test_a_gain_counts_only_beyond_chance():
    old = {"a": slide(30, missed=200)}
    assert doubt_of_gain(old, {"a": slide(30, missed=50)}, ["a"]) == ""
    for missed in (198, 200, 210):
        assert doubt_of_gain(old, {"a": slide(30, missed=missed)}, ["a"])


def test_a_slide_that_was_learnt_from_can_show_harm_but_no_gain():
    old = {"held": slide(30, missed=200), "learnt": slide(0.9, missed=200)}
    assert "chance" in doubt_of_gain(old, old | {"learnt": slide(0.9)}, ["held"])
    doubt = doubt_of_gain(old, {"held": slide(30), "learnt": slide(0.9, called=4.2)}, ["held"])
    assert "worse on learnt, where the marks give 0.9%" in doubt
    assert "the new 4.2%" in doubt


def test_a_better_f1_with_a_worse_index_is_no_gain():
    doubt = doubt_of_gain({"a": slide(30, missed=200)}, {"a": slide(30, called=34)}, ["a"])
    assert "index error is worse, 4.0 points" in doubt
