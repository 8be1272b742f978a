"""No slide gets another's region or pixel size, no patient another's slide, and no work is lost."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import shapely

import ki67dask
from ki67dask import Ki67Error, Settings, UsageError
from ki67dask.cohort.inputs import gather
from ki67dask.cohort.pairs import read_pairs
from tests.scenes import save
from tests.slides.writers import svs


@pytest.fixture
def run(client, scene, tmp_path, monkeypatch):
    """Score into out/. a.png and b.png have one size, c.png another, and scan.svs is at 0.5 µm."""
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.png", scene.rgb[:300, :300])
    save(tmp_path / "b.png", scene.rgb[300:600, :300])
    save(tmp_path / "c.png", scene.rgb[:300, 300:700])
    svs(tmp_path / "scan.svs", scene.rgb[300:600, 400:800])
    for name, left in (("left", 0), ("right", 150)):
        area = shapely.geometry.mapping(shapely.box(left, 0, left + 150, 300))
        Path(f"{name}.geojson").write_text(json.dumps(area))

    def run(inputs, mpp=0.5, **options):
        return ki67dask.score(inputs, "out", mpp=mpp, client=client, **options).set_index("slide")

    return run


def manifest(*lines, name="m.csv"):
    Path(name).write_text("\n".join(lines))
    return name


def patients():
    return pd.read_csv("out/patients.csv", index_col="patient")


def test_one_region_is_refused_for_slides_of_different_sizes(run):
    with pytest.raises(UsageError, match="different sizes"):
        run(["a.png", "c.png"], roi="left.geojson")
    with pytest.raises(UsageError, match="different sizes"):
        run(manifest("path,roi", "a.png,left.geojson", "c.png,./left.geojson"))
    assert not Path("out/scores.csv").exists()


def test_the_table_names_the_region_that_was_used(run):
    run(manifest("path,roi", "a.png,left.geojson", "b.png,"))
    assert pd.read_csv("out/scores.csv").roi.fillna("").tolist() == ["left.geojson", ""]
    shutil.move("left.geojson", "renamed.geojson")
    assert run("a.png", roi="renamed.geojson").roi["a"] == "renamed.geojson"


def test_a_given_pixel_size_only_fills_in_among_slides_that_have_one(run):
    alone = run("scan.svs", mpp=None).loc["scan"]
    rows = run(["a.png", "scan.svs"], mpp=0.4)
    assert rows.mpp.to_dict() == {"a": 0.4, "scan": 0.5}
    assert (rows.positive["scan"], rows.message["scan"]) == (alone.positive, "")
    [pair] = read_pairs(Path(manifest("he,ki67,patient", "scan.svs,a.png,p")), mpp=0.4)
    assert (pair.fixed_mpp, pair.moving_mpp) == (None, 0.4)


def test_a_pixel_size_that_replaces_the_files_shows_in_the_row(run, client):
    said = "given as 0.4 µm, in place of the file"
    assert said in run("scan.svs", mpp=0.4).message["scan"]
    assert said in Path("out/scan/report.html").read_text()
    assert said in ki67dask.compare_regions("scan.svs", "r", mpp=0.4, client=client).message[0]
    assert run("scan.svs", mpp=0.5).message["scan"] == ""


def test_one_pixel_size_cannot_correct_slides_that_differ(run):
    ki67dask.convert("a.png", "a.ome.zarr", mpp=0.25, workers=1)
    with pytest.raises(UsageError, match="they differ"):
        run(["a.ome.zarr", "scan.svs"])


@pytest.mark.parametrize("typed", [10, 20, 40])
def test_a_magnification_is_not_a_pixel_size(run, typed):
    with pytest.raises(UsageError, match="magnification"):
        run("a.png", mpp=typed)
    with pytest.raises(UsageError, match=r"row 2: mpp \d+ looks like a magnification"):
        run(manifest("path,mpp", f"a.png,{typed}"))


def test_a_slide_taken_out_of_its_manifest_leaves_its_patient(run):
    run(manifest("path,patient", "c.png,q", name="other.csv"))
    both = run(manifest("path,patient", "a.png,p", "b.png,p"))
    written = Path("out/b/nuclei.parquet").stat().st_mtime_ns
    run(manifest("path,patient", "a.png,p"))
    assert patients().positive["p"] == both.positive["a"]
    assert pd.read_csv("out/scores.csv").slide.tolist() == ["c", "a"]
    run(manifest("path,patient", "a.png,p", "b.png,p"))
    assert patients().positive["p"] == both.positive.sum()
    assert Path("out/b/nuclei.parquet").stat().st_mtime_ns == written


def test_two_patients_do_not_share_an_image_and_region(run):
    shutil.copy("a.png", "copy.png")
    rows = run(manifest("path,patient", "a.png,p", "copy.png,q", "b.png,r"))
    assert rows.status.tolist() == ["failed", "failed", "scored"]
    assert "same image and region as copy" in rows.message["a"]
    cores = "path,patient,slide,roi", "a.png,p,one,left.geojson", "a.png,q,two,right.geojson"
    assert "failed" not in set(run(manifest(*cores)).status)


def test_nor_do_they_over_two_runs(run):
    run(manifest("path,patient", "a.png,p"))
    shutil.copy2("a.png", "copy.png")
    run(manifest("path,patient", "copy.png,q", name="other.csv"))
    assert patients().pooled_ki67_percent.isna().all()
    assert patients().message["q"] == "Another patient has the same image and region as copy."


def test_slides_with_an_index_are_counted_though_their_settings_differ(run):
    run(manifest("path,patient", "a.png,p"))
    run(manifest("path,patient", "b.png,p", name="other.csv"), settings=Settings(dab_cutoff=0.2))
    assert patients().slides_counted["p"] == 2
    assert patients().pooled_ki67_percent.isna().all()


def test_slides_in_a_folder_of_results_are_found_and_the_results_are_not(run, tmp_path):
    run("a.png", settings=Settings(keep_pyramids=True))
    shutil.move("scan.svs", "out/a/scan.svs")
    for record in ("evaluation.json", "registration.json"):
        shutil.copy("out/a/record.json", record)
    Path("overlays").mkdir()
    shutil.copy("a.png", "overlays/a-1.png")
    assert sorted(entry.name for entry in gather(tmp_path)) == ["a", "b", "c", "scan"]


@pytest.mark.parametrize("hashed", [True, False])
def test_every_edited_result_is_kept_and_no_other(run, hashed):
    run("a.png")
    ki67dask.export("out")
    folder = Path("out/a")
    if not hashed:  # as 0.2.0 wrote it
        record = json.loads((folder / "record.json").read_text())
        (folder / "record.json").write_text(json.dumps(record | {"sha256": {}}))
    edited = ["ki67dask-qupath.geojson", "nuclei.parquet", "patches.csv", "report.html"]
    later = (folder / "record.json").stat().st_mtime + 60
    for name in edited:
        (folder / name).write_text("mine")
        os.utime(folder / name, (later, later))
    run("a.png", settings=Settings(dab_cutoff=0.2))
    kept = sorted(folder.glob("*-earlier-*"))
    assert [path.name.replace("-earlier-1", "") for path in kept] == edited
    assert {path.read_text() for path in kept} == {"mine"}


def test_a_table_that_excel_holds_is_named_and_nothing_is_lost(run, monkeypatch):
    def locked(path, target, usual=Path.replace):
        if target.name == "scores.csv":
            raise PermissionError(13, "Access is denied", str(path), None, str(target))
        return usual(path, target)

    first = run("a.png")
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", locked)
        with pytest.raises(Ki67Error, match=r"scores\.csv .* Excel"):
            run(["a.png", "b.png"])
    assert run(["a.png", "b.png"]).positive["a"] == first.positive["a"]


@pytest.mark.parametrize("after", ["a", "c"])
def test_an_output_folder_that_vanishes_gets_no_table_of_lost_results(run, after):
    class Mover(ki67dask.Watcher):
        def slide_done(self, score):
            if score.slide == after:
                shutil.move("out", "moved")

    with pytest.raises(Ki67Error, match="moved, deleted or disconnected"):
        run(["a.png", "b.png", "c.png"], watcher=Mover())
    assert not Path("out/scores.csv").exists()
