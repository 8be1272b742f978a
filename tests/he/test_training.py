import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ki67dask
from ki67dask import UsageError
from ki67dask.he.metrics import split_metrics
from ki67dask.he.model_file import open_classifier
from ki67dask.he.training import Learner, Split, fit_classifier, oriented
from tests.he.classifiers import dotted_patches, random_network, save_dataset, save_random_weights


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return save_random_weights(tmp_path_factory.mktemp("weights") / "random.safetensors")


@pytest.fixture
def train(weights, tmp_path):
    def run(name, table, patches, *, split_by="patient", **options):
        data = save_dataset(tmp_path / f"{name}-data", table, patches, split_by=split_by)
        return ki67dask.he_train(data, tmp_path / name, weights=weights, **{"epochs": 2} | options)

    return run


def test_the_figures_are_those_counted_by_hand():
    high = np.array([0, 0, 0, 0, 0, 0, 1, 1], bool)
    found = split_metrics(high, np.array([-3, -3, -2, -1, 1, 2, -1.5, 3]), np.array([*"aaaabbbb"]))
    assert found["confusion"] == {
        "low": {"called_low": 4, "called_high": 2},
        "high": {"called_low": 1, "called_high": 1},
    }
    names = ("accuracy", "balanced_accuracy", "auc")
    assert [found[name] for name in names] == pytest.approx([5 / 8, 7 / 12, 9 / 12])
    assert [found["baseline"][name] for name in ("answer", *names)] == ["low", 0.75, 0.5, 0.5]
    assert [one["accuracy"] for one in found["by_patient"]] == [1, 0.25]


def test_only_the_last_stage_learns_and_the_model_carries_its_data_sets_facts(
    train, weights, tmp_path
):
    table, patches = dotted_patches()
    table["patient"] = table.patient.replace("p1", "<b>Smith</b>")
    result = train("m", table, patches, epochs=6)
    before, after = load_file(weights), load_file(tmp_path / "m")
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {name for name in before if name.startswith(("layer4.", "fc."))}
    assert (result["test"]["patients"], result["test"]["patches"]) == (2, 18)
    assert result["test"]["auc"] == 1
    assert json.loads((tmp_path / "m.metrics.json").read_text()) == result
    card = open_classifier(tmp_path / "m").card
    assert (card.patch_px, card.mpp, card.low, card.high) == (32, 0.5, 30, 60)
    page = (tmp_path / "m.report.html").read_text()
    for words in ("rests on 2 patients", "model-derived", "always answering low", "&lt;b&gt;Smith"):
        assert words in page
    assert b"Smith" not in (tmp_path / "m").read_bytes()
    with pytest.raises(UsageError, match="another name"):
        train("m", table, patches)


def test_neither_the_test_split_nor_the_cache_touches_the_weights(train, tmp_path, monkeypatch):
    table, patches = dotted_patches()
    train("a", table, patches)
    test = (table.split == "test").to_numpy()
    patches[test | (table.label == "")] = 0
    table.loc[test, "label"] = table.label[test].to_numpy()[::-1]
    monkeypatch.setattr("ki67dask.he.training.CACHE_BYTES", 0)
    train("b", table, patches)
    first, second = (load_file(tmp_path / name) for name in "ab")
    torch.testing.assert_close(first, second, atol=2e-3, rtol=0.02)


def test_the_control_tests_on_true_labels_and_cannot_predict(train, tmp_path):
    table, patches = dotted_patches()
    result = train("m", table, patches, shuffle_labels=True, minutes=1e-6, epochs=500)
    assert (result["stopped_by"], len(result["history"])) == ("time", 1)
    assert {(one["low"], one["high"]) for one in result["test"]["by_patient"]} == {(6, 3)}
    assert {(one["low"], one["high"]) for one in result["train"]["by_patient"]} != {(6, 3)}
    with pytest.raises(UsageError, match="is a control"):
        ki67dask.he_predict("a.svs", tmp_path / "out", model=tmp_path / "m")


def test_a_data_set_that_cannot_test_a_classifier_is_refused(train, tmp_path):
    table, patches = dotted_patches()
    with pytest.raises(UsageError, match="too few patients"):
        train("m", table.assign(split=""), patches, split_by="")
    table.loc[(table.split == "test") & (table.label == "high"), "label"] = ""
    with pytest.raises(UsageError, match=r"m-data the test split has no high patch\."):
        train("m", table, patches)
    assert not (tmp_path / "m").exists()


def test_each_of_eight_orientations_has_its_own_features_cached_or_not():
    patch = dotted_patches()[1][2]
    assert len({oriented(patch, turn).tobytes() for turn in range(8)}) == 8
    turned = np.stack([oriented(patch, turn) for turn in range(8)])
    learner, zeros = Learner(random_network(1), turned.__getitem__, "cpu"), np.zeros(8, int)
    wanted = learner.features(np.arange(8), zeros)
    assert not torch.equal(wanted[0], wanted[1])
    for _ in range(2):
        torch.testing.assert_close(learner.features(zeros, np.arange(8)), wanted)


def test_training_stops_when_validation_worsens_and_keeps_the_best_weights(monkeypatch):
    monkeypatch.setattr("ki67dask.he.training.PATIENCE_STEPS", 1)
    monkeypatch.setattr("ki67dask.he.training.PATIENCE_EPOCHS", 3)
    table, patches = dotted_patches(16)
    rows, high = np.arange(16), (table.label == "high").to_numpy()
    learner, contrary = Learner(random_network(1), patches.__getitem__, "cpu"), Split(rows, ~high)
    options = {"deadline": np.inf, "rng": np.random.default_rng(0), "progress": lambda *_: None}
    outcome = fit_classifier(learner, Split(rows, high), contrary, epochs=500, **options)
    losses = [epoch["validation_loss"] for epoch in outcome.history]
    assert (outcome.stopped_by, len(losses)) == ("validation", outcome.kept_epoch + 3)
    now = np.logaddexp(0, np.where(high, 1, -1) * learner.logits(rows))
    assert (now[high].mean() + now[~high].mean()) / 2 == pytest.approx(min(losses), abs=1e-4)
    assert min(losses) < losses[-1] - 0.01
