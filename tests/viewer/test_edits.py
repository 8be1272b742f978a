"""Edits through the viewer's server, and what they do to the results."""

import json

import cv2
import numpy as np
import pandas as pd
import pytest

import ki67dask
from ki67dask.errors import Ki67Error, UsageError
from ki67dask.storage.files import output_lock
from tests.artefacts import INKS, with_pen
from tests.scenes import feature, render, ring, save, save_geojson
from tests.viewer.asking import address, box, counts, draw, edit, fetch, read


def viewed(folder):
    return ki67dask.view(folder, browser=False)


def table(folder, name="scores"):
    return pd.read_csv(folder / f"{name}.csv", index_col=0)


def nuclei_of(folder):
    return pd.read_parquet(folder / "nuclei.parquet")


def test_each_edit_reaches_the_row_the_patient_the_report_and_the_export(study):
    ki67dask.export(study, "a")
    before, found = table(study), nuclei_of(study / "a")
    blue, brown = (found[found.label == label].iloc[3] for label in ("negative", "positive"))
    with viewed(study) as viewer:
        slide = address(viewer)
        edit(slide, "flip", x=blue.x, y=blue.y, positive=True)
        edit(slide, "delete", x=brown.x, y=brown.y)
        edit(slide, "add", x=0.5, y=0.5, positive=True)
        running = edit(slide, "review", verdict="accepted")["figures"]
        edit(address(viewer, 1), "review", verdict="excluded", reason="=No <b>tumour</b>")
    a, b = (row for _, row in table(study).loc[["a", "b"]].iterrows())
    assert counts(a) == counts(running) == (before.positive["a"] + 1, before.negative["a"] - 1)
    assert (a.model_percent, a.reviewed) == (before.ki67_percent["a"], "accepted")
    assert a.edits == "nuclei flipped: 1; nuclei added: 1; nuclei deleted: 1"
    assert (b.status, b.reviewed, b.model_percent) == (
        "no_score",
        "excluded",
        before.ki67_percent["b"],
    )
    assert counts(table(study, "patients").loc["p"]) == counts(a)
    assert "2 of 3 reviewed" in (study / "index.html").read_text()
    assert "=No &lt;b&gt;tumour" in (study / "b" / "report.html").read_text()
    assert "Edited in the viewer" in (study / "a" / "report.html").read_text()
    cells = json.loads((study / "a" / "ki67dask-qupath.geojson").read_text())["features"]
    positives = [
        c["properties"]
        for c in cells
        if c["properties"]["classification"].get("name") == "Positive"
    ]
    assert len(positives) == a.positive
    assert sum(not one["measurements"] for one in positives) == 1
    assert not list(study.rglob("*earlier*"))


def test_undo_and_redo_go_one_edit_at_a_time_and_an_acceptance_is_of_the_counts_seen(study):
    with viewed(study) as viewer:
        slide = address(viewer)
        states = [read(f"{slide}/edits"), draw(slide, "s", 0, 0, 400, 600)]
        states.append(edit(slide, "cutoff", dab_od=0.9))
        assert counts(read(f"{slide}/cutoffs")["0.90"]) == counts(states[2]["figures"])
        state = states[2]
        for step, number in (("undo", 1), ("undo", 0), ("redo", 1), ("redo", 2)):
            state = edit(slide, "undo", of=state[step])
            assert state["figures"] == states[number]["figures"]
        assert state["redo"] is None
        assert len({counts(one["figures"]) for one in states}) == 3
        edit(slide, "review", verdict="accepted")
        edit(slide, "cutoff", dab_od=None)
    row = table(study).loc["a"]
    assert (row.reviewed, row.region, row.edits) == ("changed", "drawn in the viewer", "region")


def test_edits_survive_another_model(study, scored_study, client):
    """The other finds dark spots, a pixel or two from the first, and some that are no nuclei."""
    blue = nuclei_of(study / "c").query("label == 'negative' and 400 < x < 700 and 100 < y < 500")
    flipped, deleted = blue.iloc[0], blue.iloc[40]
    with viewed(study) as viewer:
        slide = address(viewer, 2)
        edit(slide, "flip", x=flipped.x, y=flipped.y, positive=True)
        edit(slide, "delete", x=deleted.x, y=deleted.y)
        edit(slide, "field", area=box(0, 0, 300, 300))
        edit(slide, "review", verdict="accepted")
    before, marks = nuclei_of(study / "c"), (study / "c" / "corrected_fields.geojson").read_text()
    settings = ki67dask.Settings(method="nuclei")
    options = {"settings": settings, "detector": dark_spots, "mpp": 0.5, "client": client}
    (row,) = ki67dask.score(scored_study / "c.png", study, **options).itertuples()
    after = nuclei_of(study / "c")

    def near(nucleus):
        return after[np.hypot(after.x - nucleus.x, after.y - nucleus.y) < 5].label.tolist()

    def in_field(nuclei):
        return sorted(
            nuclei.query("x <= 300 and y <= 300")[["x", "y", "label"]].to_numpy().tolist()
        )

    assert after.x.isin(before.x).mean() < 0.5
    assert (near(flipped), near(deleted), row.reviewed) == (["positive"], [], "changed")
    assert in_field(after) == in_field(before)
    assert marks.count('"Point"') >= len(in_field(before)) > 50


def dark_spots(tiles):
    def spots(rgb):
        smooth = cv2.GaussianBlur(rgb.mean(axis=2), (0, 0), 4)
        y, x = np.nonzero((smooth == cv2.erode(smooth, np.ones((11, 11)))) & (smooth < 190))
        return np.column_stack([x, y]) + 0.25

    return [spots(rgb) for rgb in tiles]


def test_a_region_of_exclusions_keeps_a_control_out_and_a_drawing_counts_as_score_does(
    score, tmp_path
):
    rgb = np.full((600, 1500, 3), 243, np.uint8)
    tumour = render((600, 800), positive_share=0.05).rgb
    rgb[:, :800] = with_pen(tumour, INKS["green"], width_px=90)[0]
    rgb[80:520, 1080:1480] = render((440, 400), seed=2, positive_share=0.8).rgb
    image, out = save(tmp_path / "a.png", rgb), tmp_path / "out"
    ignored = save_geojson(
        tmp_path / "r.json", feature("Polygon", [ring(0, 0, 99, 600)], "Ignore*")
    )
    first = score(image, mpp=0.5, roi=ignored, method="nuclei")
    assert {"pen", "control"} <= set(first["flags"].split("; "))
    with viewed(out) as viewer:
        slide = address(viewer)
        (given,) = read(f"{slide}/edits")["shapes"].values()
        assert not given["include"]
        without = draw(slide, "less", 99, 0, 200, 600, include=False)["figures"]
        across = draw(slide, "more", 0, 0, 1400, 500)["figures"]
        (saved := tmp_path / "saved.geojson").write_bytes(fetch(f"{slide}/region.geojson")[1])
    assert without["positive"] < first.positive < across["positive"] / 2
    assert table(out).region["a"] == "r.json, then drawn in the viewer"
    fresh = score(image, mpp=0.5, roi=saved, method="nuclei", out="fresh")
    assert counts(fresh) == counts(across) == counts(table(out).loc["a"])


def test_taught_types_are_tried_before_they_are_applied_and_serve_later_slides(
    study, scored_study, score
):
    before = table(study)
    with viewed(study) as viewer:
        slide = address(viewer)
        assert "error" in read(f"{slide}/teach", "")
        others = pd.read_parquet(study / "a" / "nuclei_left_out.parquet").query("x < 500")
        for x, y in others[["x", "y"]].to_numpy()[:40].tolist():
            edit(slide, "brush", line=[[x, y]], radius_px=4, cell_type=0)
        edit(slide, "paint", area=box(500, 0, 800, 300), cell_type=3)
        tried = read(f"{slide}/teach", "")
        assert tried["changed"] > 0
        assert (
            "all slides first" in read(f"{slide}/apply-to-all?trial={tried['trial']}", "")["error"]
        )
        found = read(f"{slide}/compare?trial={tried['trial']}", "")
        while found["done"] < found["total"]:
            found = read(f"{slide}/comparison")
        assert (found["total"], found["skipped"]) == (3, [])
        assert not [*study.glob("cell-types*"), *study.glob("[bc]/edits")]
        assert read(f"{slide}/apply-to-all?trial={tried['trial']}", "")["figures"] == tried["after"]
    after, (file,) = table(study), study.glob("cell-types-*.safetensors")
    assert counts(after.loc["c"]) != counts(before.loc["c"])
    later = score(scored_study / "c.png", mpp=0.5, cell_types=file)
    assert counts(later) == counts(after.loc["c"])
    assert later.settings_id != before.settings_id["c"]


def test_bad_edits_and_files_are_refused_with_a_reason(study):
    elsewhere = json.dumps(feature("Polygon", [ring(5000, 0, 6000, 99)]))
    with viewed(study) as viewer:
        slide = address(viewer)
        for part, body, words in [
            ("edits", "{", "cannot be used"),
            ("edits", {"kind": "paint", "area": box(5, 5, 5, 90), "cell_type": 1}, "no area"),
            ("edits", {"kind": "taught", "sha256": "0" * 64}, "cannot be used"),
            ("edits", {"kind": "add", "x": -5, "y": 5}, "off the slide"),
            ("edits", {"kind": "undo", "of": "000001-00000000"}, "no such edit"),
            ("edits", {"kind": "review", "verdict": "excluded", "reason": " "}, "Give a reason"),
            ("regions?name=r.json", "<b>", "r.json is not valid"),
            ("regions?name=r.json", elsewhere, "does not overlap"),
            ("apply?trial=../x", "", "teach again"),
        ]:
            text = body if isinstance(body, str) else json.dumps(body)
            assert words in read(f"{slide}/{part}", text)["error"]
    assert not (study / "a" / "edits").exists()


def test_edits_wait_for_another_run_and_the_next_viewer_catches_up(study, monkeypatch):
    monkeypatch.setattr("ki67dask.storage.files._LOCK_WAIT_S", 0)
    viewer = viewed(study)
    with output_lock(study):
        running = draw(address(viewer), "s", 0, 0, 400, 600)["figures"]
        with pytest.raises(Ki67Error, match=r"edits are saved.*Another ki67dask run"):
            viewer.close()
    assert counts(table(study).loc["a"]) != counts(running)
    viewed(study).close()
    assert counts(table(study).loc["a"]) == counts(running)


def test_edits_are_not_applied_to_an_image_that_replaces_theirs(scene, score, tmp_path):
    image = save(tmp_path / "a.png", scene.rgb[:300, :400])
    score(image, mpp=0.5, method="nuclei")
    with viewed(tmp_path / "out") as viewer:
        draw(address(viewer), "s", 0, 0, 200, 300)
    row = score(save(image, scene.rgb[300:600, :400]), mpp=0.5, method="nuclei")
    assert row.ki67_percent == row.model_percent
    assert "made on another image" in row.message


def test_a_folder_that_cannot_be_written_is_read_only(study, monkeypatch):
    def refuse(folder):
        raise UsageError(f"Cannot write to {folder}")

    monkeypatch.setattr("ki67dask.viewer.cohort.make_writable_folder", refuse)  # Root always can.
    with viewed(study) as viewer:
        assert "read-only" in read(viewer.url + "slides")["read_only"]
        assert "read-only" in read(f"{address(viewer)}/edits", '{"kind": "review"}')["error"]
        assert read(f"{address(viewer)}/edits")["figures"]["positive"] == table(study).positive["a"]
