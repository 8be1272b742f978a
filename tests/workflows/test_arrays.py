import json
import shutil

import numpy as np
import pandas as pd
import pytest

import ki67dask
from ki67dask.analysis.measurements import load_measurements
from ki67dask.analysis.summarise import summarise
from ki67dask.errors import UsageError
from ki67dask.tma.layout import ArrayMap, CoreChoices
from tests.rendering.array import paint_array, plan_array, save_array
from tests.scenes import render
from tests.slides.writers import svs

SHARES = [[None, None, 0.05, 0.05], [0.3, "stroma", 0.3, 0.8], [0.05, 0.3, 0.05, None]]
MAP = ",1,2,3,4\nA,,,P1,P1\nB,P2,P2,<b>P3,Tonsil\nC,P1,P2,P4,P4\n"
SETTINGS = ki67dask.Settings(guideline="net")


@pytest.fixture(scope="module")
def scored(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("array")
    planned = save_array(folder / "array.svs", SHARES, tilt=6, turns=2)
    (folder / "map.csv").write_text(MAP)
    options = {"tma": folder / "map.csv", "settings": SETTINGS, "client": client}
    ki67dask.score(folder / "array.svs", folder / "out", **options)
    return folder, planned


@pytest.fixture
def again(scored, tmp_path):
    """Score it with another map, from a copy of its results. No worker is there to measure it."""
    shutil.copytree(scored[0] / "out", tmp_path / "out")

    def run(text, **options):
        (tmp_path / "map.csv").write_text(text)
        given = scored[0] / "array.svs", tmp_path / "out"
        options |= {"tma": tmp_path / "map.csv" if text else None, "settings": SETTINGS}
        assert ki67dask.plan(*given, **options).table().pixels.tolist() == [0]
        return ki67dask.score(*given, **options).iloc[0], *tables(tmp_path / "out")

    return run


def tables(out):
    cores, patients = pd.read_csv(out / "cores.csv"), pd.read_csv(out / "patients.csv")
    return cores.set_index("core"), patients.set_index("patient")


def test_each_core_has_its_place_and_index_and_a_patients_cores_are_pooled(scored):
    folder, planned = scored
    cores, patients = tables(folder / "out")
    for core in planned:
        row, share = cores.loc[f"{'ABC'[core.row]}{core.column + 1}"], SHARES[core.row][core.column]
        assert (row.x, row.y) == pytest.approx(2 * core.centre, abs=20)
        if share != "stroma":
            assert row.ki67_percent == pytest.approx(100 * share, abs=6)
    assert cores.status[["B2", "B4", "C4"]].tolist() == ["too_little_tumour", "scored", "missing"]
    assert sorted(patients.index) == ["<b>P3", "P1", "P2", "P4"]
    assert patients.negative["P1"] == cores.negative[["A3", "A4", "C1"]].sum()
    assert patients.negative["P2"] == cores.negative[["B1", "C2"]].sum()
    report = (folder / "out" / "array" / "report.html").read_text("utf-8")
    assert "&lt;b&gt;P3</text>" in report
    assert "<b>P3" not in report


def test_the_slides_own_row_has_no_grade_and_no_hot_core_is_left_out_as_a_control(scored):
    row = ki67dask.open_results(scored[0] / "out").scores.iloc[0]
    assert row[["grade", "hotspot_percent", "flags"]].isna().all()
    assert (row.status, row.patient, row.cores) == ("scored", "", 10)


def test_no_patient_has_a_score_until_one_of_several_placings_is_chosen(again, scored):
    full = MAP.replace("A,,,", "A,P5,P5,")
    row, cores, patients = again(full)
    assert (row.status, {*cores.status}) == ("no_score", {"unplaced"})
    assert "turned-180" in row.message
    assert len(patients) == 5
    assert patients.pooled_ki67_percent.isna().all()
    _, _, patients = again(full, placing="Turned 180")
    first = tables(scored[0] / "out")[1].pooled_ki67_percent
    assert patients.pooled_ki67_percent.dropna().to_dict() == first.to_dict()


def test_a_long_maps_columns_keep_a_patients_cores_apart(again):
    text = "position,patient,Site,punch\n" + "\n".join(
        f"{core},P1,{'edge' if core[0] == 'A' else 'centre'},{number}"
        for number, core in enumerate(["A3", "A4", "B1", "B2", "B3", "B4", "C1", "C2", "C3", "C4"])
    )
    _, cores, patients = again(text)
    assert patients.pooled_across.tolist() == ["Site"]
    assert "punch" not in patients
    patients = again(text, group_by="site")[2].set_index("Site")
    assert patients.cores_counted.to_dict() == {"edge": 2, "centre": 6}
    for site, own in cores.groupby("Site"):
        assert patients.positive[site] == own.positive.sum()
        assert patients.sd_ki67_percent[site] == pytest.approx(own.ki67_percent.std(), abs=0.01)


def test_cores_of_another_marker_have_h_scores_and_no_grade(scored, tmp_path):
    shutil.copytree(scored[0] / "out", out := tmp_path / "out")
    manifest = pd.DataFrame({"path": [scored[0] / "array.svs"], "marker": "ER", "batch": "May"})
    ki67dask.score(manifest, out, tma=scored[0] / "map.csv", settings=SETTINGS)
    cores, patients = tables(out)
    own, patient = cores.loc[["B1", "C2"]], patients.loc["P2"]
    points = (own.weak + 2 * own.moderate + 3 * own.strong).sum()
    total = (own.positive + own.negative).sum()
    assert patient.h_score == pytest.approx(100 * points / total, abs=0.01)
    assert (patient.marker, patient.batch, {*cores.marker}) == ("ER", "May", {"ER"})
    assert patients.category.isna().all()
    assert "ER index of 7 cores" in (out / "index.html").read_text("utf-8")


def test_a_marker_that_only_the_map_names_is_not_scored_as_ki67(again):
    with pytest.raises(UsageError, match="marker in a manifest"):
        again("position,patient,Antibody\nA1,P1,ER\nA2,P2,ER")


def test_with_no_map_cores_are_numbered_as_they_lie(again):
    row, cores, patients = again("")
    assert cores.index[cores.status == "missing"].tolist() == ["R1C1", "R3C3", "R3C4"]
    assert cores.ki67_percent.idxmax() == "R2C1"
    assert patients.empty
    assert pd.isna(row.grade)


def test_a_user_moves_and_rejects_cores_from_the_record_alone(scored):
    folder = scored[0] / "out" / "array"
    record = json.loads((folder / "record.json").read_text())
    before = {core["core"]: core for core in record["array"]["cores"]}
    moved = ("C4", before["C3"]["x"] + 30, before["C3"]["y"])
    summary = summarise(
        ki67dask.open_slide(scored[0] / "array.svs"),
        load_measurements(folder),
        None,
        SETTINGS,
        layout=ArrayMap(**record["array_map"]),
        choices=CoreChoices(moved=[moved], rejected=["A3"]),
    )
    after = {core["core"]: core for core in summary.array.cores}
    assert [after[name]["status"] for name in ("A3", "C3")] == ["rejected", "missing"]
    assert after["C4"]["negative"] == before["C3"]["negative"]
    assert after["B1"] == before["B1"]


def test_one_image_under_two_maps_counts_for_neither(scored, tmp_path):
    (tmp_path / "other.csv").write_text(MAP.replace("P", "Q"))
    maps = [scored[0] / "map.csv", tmp_path / "other.csv"]
    manifest = pd.DataFrame({"path": scored[0] / "array.svs", "slide": ["a", "b"], "tma": maps})
    assert {*ki67dask.score(manifest, tmp_path / "out").status} == {"failed"}
    assert {*tables(tmp_path / "out")[0].status} == {"failed"}


def test_a_placing_needs_a_map(scored, tmp_path):
    with pytest.raises(UsageError, match="--tma"):
        ki67dask.plan(scored[0] / "array.svs", tmp_path, placing="upright")


def test_a_pale_core_among_dark_ones_has_its_own_pixel_ratio(score, tmp_path):
    cores = plan_array(np.ones((2, 3), bool), np.random.default_rng(0), radius=115)
    dark = render((480, 480), gap_cover=0, tumour_cover=1, positive_share=0.3).rgb
    pale = np.uint8(243 * (dark / 243) ** 0.45)
    svs(tmp_path / "array.svs", paint_array(cores, [pale] + [dark] * 5))
    svs(tmp_path / "alone.svs", paint_array(cores[:1], [pale]))
    alone = score(tmp_path / "alone.svs").pixel_percent
    score(tmp_path / "array.svs")
    (table,) = tmp_path.rglob("cores.csv")
    assert pd.read_csv(table).pixel_percent[0] == pytest.approx(alone, abs=2)
