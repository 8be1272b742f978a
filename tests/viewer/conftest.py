import shutil

import pytest

import ki67dask
from tests.scenes import feature, render, ring, save, save_geojson
from tests.slides import writers


@pytest.fixture(scope="session")
def cohort(scene, client, tmp_path_factory):
    """Results, beside their slides: one scored in its left half, glass, and a broken file."""
    folder = tmp_path_factory.mktemp("Jane-Doe")
    writers.svs(folder / "tumour.svs", scene.rgb)
    save(folder / "glass.png", scene.rgb[:200, :300] * 0 + 240)
    (folder / "broken.svs").write_text("no slide")
    save_geojson(folder / "left.geojson", feature("Polygon", [ring(0, 0, 800, 777)]))
    (folder / "slides.csv").write_text(
        "path,slide,mpp,roi\ntumour.svs,tumour,,left.geojson\n"
        "glass.png,<img src=x onerror=alert(1)>,0.5,\nbroken.svs,broken,,\n"
    )
    ki67dask.score(folder / "slides.csv", folder / "out", client=client)
    return folder / "out"


@pytest.fixture(scope="module")
def viewer(cohort):
    with ki67dask.view(cohort, browser=False) as viewer:
        yield viewer


@pytest.fixture(scope="session")
def scored_study(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for seed, name in enumerate("abc"):
        save(folder / f"{name}.png", render((600, 800), seed=seed + 3, positive_share=0.2).rgb)
    (folder / "slides.csv").write_text("path,patient,mpp\na.png,p,0.5\nb.png,p,0.5\nc.png,q,0.5\n")
    ki67dask.score(folder / "slides.csv", folder / "out", client=client)
    return folder


@pytest.fixture
def study(scored_study, tmp_path):
    """Results to edit: slides a and b of one patient, and c of another."""
    return shutil.copytree(scored_study / "out", tmp_path / "reviewed")
