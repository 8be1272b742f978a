import csv
import io

import openpyxl
import pytest

from ki67dask import UsageError
from ki67dask.storage.tables import Row, csv_text, decimal_marks, read_table


@pytest.mark.parametrize(
    "text",
    [
        "path,slide,mpp\na.svs,007,0.25\n",
        "\ufeffpath,slide,mpp\r\na.svs,007,0.25\r\n",
        "path;slide;mpp\na.svs;007;0,25",
        "sep=;\nPath;SLIDE;MPP (µm/px)\na.svs;007;0,25",
        "path\tslide\tmpp\ra.svs\t007\t0.25 µm\r",
        'Cohort A, 2024\n\n path , slide , mpp ,\n,,\n\na.svs, 007, "0,25",\n,,\n',
        ",mpp,slide,path\n0,2.5E-01,007,a.svs",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (row,) = read_table(tmp_path / "a.csv", ["path"])
    assert (row.text("path"), row.text("slide"), row.decimal("mpp", unit="µm")) == (
        "a.svs",
        "007",
        0.25,
    )


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for cells in (["Cohort"], [], ["Path", "Slide", "mpp"], ["a.svs", 7, 0.25]):
        sheet.append(cells)
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", ["path"], ["slide", "mpp"]) == [
        Row(4, {"path": "a.svs", "slide": "007", "mpp": "0.25"})
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,mpp\na.svs,0,25", "row 2: it has more cells"),
        (b"block\na.svs", "no header row with the column path"),
        (b"path,Path\na,b", "two columns"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_table(tmp_path / "a.csv", ["path"])


def numbers(*texts):
    return [Row(2, {"x": text}).decimal("x", marks=decimal_marks(texts)) for text in texts]


def test_a_tables_other_numbers_tell_decimals_from_thousands():
    assert numbers("1,234", "10,5", "1.234,5", "2.008") == [1.234, 10.5, 1234.5, 2008]
    assert numbers("1,234", "10.5", "2\xa0008", "1.234") == [1234, 10.5, 2008, 1.234]
    assert numbers("101.234", "20.500") == [101.234, 20.5]
    for open_question in ("1,234", "1.234"):
        with pytest.raises(ValueError, match="ambiguous"):
            numbers(open_question, "999")


def test_text_stays_text_in_a_spreadsheet():
    text = csv_text(["a", "b", "c", "d"], [{"a": "=1+1", "b": -1.5, "c": 'x,"y"\nz'}])
    assert list(csv.reader(io.StringIO(text)))[1] == ["'=1+1", "-1.5", 'x,"y"\nz', ""]
