"""Only tumour counts unless the user says otherwise, and every output shows the types."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ki67dask
from ki67dask import Box, Settings, UsageError
from ki67dask.nuclei.describe import describe_nuclei
from ki67dask.optics import Stains
from ki67dask.scoring.matching import pair_up
from ki67dask.synthetic.morphology import Morphology
from ki67dask.synthetic.scanner import Scanner
from ki67dask.synthetic.section import Kind, plan_section
from ki67dask.synthetic.slide import photograph
from tests.scenes import BROWN, LYMPHOID, feature, render, ring, save, save_geojson

RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"
INFLAMED = Morphology(
    positive_share=0.4, tumour_cover=0.45, nest_um=120, lymphoid_cover=0.7, other_share=0.03
)


@pytest.fixture(scope="module")
def inflamed(client, tmp_path_factory):
    """Nests at 40% among sheets of lymphocytes at 3%: its folder, cells and row."""
    folder, section = (
        tmp_path_factory.mktemp("inflamed"),
        plan_section((1100, 1100), INFLAMED, seed=1),
    )
    path = save(folder / "a.png", photograph(section, Box(0, 0, 1100, 1100), Scanner()))
    settings = Settings(guideline="breast")
    rows = ki67dask.score(path, folder / "out", mpp=0.5, settings=settings, client=client)
    return folder, section.cells[section.cells["kind"] <= Kind.LYMPHOCYTE], rows.iloc[0]


def tables(folder):
    return [pd.read_parquet(folder / f"nuclei{end}.parquet") for end in ("", "_left_out")]


def test_the_index_is_of_tumour_and_that_of_all_cells_stands_beside_it(inflamed):
    folder, cells, row = inflamed
    tumour = cells[cells["kind"] == Kind.TUMOUR]
    assert row.ki67_percent == pytest.approx(100 * tumour["positive"].mean(), abs=3)
    assert row.all_cells_percent == pytest.approx(100 * cells["positive"].mean(), abs=2)
    assert (row.grade, row["flags"]) == ("high", "cells")
    counted, others = tables(folder / "out/a")
    assert set(counted.cell_type) == {"tumour"}
    assert set(others.cell_type) == {"immune", "stromal"}
    assert set(others.reason) == {"not_tumour"}
    page = (folder / "out/a/report.html").read_text()
    assert "Tumour nuclei give high, and all nuclei give intermediate" in page
    assert f"{(others.cell_type == 'immune').sum():,}" in page
    assert 'class="mark immune"' in page


def test_each_nucleus_has_its_type_size_and_shape(inflamed):
    folder, cells, _ = inflamed
    found = pd.concat(tables(folder / "out/a"))
    match = pair_up(np.column_stack([cells["x"], cells["y"]]), found[["x", "y"]], within=4)
    assert (match >= 0).mean() > 0.93
    true, found = cells[match >= 0], found.iloc[match[match >= 0]]
    for kind, name, least in (
        (Kind.TUMOUR, "tumour", 0.9),
        (Kind.LYMPHOCYTE, "immune", 0.9),
        (Kind.SPINDLE, "stromal", 0.6),
    ):
        assert (found.cell_type[true["kind"] == kind] == name).mean() > least
    assert np.median(abs(np.log(found.area_um2 / (np.pi * (true["radius"] / 2) ** 2)))) < 0.12
    assert np.median(abs(np.log(found.elongation / true["elongation"]))) < 0.12
    long = true["elongation"] > 1.5
    assert np.median(abs(np.sin(found.angle[long] - true["angle"][long]))) < 0.15
    negative = found[found.label == "negative"].groupby("cell_type")
    assert negative.haematoxylin_od.median()["tumour"] == pytest.approx(0.38, abs=0.08)
    assert negative.dab_od.median().max() < 0.05


def test_all_cells_counts_every_nucleus(inflamed, score, tmp_path):
    folder, _, tumour = inflamed
    row = score(folder / "a.png", mpp=0.5, cells="all", guideline="breast", method="nuclei")
    assert row.ki67_percent == row.all_cells_percent == tumour.all_cells_percent
    assert row.positive + row.negative == sum(map(len, tables(folder / "out/a")))
    assert (row.grade, row["flags"]) == ("intermediate", "cells")
    assert row.settings_id != tumour.settings_id


def test_the_tumour_area_is_a_region_that_holds_the_tumour(inflamed, score, tmp_path):
    folder, _, whole = inflamed
    roi = folder / "out/a/tumour_area.geojson"
    row = score(folder / "a.png", mpp=0.5, roi=roi, method="nuclei")
    assert row.positive + row.negative > 0.97 * (whole.positive + whole.negative)
    assert row.all_cells_percent > 1.4 * whole.all_cells_percent
    assert (tmp_path / "out/a/tumour_area.geojson").read_bytes() == roi.read_bytes()


def test_a_plainly_brown_nucleus_is_positive_and_a_weak_peak_among_strong_ones_is_none():
    rgb, output = np.full((96, 96, 3), 255, np.uint8), np.zeros((3, 96, 96), np.float32)
    output[2] = -9  # small nuclei, and no deposits
    y, x = np.mgrid[:96, :96]
    strong = [(16, 30), (44, 30), (30, 16), (30, 44)]
    for (at_x, at_y), height in {**dict.fromkeys(strong, 1), (30, 30): 0.4, (80, 80): 0.4}.items():
        output[0] += height * np.exp(-((x - at_x) ** 2 + (y - at_y) ** 2) / 18)
    rgb[70:90, 70:90] = BROWN
    nuclei = describe_nuclei(rgb, output, Stains((255, 255, 255)), threshold=0.16, mpp=0.5)
    found = {(int(one["x"]), int(one["y"])): one["positive"] for one in nuclei}
    assert found == {**dict.fromkeys(strong, False), (80, 80): True}


def test_the_export_classes_the_other_cells(inflamed):
    folder, *_ = inflamed
    (path,) = ki67dask.export(folder / "out").path
    said = [one["properties"] for one in json.loads(Path(path).read_text())["features"]]
    classes = pd.Series([": ".join(one["classification"].get("names", ())) for one in said])
    _, others = tables(folder / "out/a")
    assert (classes == "Immune cells: Negative").sum() == len(
        others.query("cell_type == 'immune' and label == 'negative'")
    )
    assert classes.str.startswith("Stroma").sum() == (others.cell_type == "stromal").sum()
    assert said[-1]["measurements"]["Area µm^2"] == pytest.approx(
        others.area_um2.iloc[-1], abs=0.01
    )


def test_lymphoid_tissue_alone_has_an_index_only_of_all_cells(score, tmp_path):
    section = plan_section((700, 700), Morphology(**LYMPHOID, other_share=0.08), seed=1)
    path = save(tmp_path / "a.png", photograph(section, Box(0, 0, 700, 700), Scanner()))
    row = score(path, mpp=0.5, guideline="net")
    assert (row.status, row.ki67_percent, row.grade) == ("no_score", None, None)
    assert "is lymphoid" in row.message
    assert "--cells all" in row.message
    truth = 100 * section.cells["positive"].mean()
    assert score(path, mpp=0.5, cells="all").ki67_percent == pytest.approx(truth, abs=1)


def test_a_sheet_of_small_cells_that_stains_heavily_is_tumour(score, tmp_path):
    section = plan_section((700, 700), Morphology(**LYMPHOID, other_share=0.6, lumps=0), seed=1)
    path = save(tmp_path / "a.png", photograph(section, Box(0, 0, 700, 700), Scanner()))
    row = score(path, mpp=0.5, method="nuclei")
    counted, others = tables(tmp_path / "out/a")
    assert len(counted) > 9 * len(others)
    assert row.ki67_percent == pytest.approx(100 * section.cells["positive"].mean(), abs=5)


def test_a_small_celled_tumour_counts_beside_one_with_large_cells(score, tmp_path):
    small, large = (render((600, 600), diameter_um=um, tumour_cover=1) for um in (6, 12))
    score(save(tmp_path / "a.png", np.hstack([small.rgb, large.rgb])), mpp=0.5, method="nuclei")
    counted, _ = tables(tmp_path / "out/a")
    assert 0.85 < (counted.x < 600).sum() / len(small.truth.xy) < 1.05


def test_typed_marks_are_compared_with_the_cells_that_count(inflamed, client, tmp_path):
    folder, cells, _ = inflamed
    (tmp_path / "m.csv").write_text(f"path,mpp\n{folder / 'a.png'},0.5")

    def evaluate(labels, chosen):
        marks = pd.DataFrame({"slide": "a", "x": cells["x"], "y": cells["y"]})
        marks.assign(label=np.array(labels)[cells["kind"]]).to_csv(tmp_path / "p.csv", index=False)
        settings = Settings(cells=chosen, method="nuclei")
        files = tmp_path / "m.csv", tmp_path / "p.csv"
        return ki67dask.evaluate(*files, settings=settings, client=client)["pooled"]

    tumour = evaluate(["tumour", "stromal", "immune"], "tumour")
    assert tumour["class_blind"]["marked"] == (cells["kind"] == Kind.TUMOUR).sum()
    assert (tumour["positive"]["f1"], tumour["index_error"]) == (None, None)
    everything = evaluate(["unknown"] * 3, "all")
    assert everything["class_blind"]["marked"] == len(cells)
    assert min(tumour["class_blind"]["f1"], everything["class_blind"]["f1"]) > 0.88
    with pytest.raises(UsageError, match="--cells all"):
        evaluate(["unknown"] * 3, "tumour")


def test_training_on_typed_marks_changes_the_types(client, tmp_path):
    """This lab calls a sheet of small cells tumour, and records no stain."""
    manifest, points = ["path,mpp"], ["slide,x,y,label"]
    for seed in range(3):
        section = plan_section((256, 256), Morphology(**LYMPHOID, other_share=0.1), seed=seed)
        save(tmp_path / f"s{seed}.png", photograph(section, Box(0, 0, 256, 256), Scanner()))
        manifest.append(f"s{seed}.png,0.5")
        cells = section.cells[section.cells["kind"] == Kind.LYMPHOCYTE]
        points += [f"s{seed},{cell['x']},{cell['y']},tumour" for cell in cells]
    files = tmp_path / "m.csv", tmp_path / "p.csv"
    for path, lines in zip(files, (manifest, points), strict=True):
        path.write_text("\n".join(lines))
    result = ki67dask.train(*files, tmp_path / "lab", steps=40, device="cpu")
    assert result["before"]["f1"] < 0.2 < 0.85 < result["after"]["f1"]
    settings = Settings(model=tmp_path / "lab")
    rows = ki67dask.score(
        tmp_path / "s0.png", tmp_path / "o", mpp=0.5, settings=settings, client=client
    )
    assert rows.ki67_percent[0] == pytest.approx(10, abs=4)
    with pytest.raises(UsageError, match="no mark is labelled"):
        ki67dask.train(*files, tmp_path / "new", start=ki67dask.Shape())


def test_a_model_of_release_0_2_finds_the_nuclei_that_it_did(client, tmp_path):
    old = shutil.copytree(RELEASED, tmp_path / "old")
    assert ki67dask.export(old / "results").status.tolist() == ["exported"]
    settings = Settings(model=old / "model.safetensors", precision="float32")
    ki67dask.score(old / "manifest.csv", tmp_path / "out", settings=settings, client=client)
    then, now = tables(old / "results/rendered")[0], tables(tmp_path / "out/rendered")[0]
    now_found, found = (sorted(one[["x", "y", "label"]].to_numpy().tolist()) for one in (now, then))
    assert now_found == found
    assert set(now.cell_type) == {"tumour"}
    assert now.area_um2.isna().all()


def test_a_region_of_lymphoid_tissue_is_refused_in_the_same_way(score, tmp_path):
    halves = render((500, 500), tumour_cover=1).rgb, render((500, 500), **LYMPHOID).rgb
    roi = save_geojson(tmp_path / "a.geojson", feature("Polygon", [ring(560, 0, 1000, 500)]))
    row = score(save(tmp_path / "a.png", np.hstack(halves)), mpp=0.5, roi=roi, method="nuclei")
    assert "in the region is lymphoid" in row.message
