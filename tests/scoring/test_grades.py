import pytest

from ki67dask.scoring.grades import GUIDELINES, shown, stored
from ki67dask.scoring.index import Count
from ki67dask.scoring.patients import patient_rows


@pytest.mark.parametrize(
    ("guideline", "cells", "expected"),
    [
        ("net", 500, {0: "G1", 14: "G1", 15: "G2", 100: "G2", 101: "G3", 500: "G3"}),
        ("net", 2000, {59: "G1", 60: "G2", 400: "G2", 401: "G3"}),
        ("breast", 500, {25: "low", 26: "intermediate", 149: "intermediate", 150: "high"}),
        ("breast", 10**7, {500_000: "low", 500_001: "intermediate", 2_999_999: "intermediate"}),
    ],
)
def test_grades_change_at_the_guidelines_counts_and_no_rounding_hides_it(
    guideline, cells, expected
):
    rule = GUIDELINES[guideline]
    for positive, name in expected.items():
        assert rule.grade(Count(positive, cells - positive)).name == name
        in_table = stored(100 * positive / cells)
        assert rule.name_at(in_table) == rule.name_at(float(shown(in_table))) == name


def test_percentages_get_more_decimals_only_beside_a_boundary():
    texts = {2.94: "2.9", 2.96: "2.96", 3: "3.0", 20.004: "20.004", 12.349: "12.3", 5.04: "5.04"}
    assert {percent: shown(percent) for percent in texts} == texts


def test_there_is_no_grade_under_500_cells_and_an_interval_across_a_boundary_is_told():
    net = GUIDELINES["net"]
    assert net.grade(Count(400, 99)) is None
    # Wilson's intervals: 1.7-4.6%, 0.4-2.3% and 16.7-23.7%.
    spans = [net.grade(Count(n, 500 - n)).spans for n in (14, 5, 100)]
    assert spans == ["G1 to G2", None, "G2 to G3"]


def test_a_patient_has_their_highest_grade_and_slides_without_one_are_named():
    same = {"patient": "P", "status": "scored", "settings_id": "s", "guideline": "breast"}
    same |= {"positive": 1, "negative": 1, "pixel_percent": None}
    (row,) = patient_rows(
        same | {"slide": name, "wanted": name, "grade": grade, "hotspot_percent": spot}
        for name, grade, spot in [("a", "low", 7), ("b", "high", 44), ("c", None, None)]
    )
    assert (row["highest_grade"], row["highest_hotspot_percent"]) == ("high", 44)
    assert row["message"] == "No grade for c."
