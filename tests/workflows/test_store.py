import os

import pandas as pd
import pytest

import ki67dask
from ki67dask import Settings, UsageError
from ki67dask.cohort.inputs import gather
from ki67dask.storage.files import output_lock
from tests.scenes import save


@pytest.fixture
def run(client, tmp_path):
    def run(inputs, *, mpp=0.5, out=tmp_path / "out", **settings):
        chosen = Settings(method="nuclei", **settings)
        ki67dask.score(inputs, out, mpp=mpp, settings=chosen, client=client)
        return pd.read_csv(out / "scores.csv", dtype=str, keep_default_na=False)

    return run


@pytest.fixture
def field(scene, tmp_path):
    return lambda name: save(tmp_path / name, scene.rgb[:300, :300])


def test_a_manifest_names_slides_and_a_bad_one_stops_no_other(field, run, tmp_path):
    field("in/a.png")
    (tmp_path / "in" / "b.svs").touch()
    (tmp_path / "m.csv").write_text("Path;Slide;Patient;MPP\nin/b.svs;;;\nin\\a.png;007;012;0,45")
    table = run(tmp_path / "m.csv")
    assert table[["slide", "patient", "status", "mpp"]].to_numpy().tolist() == [
        ["b", "", "failed", ""],
        ["007", "012", "scored", "0.45"],
    ]
    assert list(table)[:14] == [
        *("slide", "patient", "status", "message", "mpp", "positive", "negative", "ki67_percent"),
        *("ci_low", "ci_high", "pixel_percent", "hotspot_percent", "hotspot_cells", "grade"),
    ]


def test_all_of_a_manifests_problems_are_reported_before_any_work(field, run, tmp_path):
    field("a.png")
    (tmp_path / "m.csv").write_text("path,slide,mpp,roi\nb.png,,,\na.png,x,500,\na.png,x,,c.json")
    with pytest.raises(
        UsageError, match=r"(?s)row 2: there is no.*row 3: mpp 500.*row 4: Cannot.*row 4: the name"
    ):
        run(tmp_path / "m.csv")
    assert not (tmp_path / "out").exists()


def test_names_that_clash_get_their_folders(field, tmp_path):
    for name in ("x/a.png", "y/a.png", "y/b.1.ome.tif", "y/c.png", "y/c.jpg", "y/._c.png"):
        field(name)
    names = [entry.name for entry in gather([tmp_path, tmp_path / "x" / "a.png"])]
    assert names == ["x_a", "y_a", "b.1", "c.jpg", "c.png"]


def test_any_name_gets_its_own_folder_and_stays_text(field, run, tmp_path):
    names = ["../up", "A", "a", "scores.csv", "=1+1", "<script>x</script>", "..", "é" * 200]
    field("a.png")
    (tmp_path / "m.csv").write_text("\n".join(["path,slide", *(f"a.png,{name}" for name in names)]))
    table = run(tmp_path / "m.csv")
    assert table.slide.tolist() == [name.replace("=", "'=") for name in names]
    reports = list(tmp_path.rglob("report.html"))
    assert {report.parent.parent for report in reports} == {tmp_path / "out"}
    assert len({report.parent.name.lower() for report in reports}) == len(names)
    assert not any("<script" in report.read_text() for report in reports)


def test_only_what_changed_is_scored_again_and_earlier_rows_stay(field, run, tmp_path):
    first, report = field("a.png"), tmp_path / "out" / "a" / "report.html"
    run(first)
    (report.parent / "notes.txt").write_text("mine")

    def made_again(*args, **options):
        before = report.stat().st_mtime_ns
        run(*args, **options)
        return report.stat().st_mtime_ns != before

    assert run(field("b.png")).slide.tolist() == ["a", "b"]
    assert not made_again(first, block_px=512)
    assert run(first, mpp=None).status.tolist() == ["failed", "scored"]
    assert not made_again(first)
    os.utime(first, (0, 0))
    assert made_again(first)
    assert made_again(first, mpp=0.4)
    assert made_again(first, mpp=0.4, dab_cutoff=0.3)
    assert (report.parent / "notes.txt").read_text() == "mine"


def test_results_inside_the_input_folder_are_not_taken_for_slides(field, run, tmp_path):
    field("a.png")
    assert run(tmp_path).equals(run(tmp_path))


def test_what_is_already_in_the_output_folder_is_never_lost(field, scene, run, tmp_path):
    out = tmp_path / "out"
    theirs = save(out / "a" / "report.html.png", scene.rgb)
    (out / "scores.csv").write_text("mine")
    with pytest.raises(UsageError, match="choose another output folder"):
        run(field("a.png"))
    (out / "scores.csv").unlink()
    assert run(tmp_path / "a.png").folder[0] != "a"
    assert list(theirs.parent.iterdir()) == [theirs]

    edited = (out / "scores.csv").read_text() + "my note\n"
    (out / "scores.csv").write_text(edited)
    run(tmp_path / "a.png")
    assert (out / "scores-earlier-1.csv").read_text() == edited
    with pytest.raises(UsageError, match="another slide named 'a'"):
        run(save(tmp_path / "other" / "a.png", scene.rgb))


def test_two_runs_cannot_share_a_folder(field, run, tmp_path):
    with output_lock(tmp_path), pytest.raises(UsageError, match="Another ki67dask run"):
        run(field("a.png"), out=tmp_path)


def test_files_of_one_size_and_time_are_told_apart(scene, run, tmp_path):
    for folder, rgb in (("x", scene.rgb[:300, :300]), ("y", scene.rgb[300:600, :300])):
        os.utime(save(tmp_path / folder / "a.tif", rgb), (0, 0))
    run(tmp_path / "x")
    with pytest.raises(UsageError, match="another slide named"):
        run(tmp_path / "y")


def test_a_slide_has_one_row_when_a_growing_cohort_renames_it(field, run, tmp_path):
    field("in/x/a.png")
    assert run(tmp_path / "in").slide.tolist() == ["a"]
    field("in/y/a.png")
    assert run(tmp_path / "in").slide.tolist() == ["x_a", "y_a"]


def test_a_broken_link_fails_alone_and_a_picture_of_a_label_is_passed_over(field, run, tmp_path):
    field("in/a.png")
    field("in/a_label.jpg")
    (tmp_path / "in" / "b.svs").symlink_to(tmp_path / "gone")
    table = run(tmp_path / "in")
    assert dict(zip(table.slide, table.status, strict=True)) == {"a": "scored", "b": "failed"}
