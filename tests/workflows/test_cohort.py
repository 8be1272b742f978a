import datetime
import shutil

import openpyxl
import pandas as pd
import pytest

import ki67dask
from ki67dask import Remote, Settings, UsageError
from ki67dask.cluster import checks
from ki67dask.cohort.inputs import gather
from ki67dask.nuclei.model_file import open_model, save_model
from tests.scenes import save


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def run(client, scene, tmp_path):
    """Score the manifest of `lines`, which may name a.png and b.png, and give scores.csv."""
    save(tmp_path / "a.png", scene.rgb[:300, :300])
    save(tmp_path / "b.png", scene.rgb[300:500, :400])

    def run(*lines, method="nuclei", **settings):
        (tmp_path / "m.csv").write_text("\n".join(lines))
        chosen = Settings(method=method, **settings)
        ki67dask.score(
            tmp_path / "m.csv", tmp_path / "out", mpp=0.5, settings=chosen, client=client
        )
        return read(tmp_path / "out" / "scores.csv")

    return run


def test_extra_columns_pass_through_as_text_and_replace_no_result(run, tmp_path):
    table = run("path,Age (years),Ki67_percent,ER,note,note,<i>", "a.png,007,12,-,=1+1,-5,<b>")
    assert table.iloc[0, -6:].to_dict() == {
        "Age (years)": "007",
        "manifest_Ki67_percent": "12",
        "ER": "-",
        "note": "'=1+1",
        "note (column 6)": "-5",
        "<i>": "<b>",
    }
    page = (tmp_path / "out" / "index.html").read_text()
    assert "&lt;i&gt;" in page
    assert "<b>" not in page


def test_a_workbook_is_read_as_it_is_shown(run, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Study"], ["Patient", "Path", "Taken"], [7, "a.png", datetime.date(2024, 2, 1)]):
        book.active.append(row)
    book.active.append([None, "b.png"])
    book.active["A3"].number_format = "000"
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "m.xlsx")
    entries = gather([tmp_path / "m.xlsx"])
    assert [entry.patient for entry in entries] == ["007", "007"]
    assert entries[0].extras == (("Taken", "2024-02-01"),)


def test_rows_that_cannot_be_read_are_reported_with_the_other_problems(run):
    with pytest.raises(UsageError, match=r"(?s)row 2: it has more.*row 3: there.*row 5: row 4 has"):
        run("path,patient,mpp", "b.png,1,0,5", "c.png,1,", "a.png,1,", "./a.png,2,")


def test_correcting_a_manifest_redoes_nothing_and_counts_no_slide_twice(run, tmp_path):
    out = tmp_path / "out"
    run("path,slide,patient", "a.png,a,1", "b.png,b,2")
    made = (out / "a" / "report.html").stat().st_mtime_ns
    shutil.copytree(out / "a", out / "a copy")
    table = run("path,slide,patient,site", "a.png,a,1,x", "b.png,renamed,1,y")
    assert table[["slide", "patient", "site"]].to_numpy().tolist() == [
        ["a", "1", "x"],
        ["renamed", "1", "y"],
    ]
    assert (out / "a" / "report.html").stat().st_mtime_ns == made
    (patient,) = read(out / "patients.csv").itertuples()
    assert int(patient.positive) == table.positive.astype(int).sum()
    assert (
        ki67dask.score(tmp_path / "a.png", out, mpp=0.5, settings=Settings("nuclei")).site[0] == "x"
    )


def test_other_settings_keep_the_earlier_table_and_are_not_pooled(run, tmp_path):
    out = tmp_path / "out"
    first = run("path,patient", "a.png,1", "b.png,1")
    ki67dask.score(tmp_path / "a.png", out, mpp=0.5, settings=Settings("nuclei", dab_cutoff=0.5))
    second = read(out / "scores.csv")
    assert read(out / "scores-earlier-1.csv").equals(first)
    assert (second.settings_id == first.settings_id).tolist() == [False, True]
    (patient,) = read(out / "patients.csv").itertuples()
    assert (patient.mean_ki67_percent, patient.pooled_ki67_percent) == ("", "")
    assert "other settings" in (out / "index.html").read_text()


def test_another_model_redoes_the_slide_and_is_named_in_its_report(run, tmp_path):
    bundled, report = open_model(), tmp_path / "out" / "a" / "report.html"
    first = run("path", "a.png")
    assert "uvnet-typed.safetensors" in report.read_text()
    strict = tmp_path / "strict.safetensors"
    save_model(bundled.network(), strict, mpp=0.5, threshold=0.6, trained_on="nothing")
    assert int(run("path", "a.png", model=strict).negative[0]) < int(first.negative[0])
    assert "strict.safetensors" in report.read_text()


def test_a_manifest_named_like_a_result_is_not_overwritten(run, tmp_path):
    manifest = tmp_path / "patients.csv"
    manifest.write_text("path\na.png")
    with pytest.raises(UsageError, match=r"patients\.csv exists"):
        ki67dask.score(manifest, tmp_path, mpp=0.5)
    assert manifest.read_text() == "path\na.png"


def test_pyramids_are_removed_unless_kept_and_the_plan_has_room_for_all(run, tmp_path):
    out, settings = tmp_path / "out", Settings(keep_pyramids=True)
    plan = ki67dask.plan(tmp_path / "a.png", out, mpp=0.5, settings=settings)
    assert (plan.table().action.tolist(), out.exists()) == (["score"], False)
    run("path", "a.png", method="both")
    assert {path.name for path in out.glob("a/*.zarr")} == {"stain_classes.ome.zarr"}
    run("path", "a.png", method="both", keep_pyramids=True)
    assert ki67dask.open_pyramid(out / "a" / "pyramid.ome.zarr").bounds.shape == (300, 300)
    assert sum(path.stat().st_size for path in out.rglob("*")) < sum(plan.disk_bytes(2))
    assert ki67dask.plan(tmp_path / "a.png", out, mpp=0.5).table().action.tolist() == ["reuse"]


def test_a_joined_cluster_shows_stages_by_slide_and_gives_its_report(scene, client, keys, tmp_path):
    (tmp_path / "dask.html").write_text("an earlier one")
    ki67dask.score(
        save(tmp_path / "watched.png", scene.rgb[:300]),
        tmp_path / "out",
        mpp=0.5,
        settings=Settings(block_px=512),
        client=Remote(**keys),
        performance_report=tmp_path / "dask.html",
    )
    (span,) = client.cluster.scheduler.extensions["spans"].find_by_tags("watched")
    stages = {group.prefix.name for group in span.groups}
    assert stages >= {"read_slide", "inspect_tissue", "find_nuclei", "class_pixels"}
    assert "find_nuclei" in (tmp_path / "dask-2.html").read_text()


def test_workers_of_another_version_are_refused(run, monkeypatch, tmp_path):
    answers = lambda _, *args, **options: {"tcp://w": "0.0.1"}  # noqa: E731
    monkeypatch.setattr("distributed.Client.run", answers)
    with pytest.raises(UsageError, match=r"The worker tcp://w has ki67dask 0\.0\.1, and this is"):
        run("path", "a.png")
    assert not (tmp_path / "out" / "scores.csv").exists()


def test_workers_must_see_the_input_and_the_very_same_output(client, tmp_path, monkeypatch):
    # A relative path is another place for the workers, whose folder is not this one.
    monkeypatch.chdir(tmp_path)
    here = type(tmp_path)("only-here")
    here.mkdir()
    checks.check_shared_storage(client, [tmp_path / here], tmp_path / "scratch")
    with pytest.raises(UsageError, match="cannot see only-here"):
        checks.check_shared_storage(client, [here], tmp_path / "scratch")
    with pytest.raises(UsageError, match="cannot see only-here"):
        checks.check_shared_storage(client, [], here / "scratch")
