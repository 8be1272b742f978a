import pytest
from scipy.stats import binomtest

from ki67dask.scoring.patients import patient_rows


def slide(name, patient, positive=None, negative=None, status="scored"):
    counts = {"positive": positive, "negative": negative, "pixel_percent": None, "wanted": name}
    return {"slide": name, "patient": patient, "status": status, "settings_id": "s"} | counts


def test_the_mean_weighs_cores_alike_and_the_pool_nuclei():
    (row,) = patient_rows(
        [slide("a", "P1", 50, 50), slide("b", "p1", 90, 810), slide("c", "P1", status="failed")]
    )
    assert (row["mean_ki67_percent"], row["pooled_ki67_percent"]) == (30, 14)
    assert (row["slides"], row["slides_counted"], row["message"]) == (3, 2, "No index for c.")


def test_slides_of_no_known_patient_are_not_pooled_and_007_is_not_7():
    rows = patient_rows([slide("a", who, 1, 99) for who in ("", "NA", "n/a", "007", "7")])
    assert [row["patient"] for row in rows] == ["007", "7"]


def test_a_patient_has_no_figure_until_all_their_slides_are_finished():
    (row,) = patient_rows([slide("a", "1", 50, 50), slide("b", "1", status="waiting")])
    assert (row["mean_ki67_percent"], row["pooled_ki67_percent"]) == (None, None)


def visit(name, patient, positive, **extras):
    return slide(name, patient, positive, 1000 - positive) | {"extras": extras}


def test_a_patient_has_an_interval_a_spread_and_the_category_of_the_pooled_cores():
    def core(name, place, positive, status="scored"):
        breast = {"core": place, "guideline": "breast", "grade": None}
        return slide(name, "P1", positive, 200 - positive, status) | breast

    cores = [core("x", "A1", 40), core("x", "A2", 60), core("y", "A1", 80)]
    other = core("x", "B1", 2) | {"patient": "P2"}
    one, two = patient_rows([*cores, core("y", "A2", 9, "no_score"), other])
    assert [one[n] for n in ("slides", "cores", "cores_counted", "positive")] == [2, 4, 3, 180]
    assert [one[f"{n}_ki67_percent"] for n in ("min", "max", "sd", "pooled")] == [20, 40, 10, 30]
    low, high = binomtest(180, 600).proportion_ci(method="wilson")
    assert (one["ci_low"], one["ci_high"]) == pytest.approx((100 * low, 100 * high), abs=1e-3)
    assert (one["category"], one["category_spans"]) == ("high", "intermediate to high")
    assert "No index for y core A2." in one["message"]
    assert (two["pooled_ki67_percent"], two["category"], two["sd_ki67_percent"]) == (1, None, None)


def test_the_net_category_is_the_highest_hot_spots_and_a_doubted_slide_gives_none():
    rows = [visit(n, "1", 10) | {"guideline": "net", "grade": n} for n in ("G1", "G2")]
    assert patient_rows(rows)[0]["category"] == "G2"
    assert patient_rows([rows[0] | {"guideline": "breast", "grade": None}])[0]["category"] is None


def test_time_points_are_kept_apart_or_the_row_says_that_they_are_pooled():
    rows = [
        visit("a", "1", 300, When="baseline", Age="61", block="a", grade="2"),
        visit("b", "1", 100, When="Baseline", Age="", block="b", grade="2"),
        visit("c", "1", 20, When="surgery", Age="61", block="c", grade="2"),
    ]
    (row,) = patient_rows(rows)
    assert (row["pooled_across"], row["Age"], row["manifest_grade"]) == ("When", "61", "2")
    assert row["message"] == "Pooled across When: baseline, surgery."
    assert not {"When", "block"} & set(row)
    apart = [
        (r["When"], r["pooled_ki67_percent"], r["message"]) for r in patient_rows(rows, ["when"])
    ]
    assert apart == [("baseline", 20, ""), ("surgery", 2, "")]


def test_a_time_point_has_one_spelling_for_all_patients():
    rows = [visit("a", "1", 5, when="Baseline"), visit("b", "2", 5, when="baseline")]
    assert [row["when"] for row in patient_rows(rows, ["when"])] == ["Baseline"] * 2


def test_one_patients_conflicting_cell_is_empty_and_the_others_keep_theirs():
    ages = ["61", "16", "70", "70", "52", "52"]
    rows = patient_rows([visit(str(n), str(n // 2), 5, age=age) for n, age in enumerate(ages)])
    assert [row["age"] for row in rows] == [None, "70", "52"]
    assert rows[0]["message"] == "Its slides differ in age."


def test_columns_that_differ_only_in_their_unit_stay_apart():
    (row,) = patient_rows([visit("a", "1", 5, **{"ER (%)": "90", "ER (Allred)": "8"})])
    assert (row["ER (%)"], row["ER (Allred)"]) == ("90", "8")


def test_markers_are_never_pooled_but_the_spellings_of_one_are():
    names = ["Ki-67", "MIB-1", "mki67", "Ki 67 (30-9)", "ER", "er", "PR"]
    levels = {"weak": 100, "moderate": 0, "strong": 0}
    rows = [visit(name, "1", 100) | {"marker": name} | levels for name in names]
    rows[5] |= {"weak": 0, "strong": 100}
    found = [(r["marker"], r["slides"], r["h_score"], r["allred"]) for r in patient_rows(rows)]
    assert found == [("Ki67", 4, 10, 3), ("ER", 2, 20, 4), ("PR", 1, 10, 3)]
