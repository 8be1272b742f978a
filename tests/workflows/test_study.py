"""A manifest's markers, batches and time points, from the command to the tables."""

import pandas as pd
import pytest

import ki67dask
from ki67dask import Settings, UsageError
from ki67dask.cohort.inputs import read_manifest
from tests.scenes import render, save

BREAST = Settings(guideline="breast", method="nuclei")


def test_a_study_keeps_markers_and_time_points_apart_and_flags_a_pale_batch(client, tmp_path):
    look = {"positive_share": 0.4, "tumour_cover": 1, "diameter_um": 7}
    for seed, (name, dab) in enumerate({"a": 1.3, "b": 0.65, "c": 1.3}.items()):
        save(tmp_path / f"{name}.png", render((600, 600), seed=seed, dab=dab, **look).rgb)
    (manifest := tmp_path / "m.csv").write_text(
        "path,patient,Marker,Staining run,Time point\n"
        "a.png,1,Ki-67,<b>May,baseline\nb.png,1,MIB-1,June,surgery\nc.png,1,ER,June,baseline\n"
    )
    out, given = tmp_path / "out", {"mpp": 0.5, "settings": BREAST, "client": client}
    with pytest.raises(UsageError, match=r"choose from .*'Time point'"):
        ki67dask.score(manifest, out, group_by="visit", **given)
    scores = ki67dask.score(manifest, out, group_by="timepoint", **given)
    assert scores.grade.notna().tolist() == [True, True, False]
    nuclei = pd.read_parquet(out / "c/nuclei.parquet")
    levels = (nuclei.label == "positive") * (1 + (nuclei.dab_od >= 0.4) + (nuclei.dab_od >= 0.6))
    assert scores.h_score[2] == pytest.approx(100 * levels.mean(), abs=1e-3)
    assert "ER index, global" in (out / "c/report.html").read_text()
    assert "HER2-negative" in (out / "a/report.html").read_text()
    page = (out / "index.html").read_text()
    assert (page.count(">low DAB strength<"), page.count("<b>May")) == (1, 0)
    assert "other settings" not in page

    # With no manifest and no option, the folder remembers both the marker and the grouping.
    assert ki67dask.score(tmp_path / "c.png", out, **given).grade[0] is None
    for table in pd.read_csv(out / "patients.csv"), ki67dask.open_results(out).patients:
        assert table.marker.tolist() == ["Ki67", "Ki67", "ER"]
        assert table["Time point"].tolist() == ["baseline", "surgery", "baseline"]
        assert table.pooled_ki67_percent.tolist() == scores.ki67_percent.tolist()
    ki67dask.score(manifest, out, group_by="patient", **given)
    assert pd.read_csv(out / "patients.csv").pooled_across[0] == "Time point"


@pytest.mark.parametrize(
    ("title", "cells", "markers"),
    [
        ("Antibody", ["Ki67", "ER (SP1)"], ["Ki67", "ER (SP1)"]),
        ("Stain", ["IHC", "H-DAB"], [None, None]),
        ("marker", ["NA", "PR"], ["", "PR"]),
    ],
)
def test_a_column_of_stains_gives_the_marker_if_it_names_one(title, cells, markers):
    table = pd.DataFrame({"path": __file__, "slide": ["a", "b"], title: cells})
    assert [dict(entry.extras).get("marker") for entry in read_manifest(table)] == markers


def test_an_empty_marker_among_several_is_refused():
    table = pd.DataFrame({"path": __file__, "slide": [*"abc"], "marker": ["Ki67", "ER", ""]})
    with pytest.raises(UsageError, match="row 4: the marker is empty"):
        read_manifest(table)


def test_cut_offs_out_of_order_are_refused():
    with pytest.raises(UsageError, match="--moderate-cutoff must be below"):
        Settings(moderate_cutoff=0.7)
