"""Share patches 8:1:1 among training, validation and test, so that no tissue is in two."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.he.dataset import CLASSES, SPLITS

SHARES = np.array([0.8, 0.1, 0.1])
FEWEST_PATIENTS = len(SPLITS)
GAP_UM = 250.0  # the least between the edges of patches in different regions
_NAMES = np.array([*SPLITS, ""])
_TRAIN, _VALIDATION, _TEST, _NONE = range(4)


def split_by_patient(
    patients: NDArray[np.str_], labels: NDArray[np.str_], *, seed: int
) -> NDArray[np.str_]:
    """Each patch's split. `FEWEST_PATIENTS` or more must have a patch in a class.

    A tenth of those, or one at least, go to validation and as many to test. Of many seeded draws,
    the one is taken that has each class in each split, and nearest to `SHARES`.
    """
    names, owners = np.unique(patients, return_inverse=True)
    counts = _class_counts(owners, labels, len(names))
    usable, rng = np.flatnonzero(counts.sum(axis=1)), np.random.default_rng(seed)
    held = max(1, (len(usable) + 5) // 10)

    def draw() -> NDArray[np.intp]:
        splits = np.full(len(names), _TRAIN)
        splits[rng.permutation(usable)[: 2 * held]] = np.repeat([_VALIDATION, _TEST], held)
        return splits

    draws = (draw() for _ in range(2000))
    best = min(draws, key=lambda splits: _imbalance(np.eye(3)[splits].T @ counts))
    return np.asarray(_NAMES[best[owners]])


def split_by_region(
    slides: NDArray[np.str_],
    centres_um: NDArray[np.float64],
    labels: NDArray[np.str_],
    *,
    side_um: float,
    seed: int,
) -> NDArray[np.str_]:
    """Each patch's split, or "" in the gaps. The (n, 2) centres are each on their slide.

    Test and validation take opposite ends of every slide's tissue, along a seeded direction.
    """
    rng = np.random.default_rng(seed)
    groups = [np.flatnonzero(slides == slide) for slide in np.unique(slides)]
    reach = GAP_UM + np.sqrt(2) * side_um

    def draw() -> NDArray[np.intp]:
        splits = np.full(len(slides), _TRAIN)
        for rows in groups:
            angle, held = rng.uniform(0, 2 * np.pi), (len(rows) + 5) // 10
            order = rows[np.argsort(centres_um[rows] @ (np.cos(angle), np.sin(angle)))]
            splits[order[:held]], splits[order[len(order) - held :]] = _VALIDATION, _TEST
            for split in (_TEST, _VALIDATION):
                ends, others = rows[splits[rows] == split], rows[splits[rows] < split]
                tree = cKDTree(centres_um[ends])
                distance, _ = tree.query(centres_um[others], distance_upper_bound=reach)
                splits[others[distance < reach]] = _NONE
        return splits

    draws = (draw() for _ in range(32))
    best = min(draws, key=lambda splits: _imbalance(_class_counts(splits, labels, 4)[:3]))
    return np.asarray(_NAMES[best])


def _class_counts(
    groups: NDArray[np.intp], labels: NDArray[np.str_], count: int
) -> NDArray[np.float64]:
    return np.column_stack([np.bincount(groups, labels == name, count) for name in CLASSES])


def _imbalance(counts: NDArray[np.float64]) -> tuple[int, int, float]:
    """For (split, class) counts. A missing class is worst in training, then in other splits."""
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    misfit = (np.sqrt(shares) - np.sqrt(SHARES)[:, None]) ** 2
    return int((counts[_TRAIN] == 0).sum()), int((counts == 0).sum()), float(misfit.sum())
