import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

import ki67dask
from ki67dask.scoring.agreement import compare, compare_categories, icc
from ki67dask.scoring.grades import GUIDELINES

OURS = {"a": 2.0, "b": 12.0, "c": 31.5, "007": 55.0}


@pytest.fixture
def agree(tmp_path):
    scores = pd.DataFrame({"slide": list(OURS), "ki67_percent": list(OURS.values())})
    scores = scores.assign(hotspot_percent=scores.ki67_percent + 10, folder=scores.slide)
    scores.to_csv(tmp_path / "scores.csv", index=False)

    def run(manual, **options):
        if isinstance(manual, str):
            (tmp_path / "manual.csv").write_text(manual)
            manual = tmp_path / "manual.csv"
        return ki67dask.agree(tmp_path / "scores.csv", manual, tmp_path / "out", **options)

    return run


def test_grades_are_compared_as_they_were_reported(tmp_path):
    (tmp_path / "scores.csv").write_text(
        "slide,ki67_percent,hotspot_percent,guideline,grade\n"
        "a,1,2.96,net,G1\nb,2,5,net,G2\nc,15,25,net,G3\nd,1,40,net,\n"
    )
    (tmp_path / "manual.csv").write_text("slide,ki67_percent\na,2.97\nb,6\nc,22\nd,1\n")
    files = tmp_path / "scores.csv", tmp_path / "manual.csv", tmp_path / "out"
    found = ki67dask.agree(*files)
    assert (found["compared"], list(found["categories"])) == ("hotspot_percent", ["net"])
    assert found["categories"]["net"]["table"] == np.eye(3, dtype=int).tolist()
    page = (tmp_path / "out" / "agreement.html").read_text()
    assert all(words in page for words in (">2.96<", ">2.97<", "3 of 3 in the same"))
    found = ki67dask.agree(*files, hotspot=False)
    assert (found["compared"], found["categories"]) == ("ki67_percent", {})
    assert "net categories are not compared" in found["cautions"][0]


def test_the_icc_is_that_of_shrout_and_fleiss():
    """Their table 2, with the interval that R's psych package gives for it."""
    judges = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert icc(judges) == pytest.approx((0.290, 0.019, 0.761), abs=5e-4)


def test_the_limits_are_those_of_bland_and_altman():
    """The first readings of the two peak flow meters in their paper of 1986."""
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    found = compare(np.array(large, float), np.array(mini, float))
    assert found["bias"] == pytest.approx(-2.1, abs=0.05)
    assert found["limit_high"] - found["bias"] == pytest.approx(1.96 * 38.8, abs=0.1)
    assert (found["bias_low"], found["bias_high"]) == pytest.approx((-22.0, 17.8), abs=0.1)


@given(st.lists(st.tuples(*[st.sampled_from([0, 2.9, 3, 20, 20.1, 90])] * 2), min_size=3))
def test_kappa_is_scikit_learns(pairs):
    ours, manual = np.array(pairs).T
    found = compare_categories(ours.tolist(), manual.tolist(), GUIDELINES["net"])
    grades = [(values >= 3).astype(int) + (values > 20) for values in (ours, manual)]
    for weights in ("linear", "quadratic"):
        expected = None
        if np.ptp(grades):
            expected = pytest.approx(cohen_kappa_score(*grades, labels=[0, 1, 2], weights=weights))
        assert found[f"kappa_{weights}"] == expected


@given(st.lists(st.tuples(*[st.sampled_from([0, 0.1, 5, 5.1, 100])] * 2), min_size=3, max_size=6))
def test_any_scores_give_figures_that_json_can_hold(pairs):
    found = compare(*np.array(pairs, float).T)
    json.dumps(found, allow_nan=False)
    assert found["icc"] is None or -1 <= found["icc_low"] <= found["icc"] <= found["icc_high"] <= 1


def test_opposite_ratings_have_an_interval_in_order():
    value, low, high = icc([[2.9, 20], [12.5, 12], [20.5, 3]])
    assert -1 == low == value <= high


@pytest.mark.parametrize(
    ("header", "hotspot", "read"),
    [
        ("ki67_percent,hotspot_percent", True, 1),
        ("ki67_percent,hotspot_percent", False, 0),
        ("Ki67 (hot spot),Ki67 (global)", False, 1),
        ("Ki-67 hot-spot %,Ki67 (average)", True, 0),
        ("Ki67 (mean of 3 hot spots),x", True, 0),
        ("cells,hotspot_percent", True, 1),
        ("ki67_percent,cells counted", True, 0),
        ("Ki67 score (1-3),Ki-67 LI (0-100%)", False, 1),
    ],
)
def test_the_manual_column_is_that_of_the_measure(agree, header, hotspot, read, tmp_path):
    found = agree(f"slide,{header}\na,2,12\nb,12,22\nc,31,41\n", hotspot=hotspot)
    assert found["manual_column"] == header.split(",")[read]
    assert found["bias"] == pytest.approx(0.5 / 3 + 10 * (hotspot - read))
    assert found["manual_column"] in (tmp_path / "out/agreement.html").read_text()


@pytest.mark.parametrize(
    ("header", "hotspot", "cause"),
    [
        ("Ki67 (hot spot),x", False, "add --hotspot"),
        ("Ki67 (global),x", True, "leave out --hotspot"),
        ("ki67_percent,hot spot reading", True, "name the one"),
        ("Ki67 score (1-3),x", False, "another scale"),
        ("Ki67 (cells/mm²),x", False, "another scale"),
        ("Ki67 (reader 1),ki67_percent", False, "keep the one"),
    ],
)
def test_a_header_of_another_measure_or_scale_is_refused(agree, header, hotspot, cause):
    with pytest.raises(ki67dask.UsageError, match=cause):
        agree(f"slide,{header}\na,1,1\nb,2,2\nc,3,3\n", hotspot=hotspot)


@pytest.mark.parametrize(
    "rest",
    [
        "note\na,2,9\nb,12,5\nc,30,5",
        "cells\na,2,9,\nb,12,500\nc,30,500",
        "reader\na,2,9\nb,12,AB\nc,30",
        "reader\na,2,9,\nb,12,5,\nc,30,5,",
    ],
)
def test_a_number_cut_at_its_decimal_comma_is_refused(agree, rest):
    with pytest.raises(ki67dask.UsageError, match="row 2: '2,9' looks like one number"):
        agree(f"slide,ki67_percent,{rest}\n")


@pytest.mark.parametrize(
    "table",
    [
        "slide,ki67_percent,mitoses\na,2,9\nb,12,\nc,30,n/a",
        "slide,ki67_percent,cells\na,2,500,\nb,12,90,\nc,30,2000,",
        "slide,ki67_percent,batch\na,2,1\nb,12,1\nc,30,2",
        "slide;ki67_percent;note\na;2;9\nb;12;ok\nc;30",
    ],
)
def test_a_column_of_numbers_may_follow_the_percentages(agree, table):
    assert agree(table)["bias"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "table",
    [
        "slide,ki67_percent\na,1\nb,12.5\nc,30\n007,60\n",
        "Counts by eye\n\nSlide;Ki-67 (%)\nA;1 %\n\nb.svs;12,5\nC;30%\n7;60\n",
        'Ki67 percent,SLIDE\n60,007\n"12,5%",b\n1,a\n30, c \n',
    ],
)
def test_a_table_as_typed_gives_the_figures_of_a_clean_one(agree, table, tmp_path):
    found = agree(table)
    assert (found["n"], found["compared"]) == (4, "ki67_percent")
    assert found["bias"] == pytest.approx((1 - 0.5 + 1.5 - 5) / 4)
    assert found["mean_absolute_error"] == pytest.approx(2)
    assert json.loads((tmp_path / "out/agreement.json").read_text())["icc"] == found["icc"]


def test_a_workbooks_percent_cells_are_read_as_it_shows_them(agree, tmp_path):
    book = openpyxl.Workbook()
    rows = [("slide", "ki67_percent"), ("a", 0.02), ("b", 0.12), ("c", 31.5), (7, 55)]
    for row, form in zip(rows, ("@", "0%", "0.0%", '0.0"%"', "General"), strict=True):
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = form
    book.save(tmp_path / "manual.xlsx")
    found = agree(tmp_path / "manual.xlsx")
    assert (found["n"], found["mean_absolute_error"], found["icc"]) == (4, 0, 1)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,<5\nb,10\nc,30", "row 2: '<5' is a range or a bound"),
        ("a,1\nb,10-15%\nc,30", "row 3: '10-15%' is a range"),
        ("a,1\nb,2026-05-10\nc,30", "is a date"),
        ("a,1\nb,120\nc,30", "not from 0 to 100"),
        ("a,0.02\nb,0.12\nc,0.3", "may be fractions"),
        ("a,2%\nb,0.12\nc,30%", "could be a fraction"),
        ("a,3\nb,0.125\nc,40", "row 3: '0.125' could be a fraction"),
        ("a,3%\nb,0.125\nc,40", "row 3: '0.125' could be a fraction"),
        ("a,1\nb,10\nc,30\na,2", "also in row 2"),
        ("A,1\na.svs,2\nx,3\nC.tif,30\nc.svs,30", "not clear which"),
        ("x,1\ny,10\nc,30", "Only in .*manual.csv: 'x', 'y'"),
    ],
)
def test_what_cannot_be_compared_is_named(agree, rows, cause, tmp_path):
    with pytest.raises(ki67dask.UsageError, match=cause):
        agree(f"slide,ki67_percent\n{rows}\n")
    assert not (tmp_path / "out").exists()


def test_no_slide_is_dropped_in_silence_and_the_worst_is_linked(agree, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/report.html").write_text("")
    found = agree("slide,ki67_percent\na,12\nb,50\nc,41.5\n007,n/a\n<i>x,5\n", hotspot=True)
    assert (found["compared"], found["mean_absolute_error"]) == ("hotspot_percent", 28 / 3)
    assert found["only_in_manual"] == ["<i>x"]
    assert [row["slide"] for row in found["without_a_score"]] == ["007"]
    page = (tmp_path / "out/agreement.html").read_text()
    assert '<a href="../b/report.html">b</a>' in page
    assert "&lt;i&gt;x" in page
    assert "The hot spot of 3 slides" in page


def test_a_users_file_is_not_replaced(agree, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/agreement.csv").write_text("mine")
    with pytest.raises(ki67dask.UsageError, match="would be replaced"):
        agree("slide,ki67_percent\na,1\nb,12\nc,30\n")
    assert (tmp_path / "out/agreement.csv").read_text() == "mine"
