from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import binary_erosion

import ki67dask
from ki67dask import Settings, Shape, UsageError, Watcher
from ki67dask.analysis.fitting import split_fields
from ki67dask.cell_types import TUMOUR
from ki67dask.nuclei import training as recipes
from ki67dask.nuclei.heat import find_peaks
from ki67dask.nuclei.levels import Levels
from ki67dask.nuclei.marked_examples import MarkedField, marked_batch, plain_lesson
from ki67dask.nuclei.model_file import open_model
from ki67dask.nuclei.targets import new_labels
from ki67dask.optics import Stains
from ki67dask.scoring.matching import Points
from ki67dask.workflows.train import fine_tuning_steps
from tests.scenes import (
    BLUE,
    BROWN,
    GLASS,
    Scene,
    discs,
    feature,
    render,
    ring,
    save_geojson,
    save_marked_set,
)


def contrary(seed):
    """Marked by a lab that calls every nucleus positive, so that learning shows."""
    rgb, truth = render((256, 288), seed=seed, positive_share=0.4, tumour_cover=1)
    return Scene(rgb, Points(truth.xy, np.ones(len(truth.xy), bool)))


@pytest.fixture
def marked(tmp_path):
    return save_marked_set(tmp_path, [contrary(seed) for seed in range(3)])


@pytest.fixture
def small_batches(monkeypatch):
    """For the tests of the loop round the steps, which are then an eighth of the work."""
    for name in ("FROM_SCRATCH", "FINE_TUNING"):
        monkeypatch.setattr(
            recipes, name, replace(getattr(recipes, name), crop_px=64, batch_size=4)
        )


def test_fine_tuning_learns_a_labs_marks_and_score_uses_the_model(marked, client, tmp_path):
    result = ki67dask.train(*marked, tmp_path / "lab", steps=40, device="cpu")
    assert result["before"]["index_error"] > 30 > 3 > result["after"]["index_error"]
    assert open_model(tmp_path / "lab").threshold == result["threshold"]
    assert result["improved"]
    assert result["curves"].exists()
    unseen = save_marked_set(tmp_path / "unseen", [contrary(9)])
    figures = ki67dask.evaluate(*unseen, settings=Settings(model=tmp_path / "lab"), client=client)
    assert figures["pooled"]["positive"]["f1"] > 0.9
    with pytest.raises(UsageError, match="exists"):
        ki67dask.train(*marked, tmp_path / "lab")


class Interrupter(Watcher):
    def __init__(self, at):
        self.at, self.seen = at, []

    def progress(self, step, done, total):
        self.seen.append(done)
        if done == self.at:
            raise KeyboardInterrupt


@pytest.mark.usefixtures("small_batches")
def test_an_interrupted_training_resumes_to_the_same_model(marked, tmp_path):
    options = {"start": Shape(1, 8, 4), "steps": 40, "seed": 3, "device": "cpu"}
    ki67dask.train(*marked, tmp_path / "straight", **options)
    with pytest.raises(KeyboardInterrupt):
        ki67dask.train(*marked, tmp_path / "resumed", watcher=Interrupter(55), **options)
    again = Interrupter(None)
    ki67dask.train(*marked, tmp_path / "resumed", watcher=again, **options)
    assert again.seen[0] == 50
    for name in ("", ".history.csv"):
        assert (tmp_path / f"resumed{name}").read_bytes() == (
            tmp_path / f"straight{name}"
        ).read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_minutes_end_a_training_that_steps_would_not(marked, tmp_path):
    result = ki67dask.train(*marked, tmp_path / "m", steps=10**9, minutes=0.01)
    assert (result["steps"] < 10**6, result["limit"]) == (True, "minutes")


@pytest.mark.usefixtures("small_batches")
def test_weights_that_training_does_not_beat_are_kept(tmp_path):
    """One field is marked rightly, and is held out; the other's marks are all misplaced."""
    good, bad = render((256, 288), tumour_cover=1), render((256, 256), seed=2, tumour_cover=1)
    scenes = [good, Scene(bad.rgb, Points(np.array([[5.0, 5.0]]), np.array([False])))]
    result = ki67dask.train(*save_marked_set(tmp_path, scenes), tmp_path / "m", steps=100, seed=0)
    assert (result["held_out"], result["kept_step"]) == (["s0"], 0)
    assert (result["improved"], result["after"]) == (False, result["before"])
    assert open_model(tmp_path / "m").sha256 == open_model().sha256


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["s0.png,s0,1,", "s1.png,s1,1,"], "slides of two patients"),
        (["s0.png,s0,,two.json"], "slides of two patients"),
        (["s0.png,s0,,", "copy.png,s1,,"], "slides of two patients"),
        (["s0.png,s0,1,", "copy.png,s1,2,"], "one image under different patients"),
        (["s0.png,s0,1,two.json", "s1.png,s1,2,two.json"], r"Only \d\d of the \d+ marks"),
    ],
)
def test_marks_that_cannot_test_a_model_are_refused(rows, message, marked, tmp_path):
    manifest, points = marked
    (tmp_path / "copy.png").write_bytes((tmp_path / "s0.png").read_bytes())
    squares = [[ring(0, 0, 100, 100)], [ring(150, 150, 250, 250)]]
    save_geojson(tmp_path / "two.json", feature("MultiPolygon", squares))
    manifest.write_text("\n".join(["path,slide,patient,roi", *rows]))
    with pytest.raises(UsageError, match=message):
        ki67dask.train(manifest, points, tmp_path / "m", mpp=0.5)
    assert not (tmp_path / "m").exists()


def field_of(slide, patient):
    centres, positive = np.array([[70.0, 90.0], [110.5, 100.5]]), np.array([False, True])
    marked = np.ones((200, 200), bool)
    marked[:, 150:] = False
    rgb = discs((200, 200), [*centres, (170, 100)], [BLUE, BROWN, BROWN])
    marks = new_labels(2)
    marks["x"], marks["y"], marks["positive"], marks["types"] = *centres.T, positive, TUMOUR
    return MarkedField(slide, patient, rgb, Stains(GLASS), Levels(GLASS), marked, marks)


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_is_on_both_sides_of_the_split(seed):
    fields = [field_of(f"s{index}", f"p{index % 10}") for index in range(30)]
    training, validation, unit = split_fields(fields, seed=seed)
    assert (len(training), len(validation), unit) == (24, 6, "patient")
    assert not {field.patient for field in training} & {field.patient for field in validation}


def test_more_patients_are_held_out_where_a_fifth_have_too_few_marks():
    fields = [field_of(f"s{index}", f"p{index}") for index in range(10)]
    training, validation, _ = split_fields(fields, seed=0, least=10)
    assert (len(training), len(validation)) == (5, 5)


def test_targets_move_with_the_pixels_and_are_unknown_outside_the_region():
    rng = np.random.default_rng(0)
    lessons = [plain_lesson(field_of("s", "p"))]
    inputs, heats, *_ = marked_batch(lessons, rng, size=30, crop_px=128, vary_stain=True)
    peaks_seen = 0
    for image, heat in zip(inputs, heats, strict=True):
        brown = binary_erosion(image[..., 2] > 0.9, iterations=2)
        # The unmarked brown disc must never be taught as background.
        assert not (brown & (heat[1] == 0)).any()
        for peak in find_peaks(np.nan_to_num(heat[:2]), threshold=0.6):
            red, _, blue = image[int(peak["y"]), int(peak["x"])]
            assert red > 0.5
            assert (blue > red) == peak["positive"]
            peaks_seen += 1
    assert peaks_seen > 15


def test_evaluation_counts_inside_the_region_and_draws_the_mistakes(client, tmp_path):
    rgb, truth = render((300, 600), tumour_cover=1)
    manifest, points = save_marked_set(tmp_path, [Scene(rgb, truth.where(truth.xy[:, 0] < 300))])
    assert (
        ki67dask.evaluate(manifest, points, client=client)["pooled"]["class_blind"]["precision"]
        < 0.6
    )
    save_geojson(tmp_path / "left.json", feature("Polygon", [ring(0, 0, 300, 300)]))
    manifest.write_text("path,mpp,roi\ns0.png,0.5,left.json")
    result = ki67dask.evaluate(manifest, points, out=tmp_path / "out", client=client)
    assert result["pooled"]["class_blind"]["f1"] > 0.93
    assert result["images"][0]["pixel_error"] < 6
    assert [path.name for path in (tmp_path / "out" / "overlays").iterdir()] == ["s0-1.jpg"]


def test_marks_in_another_frame_are_refused(marked, tmp_path):
    manifest, points = marked
    points.write_text(points.read_text() + "\ns1,900,10,negative")
    with pytest.raises(UsageError, match="marks outside s1"):
        ki67dask.train(manifest, points, tmp_path / "m")


def test_few_marks_get_a_short_fine_tuning():
    assert [fine_tuning_steps(marks) for marks in (50, 1000, 10**6)] == [300, 500, 4000]
