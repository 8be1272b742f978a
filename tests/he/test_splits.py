import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ki67dask.he.splits import split_by_patient, split_by_region


def cohort(labels_of):
    rows = [(patient, label) for patient, labels in labels_of.items() for label in labels]
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize(("count", "held"), [(3, 1), (10, 1), (20, 2), (41, 4)])
def test_whole_patients_are_split_8_1_1(count, held):
    patients, labels = cohort({f"p{n}": ["low", "high", ""] * (1 + n % 3) for n in range(count)})
    splits = split_by_patient(patients, labels, seed=0)
    sizes = [len(set(patients[splits == name])) for name in ("train", "validation", "test")]
    assert sizes == [count - 2 * held, held, held]


def test_the_few_patients_with_both_classes_go_where_they_are_needed():
    labels_of = {f"p{n}": [("low", "high")[n % 2]] * 20 for n in range(8)}
    patients, labels = cohort(labels_of | {"a": ["low", "high"], "b": ["low", "high"], "c": [""]})
    splits = split_by_patient(patients, labels, seed=1)
    assert set(patients[splits != "train"]) == {"a", "b"}


def test_the_split_follows_the_seed_and_not_the_order_of_patches():
    patients, labels = cohort({f"p{n}": ["low", "high"] for n in range(20)})
    splits = split_by_patient(patients, labels, seed=0)
    assert (split_by_patient(patients[::-1], labels[::-1], seed=0)[::-1] == splits).all()
    assert (split_by_patient(patients, labels, seed=1) != splits).any()


@pytest.mark.parametrize("side", [1, 5, 30])
def test_regions_of_different_splits_are_250_um_apart(side):
    centres = 112.0 * np.mgrid[:side, :side].reshape(2, -1).T
    labels = np.random.default_rng(0).choice(["low", "high"], len(centres))
    splits = split_by_region(np.full(len(centres), "s"), centres, labels, side_um=112, seed=0)
    for one, other in (("train", "test"), ("train", "validation"), ("validation", "test")):
        between_edges = cdist(centres[splits == one], centres[splits == other]) - 112 * 2**0.5
        assert (between_edges >= 250).all()
    if side == 30:
        assert (splits == "test").sum() == (splits == "validation").sum() == 90
        assert (splits == "train").sum() > 500
