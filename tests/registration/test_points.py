import csv

import numpy as np
import pytest

from ki67dask import UsageError
from ki67dask.registration.points import carried_table, read_landmarks, read_points
from tests.registration.made import made


@pytest.fixture
def table(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1200.5,30\n4,5\n",
        " ,X,Y\n1,1200.5,30\n2,4,5\n",
        "Points\nY (px);X (px)\n30;1.200,5\n\n5;4\n",
    ],
)
def test_points_are_read_as_people_save_them(text, table):
    assert read_points(table(text)).xy.tolist() == [[1200.5, 30], [4, 5]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("X (µm);Y (µm)\n1;2\n", "in pixels"),
        ("x,y\n1,2\n3,NA\n", "row 3: y 'NA'"),
        ("x,y\n1e30,2\n", "limit"),
        ("x,y\n", "no point"),
    ],
)
def test_what_are_not_pixels_is_refused(text, reason, table):
    with pytest.raises(UsageError, match=reason):
        read_points(table(text))


def test_carried_rows_keep_their_order_and_their_other_cells(table, tmp_path):
    points = read_points(table("Name,x,y,confidence\n=A1,600,400,high\n007,20,10,\n"))
    transform = made((600, 400), (1200, 800), scale=2, section=(100, 100, 500, 300))
    (tmp_path / "out.csv").write_text(carried_table(points, transform, to="fixed"))
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["x", "y", "confidence", "Name", "input_confidence"],
        ["300.0", "200.0", "0.9", "'=A1", "high"],
        ["10.0", "5.0", "0.0", "007", ""],
    ]


def test_landmarks_are_three_or_more_and_not_on_a_line(table):
    two = "moving_x,moving_y,fixed_x,fixed_y\n0,0,1,1\n100,0,1,101\n"
    fixed, moving = read_landmarks(table(two + "0,100,101,1\n"))
    np.testing.assert_array_equal(fixed, moving[:, ::-1] + 1)
    with pytest.raises(UsageError, match="has 2 landmarks"):
        read_landmarks(table(two))
    with pytest.raises(UsageError, match="one line on the moving slide"):
        read_landmarks(table(two + "200,1,101,1\n"))
