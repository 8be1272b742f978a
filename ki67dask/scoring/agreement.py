"""How well two raters' percentages agree.

SciPy has no ICC, so ICC(2,1) of Shrout and Fleiss is computed here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from ki67dask.scoring.grades import Guideline

FEWEST_SLIDES = 3


def icc(ratings: ArrayLike) -> tuple[float, float, float] | None:
    """ICC(2,1) of (subjects, raters) and its 95% interval; None if neither rater's scores vary.

    Shrout and Fleiss (1979): two-way random effects, absolute agreement, one rater.
    """
    table = np.asarray(ratings, float)
    n, k = table.shape
    if not np.ptp(table, axis=0).any():
        return None
    if not np.ptp(table, axis=1).any():
        return 1.0, 1.0, 1.0
    subjects, raters = k * table.mean(axis=1).var(ddof=1), n * table.mean(axis=0).var(ddof=1)
    residuals = table - table.mean(axis=1, keepdims=True) - table.mean(axis=0) + table.mean()
    error = np.sum(residuals**2) / ((n - 1) * (k - 1))
    rest = k * raters + (k * n - k - n) * error
    value = n * (subjects - error) / (rest + n * subjects)
    # Satterthwaite's degrees of freedom, for the mix of the raters' and the error's mean squares.
    a, b = k * value * raters, (n * (1 + (k - 1) * value) - k * value) * error
    freedom = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1))) if a + b > 0 else 1
    up, down = stats.f.ppf(0.975, n - 1, freedom), stats.f.ppf(0.975, freedom, n - 1)
    low = n * (subjects / up - error) / (rest + n * subjects / up)
    high = n * (subjects * down - error) / (rest + n * subjects * down)
    # With few slides that disagree, the estimates can fall below the least that an ICC can be.
    value, low, high = np.clip([value, min(low, value), max(high, value)], -1, 1).tolist()
    return value, low, high


def compare(ours: NDArray[np.float64], manual: NDArray[np.float64]) -> dict[str, Any]:
    """Differences are ki67dask's score minus the manual one, in percentage points."""
    differences, n = ours - manual, len(ours)
    bias, spread = float(differences.mean()), float(differences.std(ddof=1))
    margin = float(stats.t.ppf(0.975, n - 1) * stats.sem(differences))
    value, low, high = icc(np.column_stack([ours, manual])) or (None, None, None)
    return {
        "n": n,
        "icc": value,
        "icc_low": low,
        "icc_high": high,
        "bias": bias,
        "bias_low": bias - margin,
        "bias_high": bias + margin,
        "mean_absolute_error": float(np.abs(differences).mean()),
        "limit_low": bias - 1.96 * spread,
        "limit_high": bias + 1.96 * spread,
    }


def compare_categories(
    ours: Sequence[float], manual: Sequence[float], guideline: Guideline
) -> dict[str, Any]:
    """`table` has a row for each manual category, and a column for each of ours."""
    names = guideline.names
    rated = [list(map(guideline.name_at, percents)) for percents in (manual, ours)]
    table = confusion_matrix(*rated, labels=names)

    def kappa(weights: str) -> float | None:
        if np.diagonal(table).max() == table.sum():  # All are in one category.
            return None
        return float(cohen_kappa_score(*rated, labels=names, weights=weights))

    return {
        "rule": guideline.rule,
        "scope": guideline.scope,
        "names": names,
        "table": table.tolist(),
        "n": len(ours),
        "same": int(np.trace(table)),
        "kappa_quadratic": kappa("quadratic"),
        "kappa_linear": kappa("linear"),
    }
