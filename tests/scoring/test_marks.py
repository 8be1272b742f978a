import pytest

from ki67dask import UsageError
from ki67dask.scoring.marks import read_marks
from tests.scenes import feature, ring, save_geojson


def listed(points):
    return [
        (*xy, positive) for xy, positive in zip(points.xy.tolist(), points.positive, strict=True)
    ]


def test_a_table_and_qupath_points_give_the_same_marks(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Slide;X;Y;Label\n007;1,5;2;Positive\n007;3;4;NEG\n007;9;9;other\n008;1;1;positive\n007;6;7;negative"
    )
    geojson = save_geojson(
        tmp_path / "007.geojson",
        feature("Polygon", [ring(0, 0, 50, 50)], "Tumor"),
        feature("Point", [1.5, 2], "Tumor: Positive"),
        feature("MultiPoint", [[3, 4]], "Negative"),
        feature("MultiPoint", [[9, 9]], "Stroma: Positive"),
        feature("Polygon", [ring(5, 6, 7, 8)], "Negative", "detection"),
    )
    for source in (tmp_path / "a.csv", geojson, tmp_path):
        assert listed(read_marks(source, ["007"])["007"]) == [
            (1.5, 2, True),
            (3, 4, False),
            (6, 7, False),
        ]


def test_all_bad_rows_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("slide,x,y,label\na,1,2,postive\na,1,2,negative\na,,2,negative")
    with pytest.raises(UsageError, match=r"(?s)row 2: label 'postive'.*row 4: x ''"):
        read_marks(tmp_path / "a.csv", ["a"])


def test_a_slide_without_marks_is_not_taken_for_empty(tmp_path):
    (tmp_path / "a.csv").write_text("slide,x,y,label\na,1,2,positive\nc,1,2,other")
    assert not len(read_marks(tmp_path / "a.csv", ["c"])["c"].xy)
    with pytest.raises(UsageError, match="no mark for b"):
        read_marks(tmp_path / "a.csv", ["a", "b"])


def test_points_without_a_class_are_refused(tmp_path):
    with pytest.raises(UsageError, match="class each set of points"):
        read_marks(save_geojson(tmp_path / "a.geojson", feature("Point", [1, 2])), ["a"])
