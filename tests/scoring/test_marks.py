import gzip
import json

import numpy as np
import pytest

from ki67dask import UsageError
from ki67dask.cell_types import ANY_TYPE, IMMUNE, NOT_TUMOUR, STROMAL, TUMOUR
from ki67dask.scoring.marks import read_marks
from ki67dask.scoring.matching import Points, pooled
from tests.scenes import feature, ring, save_geojson


def listed(marks):
    points = marks.points.where(marks.types == TUMOUR)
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


def test_a_label_gives_a_type_a_stain_or_both(tmp_path):
    meanings = {
        "Tumour,": (TUMOUR, np.nan),
        "UNKNOWN,": (ANY_TYPE, np.nan),
        "other,": (NOT_TUMOUR, np.nan),
        "Immune cells: Positive,": (IMMUNE, 1),
        "negative,stromal": (STROMAL, 0),
        "positive,tumor": (TUMOUR, 1),
    }
    rows = [f"a,1,2,{words}" for words in [*meanings, "Ignore*,"]]
    (tmp_path / "a.csv").write_text("\n".join(["slide,x,y,label,Cell type", *rows]))
    marks = read_marks(tmp_path / "a.csv", ["a"])["a"]
    np.testing.assert_equal(
        list(zip(marks.types, marks.points.positive, strict=True)), list(meanings.values())
    )


def test_a_misspelt_stain_beside_a_type_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("slide,x,y,label,cell_type\na,1,2,negativ,immune")
    with pytest.raises(UsageError, match="row 2: label 'negativ' is not"):
        read_marks(tmp_path / "a.csv", ["a"])


def test_a_mark_that_may_be_of_a_class_excuses_a_detection_and_is_not_missed(tmp_path):
    labels = ["positive", "tumour", "unknown", "unknown", "immune"]
    rows = [f"a,{100 * n},0,{label}" for n, label in enumerate(labels)]
    (tmp_path / "a.csv").write_text("\n".join(["slide,x,y,label", *rows]))
    marks = read_marks(tmp_path / "a.csv", ["a"])["a"]
    found = Points(np.array([[0.0, 0], [100, 0], [200, 0], [400, 0]]), np.ones(4, bool))

    def counts(cells, name):
        figures = pooled([marks.compared(found, cells, 0.5)])[name]
        return figures["detected"], figures["marked"], figures["recall"]

    assert counts("tumour", "positive") == (2, 1, 1)
    assert counts("tumour", "class_blind") == (3, 2, 1)
    assert counts("all", "class_blind") == (4, 5, 0.8)


def test_all_bad_rows_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("slide,x,y,label\na,1,2,postive\na,1,2,negative\na,,2,negative")
    with pytest.raises(UsageError, match=r"(?s)row 2: label 'postive'.*row 4: x ''"):
        read_marks(tmp_path / "a.csv", ["a"])


def test_a_slide_without_marks_is_not_taken_for_empty(tmp_path):
    (tmp_path / "a.csv").write_text("slide,x,y,label\na,1,2,positive\nc,1,2,other")
    assert not listed(read_marks(tmp_path / "a.csv", ["c"])["c"])
    with pytest.raises(UsageError, match="no mark for b"):
        read_marks(tmp_path / "a.csv", ["a", "b"])


def test_points_without_a_class_are_refused(tmp_path):
    with pytest.raises(UsageError, match="class each set of points"):
        read_marks(save_geojson(tmp_path / "a.geojson", feature("Point", [1, 2])), ["a"])


def test_qupaths_points_tool_cell_counter_and_named_points_are_marks(tmp_path):
    def counter(name, x, y):
        marker = f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY></Marker>"
        return f"<Marker_Type><Name>{name}</Name>{marker}</Marker_Type>"

    counters = counter("Positive", 1, 2) + counter("neg", 3, 4) + "<Marker_Type/>"
    (tmp_path / "CellCounter_a.xml").write_text(
        f"<CellCounter_Marker_File>{counters}</CellCounter_Marker_File>"
    )
    (tmp_path / "b-points.tsv").write_text(
        "x\ty\tclass\tname\t\n1.5\t2.5\tTumor\tPositive\n3.5\t4.5\t\tNegative\n9\t9\tFold*\t\n"
    )
    cell = feature("Polygon", [ring(3, 4, 4, 5)], "Negative", None) | {"id": "PathCellObject"}
    point = feature("Point", [1.5, 2.5]) | {"id": "0" * 36, "properties": {"name": "Positive"}}
    parent = feature("Polygon", [ring(0, 0, 9, 9)])
    parent["properties"]["childObjects"] = [point, cell]
    (tmp_path / "c.geojson.gz").write_bytes(gzip.compress(json.dumps([parent, point]).encode()))
    for marks in read_marks(tmp_path, ["a", "b", "c"]).values():
        assert listed(marks) == [(1.5, 2.5, True), (3.5, 4.5, False)]


def test_the_outlines_that_hold_the_marks_bound_them(tmp_path):
    def region(*outlines):
        points = feature("MultiPoint", [[n, 5] for n in range(1, 10)] + [[15, 5]], "Positive")
        drawn = [feature("Polygon", [ring(*corners)], name) for name, corners in outlines]
        return read_marks(save_geojson(tmp_path / "a.json", points, *drawn), ["a"])["a"].region

    assert region(("ki67dask hot spot", (0, 0, 5, 9))) is None
    assert region(("Tumor", (0, 0, 99, 99)), (None, (0, 0, 10, 10))).area.area == 100
    fields = ("Tumor", (0, 0, 10, 10)), ("Stroma", (10, 0, 20, 10)), ("Tumor", (50, 0, 60, 10))
    assert region(*fields).area.bounds == (0, 0, 20, 10)
    with pytest.raises(UsageError, match="no mark inside"):
        region(fields[2])
