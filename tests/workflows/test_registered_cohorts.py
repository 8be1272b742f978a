"""`register` of a table of pairs, and `score` inside outlines that were drawn on H&E."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import ki67dask
from ki67dask.cli.main import app
from ki67dask.cohort.inputs import gather
from tests.rendering.pair import render_pair
from tests.scenes import feature, ring, save_geojson

MPP = 1.05


def outline(path, *box):
    save_geojson(path, feature("Polygon", [ring(*box)], "Tumor"))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The H&E slide also has, from x = 700, a fragment that the Ki67 slide lacks."""
    folder = tmp_path_factory.mktemp("pair")
    paths = folder / "own.tif", folder / "ki67.tif"
    truth = render_pair(*paths, (600, 600), seed=0, percent=45, mpp=MPP)
    he = ki67dask.open_slide(paths[0]).read()
    wide = np.full((600, 1000, 3), np.median(he[:8, :8], axis=(0, 1)), np.uint8)
    render_pair(folder / "other.tif", folder / "unused.tif", (300, 300), seed=5, mpp=MPP)
    wide[:, :600], wide[150:450, 700:] = he, ki67dask.open_slide(folder / "other.tif").read()
    Image.fromarray(wide).save(folder / "he.png")
    Image.new("RGB", (300, 300), (240,) * 3).save(folder / "glass.png")
    outline(folder / "tumour.geojson", 150, 150, 400, 400)
    return SimpleNamespace(folder=folder, truth=truth)


@pytest.fixture
def folder(pair, tmp_path):
    return shutil.copytree(pair.folder, tmp_path / "study")


def test_a_table_of_pairs_is_registered_and_one_failure_stops_no_other(
    pair, folder, no_new_cluster
):
    rows = "H&E slide;Ki-67 file;H&E mpp;Note", "he.png;ki67.tif;1,05;=1", "glass.png;ki67.tif;;<b>"
    (folder / "pairs.csv").write_text("\n".join(rows))
    command = ["register", str(folder / "pairs.csv"), "--out", str(out := folder / "out")]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    table = pd.read_csv(out / "registrations.csv")
    assert table[["pair", "status", "Note"]].to_numpy().tolist() == [
        ["he_ki67", "ok", "'=1"],
        ["glass_ki67", "failed", "<b>"],
    ]
    # A fifth of the H&E tissue is not on the Ki67 slide.
    own, other = table.registered_share, table.moving_registered_share
    assert own.tolist() == pytest.approx([0.8 * other[0], 0], abs=0.03)
    assert other[0] > 0.6
    assert f"on {own[0]:.0%} of the fixed" in result.stdout
    carried = ki67dask.open_transform(out / "he_ki67").to_moving([(300, 300)])
    assert np.abs(carried - pair.truth([(300, 300)])).max() < 10
    assert "./glass_ki67/report.html" in (out / "index.html").read_text()

    times = [file.stat().st_mtime_ns for file in out.glob("*/registration.json")]
    assert CliRunner().invoke(app, command).exit_code == 1
    assert [file.stat().st_mtime_ns for file in out.glob("*/registration.json")] == times
    with pytest.raises(ki67dask.UsageError, match="add the column section"):
        CliRunner().invoke(app, [*command, "--section", "1"], catch_exceptions=False)


def test_score_counts_inside_the_carried_outline_and_registers_once(
    pair, folder, threads, monkeypatch
):
    (folder / "m.csv").write_text("path,he,he_mpp,he_roi\nki67.tif,he.png,1.05,tumour.geojson")
    own = folder / "out/ki67"

    def score(*box):
        outline(folder / "tumour.geojson", *box)
        settings = ki67dask.Settings(method="nuclei")
        return ki67dask.score(folder / "m.csv", own.parent, settings=settings, client=threads).iloc[
            0
        ]

    row = score(350, 150, 1000, 450)
    assert (row.status, row.ki67_percent) == ("failed", None)
    assert "a figure needs 80%" in row.message

    monkeypatch.setattr("ki67dask.workflows.score_with_he.run_request", None)
    for low, high in ((150, 400), (250, 450)):
        assert score(low, low, high, high).status == "scored"
        monkeypatch.setattr("ki67dask.analysis.request.measure_slide", None)
        counted = pd.read_parquet(own / "nuclei.parquet")
        outside = pd.read_parquet(own / "nuclei_left_out.parquet").query("reason == 'region'")
        # How far beyond the square's edge each lies, in the H&E slide's pixels.
        inner, outer = (
            np.abs(pair.truth.to_he(nuclei[["x", "y"]].to_numpy()) - (low + high) / 2).max(axis=1)
            - (high - low) / 2
            for nuclei in (counted, outside)
        )
        assert inner.max() < 12  # The sections hold other cells, so they match to about a cell.
        assert outer.min() > -12
    assert "drawn on he.png" in (own / "report.html").read_text()
    assert ki67dask.open_transform(own / "he_registration").fixed.width == 1000

    assert score(350, 150, 1000, 450).status == "failed"
    assert not (own / "nuclei.parquet").exists()


def test_a_failed_registration_costs_the_figure_only_if_an_outline_needs_it(folder, threads):
    rows = "ki67.tif,a,glass.png,tumour.geojson", "ki67.tif,b,glass.png,"
    (folder / "m.csv").write_text("\n".join(["path,slide,he,he_roi", *rows]))
    settings = ki67dask.Settings(method="pixels")
    scores = ki67dask.score(folder / "m.csv", folder / "out", settings=settings, client=threads)
    assert scores.status.tolist() == ["failed", "scored"]
    assert scores.message.str.contains("did not register").all()
    assert (folder / "out/a/he_registration/report.html").exists()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("path,he,roi\nki67.tif,he.png,tumour.geojson", "drawn on either slide"),
        ("path,he,roi,he_roi\nki67.tif,he.png,tumour.geojson,tumour.geojson", "keep one"),
        ("path,he_roi\nki67.tif,tumour.geojson", "the slide that it was drawn on"),
        ("path,he\nki67.tif,absent.svs", "no file"),
        (
            "path,he,he_roi\nki67.tif,he.png,tumour.geojson\nunused.tif,own.tif,tumour.geojson",
            "same he_roi on another",
        ),
        ("path,H&E,H&E outline\nki67.tif,he.png,tumour.geojson", "only `score` carries"),
    ],
)
def test_an_outline_is_never_put_on_the_wrong_slide_or_ignored(pair, table, words):
    (pair.folder / "bad.csv").write_text(table)
    with pytest.raises(ki67dask.UsageError, match=words):
        gather(pair.folder / "bad.csv")


def test_a_column_of_notes_on_the_h_and_e_is_only_copied(pair):
    (pair.folder / "notes.csv").write_text("path,H&E,roi\nki67.tif,reviewed,tumour.geojson")
    (entry,) = gather(pair.folder / "notes.csv")
    assert (entry.he, entry.extras) == (None, (("H&E", "reviewed"),))
