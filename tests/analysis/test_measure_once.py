import shutil

import pandas as pd
import pytest

import ki67dask
from ki67dask import Settings
from ki67dask.analysis import request
from ki67dask.cohort import workers
from tests.scenes import feature, ring, save, save_geojson


@pytest.fixture(scope="module")
def slide(scene, tmp_path_factory):
    return ki67dask.open_slide(save(tmp_path_factory.mktemp("in") / "a.png", scene.rgb), mpp=0.5)


@pytest.fixture(scope="module")
def first(slide, client, tmp_path_factory):
    ki67dask.score(slide, out := tmp_path_factory.mktemp("first"), client=client)
    return out


@pytest.fixture
def roi(tmp_path):
    return save_geojson(
        tmp_path / "roi.geojson", feature("Polygon", [ring(0, 90, 900, 700)], "Tumor")
    )


def assert_same(one, other):
    assert {file.name for file in (one / "a").iterdir()} == {
        f.name for f in (other / "a").iterdir()
    }
    for file in [one / "scores.csv", *one.glob("a/*.csv"), *one.glob("a/*.geojson")]:
        assert file.read_text() == (other / file.relative_to(one)).read_text()
    for file in one.glob("a/*.parquet"):
        assert pd.read_parquet(file).equals(pd.read_parquet(other / "a" / file.name))


@pytest.mark.parametrize(
    "change",
    [{"guideline": "net", "hotspot_cells": 500}, {"dab_cutoff": 0.6, "cells": "all"}, {}],
    ids=["guideline", "cut-off", "region"],
)
def test_a_new_summary_needs_no_measuring_or_cluster_and_equals_a_fresh_run(
    change, slide, first, roi, client, monkeypatch, tmp_path
):
    options = {"settings": Settings(**change), "roi": None if change else roi}
    ki67dask.score(slide, tmp_path / "fresh", client=client, **options)
    again = shutil.copytree(first, tmp_path / "again")
    monkeypatch.delattr(request, "measure_slide")
    monkeypatch.delattr(workers, "local_cluster")
    assert ki67dask.plan(slide, again, **options).table().pixels.tolist() == [0]
    assert ki67dask.score(slide, again, **options).status[0] == "scored"
    assert_same(again, tmp_path / "fresh")
    assert (again / "scores.csv").read_text() != (first / "scores.csv").read_text()
    ki67dask.score(slide, again)
    assert_same(again, first)


def test_other_colour_settings_are_measured_again(slide, first):
    assert ki67dask.plan(slide, first, settings=Settings(k=5)).table().pixels[0] > 0


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("measurements/maps.npz", True),
        ("measurements/nuclei.npz", False),
        ("stain_classes.ome.zarr/0/c/0/0/0", False),
    ],
)
def test_damaged_measurements_are_made_again(name, cut, slide, first, roi, client, tmp_path):
    ki67dask.score(slide, tmp_path / "fresh", roi=roi, client=client)
    file = shutil.copytree(first, tmp_path / "again") / "a" / name
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2]) if cut else file.unlink()
    ki67dask.score(slide, tmp_path / "again", roi=roi, client=client)
    assert_same(tmp_path / "again", tmp_path / "fresh")
    assert file.stat().st_size == len(whole)
