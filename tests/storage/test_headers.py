"""Every table that we read takes its headers as people name them."""

import zipfile

import pytest

from ki67dask import UsageError
from ki67dask.cohort.inputs import read_manifest
from ki67dask.cohort.pairs import read_pairs
from ki67dask.registration.points import read_landmarks, read_points
from ki67dask.scoring.marks import read_marks
from ki67dask.scoring.rated import read_manual
from ki67dask.storage import tables
from tests.scenes import feature, ring, save_geojson


@pytest.fixture
def table(tmp_path):
    def write(*lines, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes("\r\n".join(lines).encode(encoding))
        return tmp_path / "t.csv"

    for name in ("a.svs", "b.svs"):
        (tmp_path / name).touch()
    save_geojson(tmp_path / "r.geojson", feature("Polygon", [ring(0, 0, 9, 9)]))
    return write


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    "header",
    [
        "File;Slide ID;Case;Pixel size (µm);ROI file;Patient age",
        "Image path;SlideName;Patient no.;µm/px;roi_path;Patient age",
        "File:;study.xlsx\nfile_name;Image ID;subject_id;Microns per pixel;Region file;Patient age",
    ],
)
def test_a_manifest(header, encoding, table):
    path = table(header, "a.svs;Tumör;Müller;0,25;r.geojson;61", encoding=encoding)
    (entry,) = read_manifest(path)
    assert (entry.path.name, entry.name, entry.patient) == ("a.svs", "Tumör", "Müller")
    assert (entry.mpp, entry.roi.name) == (0.25, "r.geojson")
    assert entry.extras == (("Patient age", "61"),)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("File,Image path", "b.svs", "could be path, 'File' and 'Image path'"),
        ("path,roi,ROI file", ",r.geojson", "could be roi, 'roi' and 'ROI file'"),
        ("path,patient,Patient ID", "1,2", "could be patient"),
        ("path,mpp_x,mpp_y", "0.25,0.5", "could be mpp"),
        ("path,Annotations", "r.xml", "seems to give a region"),
        ("path,Drawn by AB", "r.geojson", "seems to give a region"),
        ("path,Resolution", "0.25", "seems to give a pixel size"),
        ("path,Measured pixel size", "0.25", "seems to give a pixel size"),
        ("path,Patient study ID", "7", "seems to give a patient"),
        ("path,Pixel size (px/µm)", "2", "not in µm per pixel"),
        ("Block,Stain", "Ki67", "column path. The headers found are 'Block', 'Stain'"),
    ],
)
def test_a_manifests_unclear_column_is_refused(header, cells, message, table):
    with pytest.raises(UsageError, match=message):
        read_manifest(table(header, f"a.svs,{cells}"))


def test_columns_that_mean_something_else_are_copied(table):
    header = "path,Patient ID,Case ID,Region,Resolution,truth"
    (entry,) = read_manifest(table(header, "a.svs,p,c,antrum,40x,r.geojson"))
    assert (entry.patient, entry.roi, entry.mpp, len(entry.extras)) == ("p", None, None, 4)


def test_pairs(table):
    header = "Ki-67 file,H&E slide,Case,H&E pixel size,Ki67 MPP"
    (pair,) = read_pairs(table(header, "a.svs,b.svs,p,0.25,0.5"))
    assert (pair.fixed.name, pair.moving.name, pair.patient) == ("b.svs", "a.svs", "p")
    assert (pair.fixed_mpp, pair.moving_mpp) == (0.25, 0.5)


@pytest.mark.parametrize("header", ["Case,Slide ID,Ki67", "Case,File,Ki-67 %", "Site,Case,Ki67"])
def test_ratings(header, table):
    (rating,), _ = read_manual(
        table(header, "p,a,\uff11\uff12\uff0e5", "Total,Total,250"), hotspot=False
    )
    assert (rating.slide, rating.percent) == ("a", 12.5)


def test_marks_points_and_landmarks(table):
    marks = read_marks(table("Image,Class,Centroid Y px,Centroid X px", "a,pos,2,1"), ["a"])["a"]
    assert (marks.points.xy.tolist(), marks.points.percent) == ([[1, 2]], 100)
    assert read_points(table("Y coordinate,X coordinate", "2,1")).xy.tolist() == [[1, 2]]
    with pytest.raises(UsageError, match="give coordinates in pixels"):
        read_points(table("Centroid X µm,Centroid Y µm", "1,2"))
    lines = "x_moving,y_moving,FixedX,FixedY", "5,6,0,0", "5,9,0,3", "8,6,3,0"
    fixed, moving = read_landmarks(table(*lines))
    assert (moving - fixed).tolist() == [[5, 6]] * 3


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_UNPACKED", 10**6)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", " " * 2 * 10**6)
    with pytest.raises(UsageError, match="unpacks to over 1 MB"):
        read_points(tmp_path / "a.xlsx")
