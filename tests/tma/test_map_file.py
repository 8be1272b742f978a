import openpyxl
import pytest

from ki67dask.errors import UsageError
from ki67dask.tma.map_file import read_map

PATIENTS = [["", "P1", "P1"], ["P2", "Tonsil", "007"]]


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "map.csv").write_text(text, "utf-8")
        return read_map(tmp_path / "map.csv")

    return run


def cells(layout):
    found = {(one.row, one.column): one.patient or one.label for one in layout.positions}
    return [[found.get((row, column), "") for column in layout.columns] for row in layout.rows]


@pytest.mark.parametrize(
    "text",
    [
        ",P1,P1\nP2,Tonsil,007",
        "Block 7, cut in May\n\n-;P1;P1\n\nP2; Tonsil;007\n;;\nMade by: AB",
        ",1,2,3\nA,empty,P1,P1\nB,P2,Tonsil,007",
        "Breast\nRow\tCol 1\tCol 2\tCol 3\nRow 1\t\tP1\tP1\nRow 2\tP2\tTonsil\t007",
        "A,B,C\n,P1,P1\nP2,Tonsil,007",
        "a,,P1,P1\nb,P2,Tonsil,007",
        "Patient ID,Col,Row\n007,3,B\nP1,2,A\nP1,3,A\nTonsil,2,B\nP2,1.0,b",
        "row,column,patient\nA,2E+00,P1\nA,3,P\uff11\nB,1,P2\nB,2,Tonsil\nB,3,007",
        ",1,2,3\n,,,\nA,,P1,P1\nB,P2,Tonsil,007",
        "Position,Case\nA2,P1\nA-3,P1\nB1,P2\nB02,Tonsil\nB3,007",
    ],
)
def test_a_map_reads_the_same_however_it_is_laid_out(read, text):
    layout = read(text)
    assert cells(layout) == PATIENTS
    assert [one.patient for one in layout.positions] == ["P1", "P1", "P2", "", "007"]


@pytest.mark.parametrize(
    "rows",
    [
        ["1,2,3", "4,5,6"],
        [",1,2", "3,4,5"],
        ["1,3,5", "2,4,6"][::-1],
        ["TMA 1,TMA 1,TMA 1", "TMA 2,TMA 3,TMA 4"],
        ["liver,,", "P1,P2,P3", "P4,,"],
    ],
)
def test_patients_are_not_taken_for_headings_or_titles(read, rows):
    assert cells(read("\n".join(rows))) == [row.split(",") for row in rows]


def test_a_number_is_one_patient_however_a_spreadsheet_wrote_it(read):
    layout = read("1021.0,1021,1.021E+03\n19.123,12E4,12.10")
    assert cells(layout) == [["1021"] * 3, ["19.123", "12E4", "12.10"]]


def test_a_workbook_keeps_its_gaps_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Array of 2021"], ["P1", None, "P2"], [], ["P3", "P4", "P5"]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A2:B2")
    book.save(tmp_path / "map.xlsx")
    layout = read_map(tmp_path / "map.xlsx")
    assert cells(layout) == [["P1", "P1", "P2"], ["", "", ""], ["P3", "P4", "P5"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("row,column,patient\n1,1,a\n1,1,b", "row 2 has the same position"),
        ("row,column,patient\n1,left,a", "a number or a letter"),
        ("row,patient\n1,a\n2,b", "neither a grid"),
        ("1,2,3\n9,7,2\n5,12,6", "headings or patients"),
        ("1 021,1021\n1022,1023", "may be one patient"),
        ("1.23E+11,P1\nP2,P3", "lost digits"),
        ("liver,tonsil", "names no patient"),
        ("a1,b1\n" * 101, "over 100 rows"),
    ],
)
def test_a_map_that_could_be_misread_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)
