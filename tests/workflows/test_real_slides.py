import pandas as pd
import pytest

import ki67dask
from ki67dask.slides.opener import open_slide

OS_2 = ("OS-2-ndpi.ome.tif", "OS-2-vsi.ome.tif")


@pytest.fixture(scope="module")
def os_2(data, client, tmp_path_factory):
    """In float32, so that rounding is no part of the other differences."""
    slides, settings = (
        [data / "slides" / name for name in OS_2],
        ki67dask.Settings(precision="float32"),
    )
    return ki67dask.score(slides, tmp_path_factory.mktemp("os-2"), settings=settings, client=client)


def test_one_field_scores_alike_on_two_scanners(os_2):
    assert (os_2.positive + os_2.negative).between(850, 1450).all()
    assert os_2.ki67_percent[0] == pytest.approx(os_2.ki67_percent[1], abs=2.25)


def test_the_two_scans_raise_no_flag(os_2):
    assert os_2["flags"].isna().all()
    assert (os_2.left_out_mm2 == 0).all()


@pytest.mark.parametrize("scan", [0, 1])
@pytest.mark.parametrize("factor", [0.8, 1.2])
def test_a_pixel_size_that_is_a_fifth_off_hardly_matters(scan, factor, os_2, data, score):
    path = data / "slides" / OS_2[scan]
    row = score(path, mpp=factor * open_slide(path).mpp[0], method="nuclei", precision="float32")
    assert row.ki67_percent == pytest.approx(os_2.ki67_percent[scan], abs=2.25)


def test_precision_hardly_matters(os_2, data, score):
    """One nucleus is worth 0.07 points here."""
    found = [score(data / "slides" / name, method="nuclei").ki67_percent for name in OS_2]
    errors = (os_2.ki67_percent - found).abs()
    assert errors.mean() < 0.2
    assert errors.max() < 0.35


@pytest.mark.parametrize(
    ("path", "mpp"),
    [
        ("slides/OS-1-detail.ome.tif", None),
        ("slides/CMU-1-Small-Region.svs", None),
        ("slides/dicom-camelyon-jpeg", None),
        ("slides/tcga-jpeg2000-no-mpp.svs", 4),
    ],
)
def test_real_h_and_e_gets_no_score(path, mpp, data, score):
    row = score(data / path, mpp=mpp)
    assert row.status == "no_score"
    assert "H&E" in row.message


def test_a_lymph_node_has_few_tumour_nuclei_and_no_grade(data, score, tmp_path):
    row = score(data / "whole/node-cytokeratin.tif", guideline="net", method="nuclei")
    assert (row.status, row.grade) == ("no_score", None)
    assert "is lymphoid" in row.message
    assert len(pd.read_parquet(tmp_path / "out/node-cytokeratin/nuclei.parquet")) < 10_000


def test_a_cytoplasmic_stain_gets_no_score(data, score):
    row = score(data / "whole/bs25-synaptophysin.tif", method="nuclei")
    assert row.status == "no_score"
    assert "not in the shape of nuclei" in row.message


@pytest.mark.parametrize("core", [0, 1])
def test_small_cells_that_stain_heavily_are_tumour(core, data, score, tmp_path):
    name, mpp = pd.read_csv(data / "fields/small-cells/manifest.csv").loc[core, ["path", "mpp"]]
    path = data / "fields/small-cells" / name
    row = score(path, mpp=mpp, method="nuclei", cells="all")
    nuclei = pd.read_parquet(tmp_path / "out" / row.folder / "nuclei.parquet")
    assert (nuclei.cell_type == "tumour").mean() > 0.85


def test_the_bundled_model_agrees_with_the_marks(data, client):
    def evaluate(name, method):
        files = (data / "nuclei" / name / file for file in ("manifest.csv", "points.csv"))
        return ki67dask.evaluate(*files, settings=ki67dask.Settings(method=method), client=client)

    nests, bcdata, pnet = results = [
        evaluate("nests", "both"),
        evaluate("bcdata", "nuclei"),
        evaluate("pnet", "nuclei"),
    ]
    scores = [
        one["pooled"][name]["f1"] for one in (nests, pnet) for name in ("negative", "positive")
    ]
    scores.append(bcdata["pooled"]["class_blind"]["f1"])
    assert sum(scores) / 5 > 0.835
    assert min(scores) > 0.775
    assert max(nests["pooled"]["index_error"], pnet["pooled"]["index_error"]) < 2.8
    assert nests["pooled"]["pixel_error"] < 5.2
    low = [i["index_error"] for one in results for i in one["images"] if i["marked_percent"] < 5]
    assert low
    assert sum(low) / len(low) < 0.5


def test_the_index_agrees_with_the_marks_with_nothing_drawn(data, client, tmp_path):
    folder = data / "nuclei/nests"
    manifest = pd.read_csv(folder / "manifest.csv").drop(columns="roi")
    manifest.assign(path=[folder / path for path in manifest.path]).to_csv(
        tmp_path / "m.csv", index=False
    )
    settings = ki67dask.Settings(method="nuclei")
    nests = ki67dask.evaluate(
        tmp_path / "m.csv", folder / "points.csv", settings=settings, client=client
    )
    assert nests["pooled"]["index_error"] < 2.8
    tables = [tmp_path / f"{column}.csv" for column in ("ki67_percent", "marked_percent")]
    for path in tables:
        rows = (f"{image['slide']},{image[path.stem]}\n" for image in nests["images"])
        path.write_text("slide,ki67_percent\n" + "".join(rows))
    agreement = ki67dask.agree(*tables, tmp_path)
    assert agreement["n"] == 20
    assert agreement["icc"] >= 0.93
