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
    json.dumps(compare(*np.array(pairs, float).T), allow_nan=False)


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


def test_the_bundled_model_agrees_with_the_marks_of_real_fields(data, client, tmp_path):
    folder = data / "nuclei/nests"
    marks = pd.read_csv(folder / "points.csv").query("label != 'other'")
    manual = (100 * (marks.label == "positive")).groupby(marks.slide).mean()
    manual.rename("ki67_percent").to_csv(tmp_path / "manual.csv")
    settings = ki67dask.Settings(method="nuclei")
    ki67dask.score(folder / "manifest.csv", tmp_path, settings=settings, client=client)
    found = ki67dask.agree(tmp_path, tmp_path / "manual.csv", tmp_path)
    assert found["n"] == 20
    assert found["icc"] >= 0.95
