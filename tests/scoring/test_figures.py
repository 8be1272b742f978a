import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ki67dask.scoring.index import Count
from ki67dask.scoring.matching import Comparison, Points, pooled


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_the_interval_is_wilsons(positive, negative):
    low, high = binomtest(positive, positive + negative).proportion_ci(method="wilson")
    assert Count(positive, negative).interval == pytest.approx((100 * low, 100 * high), abs=1e-4)


def on_a_line(*xs, positive=()):
    return Points(np.array([(x, 0.0) for x in xs]).reshape(-1, 2), np.isin(xs, positive))


def test_matching_is_one_to_one_and_as_large_as_can_be():
    # Taking the nearest pair first (4 with 3) would leave the other two unmatched.
    assert Comparison(on_a_line(-1, 4), on_a_line(3, 8)).matches(None).matched == 2
    assert Comparison(on_a_line(0, 1), on_a_line(0, 6.1)).matches(None).matched == 1


def test_figures_are_pooled_over_images_and_the_index_error_is_their_mean():
    wrong_class = Comparison(on_a_line(0, 20, positive=[0]), on_a_line(0, 20))
    one_missed = Comparison(on_a_line(0, 20, 40), on_a_line(0, 20, 40, 60, positive=[60]))
    figures = pooled([wrong_class, one_missed, Comparison(on_a_line(), on_a_line())])
    assert [figures["negative"][name] for name in ("precision", "recall", "f1")] == pytest.approx(
        [1, 4 / 5, 8 / 9]
    )
    assert figures["positive"]["f1"] == 0
    assert figures["class_blind"]["f1"] == pytest.approx(10 / 11)
    assert (figures["index_error"], figures["index_bias"]) == (37.5, 12.5)
    assert figures["no_index"] == 0
    assert pooled([Comparison(on_a_line(), on_a_line(0))])["no_index"] == 1
    extra, missed = wrong_class.mistakes()
    assert (extra.positive.tolist(), missed.xy.tolist()) == ([True], [[0, 0]])
