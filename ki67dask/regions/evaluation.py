"""Detected windows against marked ones, beside the paper's two baselines."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.regions.expression import compact_patches
from ki67dask.regions.segmentation import Mask

_MOST_TRAINING_WINDOWS = 2000  # An SVM's time grows with their square.


def f_score(found: Mask, marked: Mask) -> float | None:
    """Of the tumour class; None if no window is tumour in either."""
    total = found.sum() + marked.sum()
    return round(float(2 * (found & marked).sum() / total), 4) if total else None


def accuracy(found: Mask, marked: Mask) -> float:
    return round(float((found == marked).mean()), 4)


def svm_calls(density: NDArray[np.floating], marked: Mask) -> Mask:
    """Call each patch of the tissue by an SVM on the densities and marks of all the others."""
    from sklearn.svm import SVC

    tissue, calls = np.isfinite(density), np.zeros(density.shape, bool)
    for patch in compact_patches(np.argwhere(tissue)):
        others = tissue.copy()
        others[*patch.T] = False
        chosen = np.random.default_rng(0).permutation(others.sum())[:_MOST_TRAINING_WINDOWS]
        values, labels = density[others][chosen], marked[others][chosen]
        if labels.all() or not labels.any():
            calls[*patch.T] = labels.any()
        else:
            levels, which = np.unique(density[*patch.T].round(3), return_inverse=True)
            calls[*patch.T] = SVC().fit(values[:, None], labels).predict(levels[:, None])[which]
    return calls


def score_against_marks(
    density: NDArray[np.floating], tumour: Mask, marked: Mask
) -> dict[str, float | None]:
    """The F-score and accuracy of each method, over the windows that are not glass."""
    tissue = np.isfinite(density)
    calls = {
        "": tumour,
        "mean_": density > density[tissue].mean(),
        "svm_": svm_calls(density, marked),
    }
    return {
        prefix + measure.__name__: measure(found[tissue], marked[tissue])
        for prefix, found in calls.items()
        for measure in (f_score, accuracy)
    }
