import json
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import ki67dask
from ki67dask.cli.main import main
from ki67dask.cohort.inputs import gather
from ki67dask.regions.truth import read_truth
from ki67dask.slides.region import read_region
from pipelines.bundled_model.variation import random_scanner
from tests.regions.livers import UNIFORM, liver, save_areas, whole_image
from tests.rendering.liver import random_liver, render_liver
from tests.scenes import render, save

ROOT = Path(__file__).parents[2]


@pytest.fixture
def regions(client):
    return partial(ki67dask.compare_regions, client=client)


@pytest.fixture
def field(tmp_path):
    save(tmp_path / "field.png", liver()[0])
    return tmp_path / "field.png"


def test_rendered_livers_get_their_regions_and_verdicts(regions, tmp_path):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/regions.py"))
    rows = regions(benchmark["render_cohort"](tmp_path, 15), tmp_path / "out")
    figures = benchmark["figures"](rows)
    assert figures["f_score"] >= 0.9
    assert figures["right"] >= 14 / 15 - 0.001
    assert set(rows.verdict.dropna()) == {"over", "under", "no_difference"}


@pytest.mark.parametrize("number", [31, 41, 89])
def test_blue_nuclei_in_solid_brown_are_not_taken_for_ycbcr(number, tmp_path):
    rng, (side, mpp) = (
        np.random.default_rng(1000 + number),
        {3: (1024, 0.5), 1: (512, 1)}[number % 4],
    )
    verdict = ("over", "under", "no_difference")[number % 3]
    look = random_liver(rng, verdict, (0.1, 0.3, 0.5, 0.7, 0.9)[number % 5], mpp)
    rgb, _ = render_liver((side, side), look, random_scanner(rng), seed=1000 + number)
    rows = ki67dask.compare_regions(save(tmp_path / "a.png", rgb), tmp_path / "out", mpp=mpp)
    assert rows.verdict[0] == verdict


@pytest.mark.parametrize("options", [{}, {"mpp": 1.7}, {"window_px": 100}])
def test_the_real_lung_tumour_is_found(regions, data, tmp_path, options):
    slide = data / "regions/lung-lesion-1_CC10.jpg"
    row = regions(slide, tmp_path, truth=slide.with_suffix(".geojson"), **options).iloc[0]
    assert row.f_score >= 0.93
    assert row.verdict != "over"


def test_a_real_lymphoid_sheet_is_not_the_tumour(regions, data, tmp_path):
    nests = data / "nuclei/nests"
    path, mpp = pd.read_csv(nests / "manifest.csv", index_col="slide").loc[
        "nests-04", ["path", "mpp"]
    ]
    regions(nests / path, tmp_path, mpp=mpp)
    marks = pd.read_csv(nests / "points.csv").query("slide == 'nests-04'")
    outline = read_region(tmp_path / "nests-04/tumour.geojson")
    assert outline.holds(marks.x.to_numpy(), marks.y.to_numpy()).mean() > 0.6
    top = pd.read_csv(tmp_path / "nests-04/windows.csv").query("y == 0").region
    assert (top == "lymphoid").mean() > 0.6
    assert "tumour" not in set(top)


def test_real_fields_with_no_two_regions_or_no_dab_get_no_score(regions, data, tmp_path):
    names = "regions/membrane-marker.png", "slides/OS-2-vsi.ome.tif", "slides/OS-1-detail.ome.tif"
    rows = regions([data / name for name in names], tmp_path)
    assert rows.status.tolist() == ["no_score"] * 3
    assert "H&E" in rows.message[2]


@pytest.mark.parametrize("mpp", [None, 0.4])
def test_results_do_not_depend_on_the_block_size(regions, tmp_path, mpp):
    rgb, _ = liver((701, 1103), mpp=0.5 if mpp else 0.8, spacing_um=(28, 15))
    save(tmp_path / "a.png", rgb)
    for block_px in (512, 4096):
        out = tmp_path / str(block_px)
        regions(tmp_path / "a.png", out, mpp=mpp, window_px=75, block_px=block_px)
    for name in ("regions.csv", "a/windows.csv", "a/tumour.geojson", "a/report.html"):
        assert (tmp_path / "512" / name).read_bytes() == (out / name).read_bytes()
    windows, whole = pd.read_csv(out / "a/windows.csv"), whole_image(rgb, 75)
    assert (windows.x.max(), windows.y.max(), set(windows.size_px)) == (1050, 675, {75})
    assert windows.density.tolist() == pytest.approx(whole.density.ravel(), abs=0.04)


def test_every_slide_gets_a_row_and_none_goes_stale(regions, field, tmp_path):
    save(tmp_path / "glass.png", np.full((256, 256, 3), 240, np.uint8))
    save(tmp_path / "even.png", liver(**UNIFORM)[0])
    (tmp_path / "broken.png").write_bytes(field.read_bytes()[:999])
    out = tmp_path / "out"
    rows = regions(tmp_path, out).set_index("slide")
    assert rows.status.tolist() == ["failed", "no_score", "scored", "no_score"]
    assert "no two regions found" in rows.message["even"]
    assert pd.read_csv(out / "even/windows.csv").region.isna().all()
    assert set(pd.read_csv(out / "glass/windows.csv").region) == {"glass"}
    made = (out / "even/report.html").stat().st_mtime_ns

    (out / "field/tumour.geojson").write_text("edited")
    save(field, liver(**UNIFORM, haematoxylin=0.5)[0])
    regions(tmp_path, out)
    assert pd.read_csv(out / "regions.csv").verdict.isna().all()
    assert (out / "even/report.html").stat().st_mtime_ns == made
    assert [path.read_text() for path in out.glob("field/*.geojson")] == ["edited"]
    assert not (out / "field/tumour.geojson").exists()


def test_a_new_threshold_gives_a_new_verdict(regions, field, tmp_path):
    verdicts = [regions(field, tmp_path / "out", threshold=t).verdict[0] for t in (0.05, 0.6)]
    assert verdicts == ["over", "no_difference"]


def test_score_takes_the_outline_but_not_the_folder(regions, score, tmp_path):
    dense = render((512, 512), positive_share=0.3, tumour_cover=1).rgb
    sparse = liver((512, 512), mpp=0.5, tumour_share=0, dab=(0, 0), spacing_um=(28, 28))[0]
    save(slide := tmp_path / "ki67.png", np.hstack([dense, sparse]))
    row = regions(slide, tmp_path / "regions", mpp=0.5).iloc[0]
    assert (row.status, row.verdict, row.window_px) == ("scored", None, 128)
    assert "brown is in nuclei" in row.message
    outline = tmp_path / "regions/ki67/tumour.geojson"
    assert read_region(outline).area.equals(shapely.box(0, 0, 512, 512))
    scored = score(slide, mpp=0.5, roi=outline, method="pixels")
    assert scored.pixel_percent == pytest.approx(30, abs=6)

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(ki67dask.UsageError, match="results of `ki67dask regions`"):
        score(slide, mpp=0.5, out="regions")
    with pytest.raises(ki67dask.UsageError, match="results of `ki67dask score`"):
        regions(slide, tmp_path / "out")
    assert files() == before


def test_windows_outside_the_region_of_interest_are_left_out(regions, field, tmp_path):
    roi = save_areas(tmp_path / "roi.json", Region=shapely.box(0, 0, 256, 128))
    regions(field, tmp_path / "out", roi=roi)
    assert len(pd.read_csv(tmp_path / "out/field/windows.csv")) == 32


def test_truth_is_the_annotations_classed_as_tumour(tmp_path):
    one, other = shapely.box(0, 0, 9, 9), shapely.box(20, 0, 29, 9)
    others = "Stroma,Non-tumor,Vessel,Non-cancer,Noncancerous,Non-malignant,Paracancerous,Paratumor"
    for name in (*others.split(","), "Tumor-free", "Adjacent to tumor"):
        marks = save_areas(tmp_path / "a.json", Tumor=one, **{name: other})
        assert read_truth(marks).area.equals(one)
    for classes in ({"HCC": one, "Normal": other}, {"Tumour 2": one, "B": other}, {"A": one}):
        assert read_truth(save_areas(tmp_path / "a.json", **classes)).area.equals(one)
    lone = [{name: one} for name in ("Normal", "Healthy", "Paratumor")]
    for classes in (*lone, {"A": one, "B": other}, {"Tumor": one, "Tumor bed": other}):
        with pytest.raises(ki67dask.UsageError, match="class them as Tumor"):
            read_truth(save_areas(tmp_path / "a.json", **classes))


def test_marks_of_another_slide_are_not_used(regions, field, tmp_path):
    far = save_areas(tmp_path / "far.json", Tumor=shapely.box(900, 900, 999, 999))
    assert "lies outside" in regions(field, tmp_path / "out", truth=far).message[0]
    (tmp_path / "copy.png").write_bytes(field.read_bytes())
    with pytest.raises(ki67dask.UsageError, match="truth column"):
        regions(tmp_path, tmp_path / "out", truth=far)


@pytest.mark.parametrize(
    "words", ["--window-px 0", "--threshold -1", "--threshold nan", "--truth absent.json"]
)
def test_a_wrong_option_starts_nothing(field, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", f"ki67dask regions field.png --out out {words}".split())
    with pytest.raises(SystemExit, match="2"):
        main()
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("no_new_cluster")
def test_the_command_and_the_script_give_the_verdict(field, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("empty.svs").touch()
    monkeypatch.setattr(sys, "argv", ["ki67dask", "regions", ".", "--out", "a"])
    with pytest.raises(SystemExit, match="1"):
        main()
    printed = capsys.readouterr()
    assert "Over-expressed" in printed.out
    assert "Dense is not always tumour" in printed.out
    assert "empty.svs" in printed.err
    monkeypatch.setattr(sys, "argv", ["", "field.png", "b", "--truth", "a/field/tumour.geojson"])
    runpy.run_path(str(ROOT / "pipelines/compare_regions.py"))["main"]()
    assert "k-means: F-score 1.000" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "picture"), [("prediction.json", "heat_map"), ("dataset.json", "contact_sheet")]
)
def test_pictures_among_our_results_are_no_slides(tmp_path, name, picture):
    for folder, record in (("ours", {"ki67dask_format": 1, "ki67dask_dataset": 1}), ("theirs", {})):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(json.dumps(record))
        (tmp_path / folder / f"{picture}.png").touch()
    assert [entry.path.parent.name for entry in gather([tmp_path])] == ["theirs"]
