import io
import pickle

import pandas as pd
import pytest

import ki67dask
from ki67dask import UsageError
from ki67dask.nuclei.model_file import BUNDLED_MODEL, open_model
from ki67dask.storage.files import output_lock
from ki67dask.storage.listing import files_below
from tests.scenes import feature, ring, save_geojson
from tests.slides import writers


@pytest.fixture
def study(scene, tmp_path):
    study, rgb = tmp_path / "study", scene.rgb[:450, :600]
    for name in ("scans", "tables", "more"):
        (study / name).mkdir(parents=True)
    writers.svs(study / "scans" / "a #1.svs", rgb)
    writers.dicom(study / "more" / "b[1]", rgb[::-1].copy())
    save_geojson(study / "tables" / "roi.geojson", feature("Polygon", [ring(0, 0, 500, 400)]))
    manifest = "path,patient,roi\n../scans/a #1.svs,007,roi.geojson\n"
    (study / "tables" / "manifest.csv").write_text(manifest)
    return study


def test_a_cohort_in_a_bucket_scores_as_on_disk_and_only_once(study, upload, client, tmp_path):
    def score(inputs, out):
        given = [f"{inputs}/tables/manifest.csv", f"{inputs}/more"]
        return ki67dask.score(given, str(out), client=client)

    inputs, local = upload(study), tmp_path / "out"
    out = inputs.parent / "out"
    score(study, local)
    assert list(score(inputs, out).status) == ["scored", "scored"]
    for name in ("scores.csv", "patients.csv", "b[1]/patches.csv"):
        assert (out / name).read_bytes() == (local / name).read_bytes()
    for name in ("a #1/nuclei.parquet", "a #1/nuclei_left_out.parquet"):
        stored = pd.read_parquet(io.BytesIO((out / name).read_bytes()))
        pd.testing.assert_frame_equal(stored, pd.read_parquet(local / name))
    files = {file.relative_to(out).as_posix() for file in files_below(out)}
    assert files == {file.relative_to(local).as_posix() for file in files_below(local)} - {".lock"}
    assert not any(b"ki67-test" in (out / name).read_bytes() for name in files)

    (out / "a #1" / "report.html").write_text("A second scoring would replace this.")
    score(inputs, out)
    assert (out / "a #1" / "report.html").read_text().startswith("A second")
    assert (out / "scores.csv").read_bytes() == (local / "scores.csv").read_bytes()


def test_a_second_run_on_one_prefix_is_refused(study, remote, client):
    with output_lock(remote), pytest.raises(UsageError, match="Another ki67dask run"):
        ki67dask.score(study / "scans", remote, client=client)
    assert not files_below(remote)


def test_workers_load_a_model_from_its_url(upload, client):
    model = open_model(str(upload(BUNDLED_MODEL)))
    assert model.sha256 == open_model().sha256
    assert client.submit(lambda: model.network().shape).result() == model.shape


def test_the_bundled_model_is_not_sent_by_the_clients_path():
    assert BUNDLED_MODEL.name.encode() not in pickle.dumps(open_model())
