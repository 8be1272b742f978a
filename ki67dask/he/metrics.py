"""How well patches were classified, beside a classifier that always gives the same answer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from ki67dask.he.dataset import CLASSES


def split_metrics(
    high: NDArray[np.bool_], logits: NDArray[np.floating], patients: NDArray[Any]
) -> dict[str, Any]:
    """The figures of one split, which holds both classes. A logit above 0 calls a patch high.

    The baseline answers with this split's own larger class, the best that one answer can do.
    """
    majority = int(high.mean() > 0.5)
    right = (logits > 0) == high
    return {
        "patches": len(high),
        "patients": len(set(patients)),
        **_figures(high, logits),
        "baseline": {"answer": CLASSES[majority]}
        | _figures(high, np.full(len(high), majority - 0.5)),
        "by_patient": [
            {
                "patient": str(patient),
                "low": int((~high[own]).sum()),
                "high": int(high[own].sum()),
                "accuracy": float(right[own].mean()),
            }
            for patient in np.unique(patients)
            for own in [patients == patient]
        ],
    }


def _figures(high: NDArray[np.bool_], logits: NDArray[np.floating]) -> dict[str, Any]:
    counts = metrics.confusion_matrix(high, logits > 0)
    return {
        "accuracy": float(metrics.accuracy_score(high, logits > 0)),
        "balanced_accuracy": float(metrics.balanced_accuracy_score(high, logits > 0)),
        "auc": float(metrics.roc_auc_score(high, logits)),
        "confusion": {
            label: {f"called_{call}": int(n) for call, n in zip(CLASSES, row, strict=True)}
            for label, row in zip(CLASSES, counts, strict=True)
        },
    }
