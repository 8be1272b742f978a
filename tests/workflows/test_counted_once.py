"""However a study's files and manifests change, a patient's figures count each core once."""

import errno
import shutil

import pandas as pd
import pytest

import ki67dask
from ki67dask import Ki67Error, Settings, UsageError
from ki67dask.cohort.inputs import gather
from tests.scenes import save


@pytest.fixture
def study(client, scene, tmp_path, monkeypatch):
    """Write m.csv if `rows` are given, score, and give the slides' names and the patient's row."""
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "in" / "a.png", scene.rgb[:200, :200])
    save(tmp_path / "in" / "b.png", scene.rgb[300:500, :300])

    def run(*rows, inputs="m.csv"):
        if rows:
            (tmp_path / "m.csv").write_text("\n".join(["path,slide,patient,mpp", *rows]))
        ki67dask.score(inputs, "out", mpp=0.5, settings=Settings("nuclei"), client=client)
        slides, patients = (pd.read_csv(f"out/{name}.csv") for name in ("scores", "patients"))
        return slides.slide.tolist(), patients.iloc[0]

    return run


@pytest.fixture
def first(study):
    return study("in/a.png,one,P", "in/b.png,two,P")[1]


def test_a_file_that_is_renamed_with_its_row(study, first):
    shutil.move("in/b.png", "in/c.png")
    names, patient = study("in/a.png,one,P", "in/c.png,three,P")
    assert (names, patient.negative) == (["one", "three"], first.negative)


def test_a_name_and_a_pixel_size_corrected_together(study, first):
    assert study("in/a.png,one,P", "in/b.png,three,P,0.45")[0] == ["one", "three"]


def test_a_slide_scored_again_without_its_manifest_stays_with_its_patient(study, first):
    assert study(inputs="in")[1].equals(first)


def test_a_row_copied_without_changing_its_path(study, first):
    patient = study("in/a.png,one,P", "in/b.png,two,P", "in/b.png,copy,P")[1]
    assert (patient.mean_ki67_percent, patient.negative) == (
        first.mean_ki67_percent,
        first.negative,
    )
    assert "same image as another: copy" in patient.message


def test_a_study_copied_elsewhere_is_not_taken_for_another(study, first):
    shutil.copytree("in", "copy", copy_function=shutil.copy)
    assert study("copy/a.png,one,P", "copy/b.png,two,P")[1].equals(first)


def test_a_manifest_given_with_its_folder_and_results_without_their_table(first, tmp_path):
    save(tmp_path / "out" / "one" / "figure.png", ki67dask.open_slide("in/a.png").read())
    (tmp_path / "out" / "scores.csv").unlink()
    (tmp_path / "loop.svs").symlink_to("loop.svs")
    assert [entry.name for entry in gather([tmp_path, tmp_path / "m.csv"])] == [
        "loop",
        "one",
        "two",
    ]


@pytest.mark.parametrize("later", ["in/b.png,two,P", 'in/b.png,two,"P'])
def test_a_stray_quote_does_not_swallow_the_next_core(later, study):
    with pytest.raises(UsageError, match='row 2: a cell starts with "'):
        study('in/a.png,one,"P', later)


def test_a_disk_that_fills_as_the_folders_are_made(study, monkeypatch):
    def full(folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("ki67dask.cohort.store.make_folder", full)
        with pytest.raises(Ki67Error, match="is full"):
            study("in/a.png,one,P")
    assert study()[0] == ["one"]
