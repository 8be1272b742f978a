"""Agreement between detected and marked nuclei."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import cKDTree

MATCH_UM = 5.0


@dataclass(frozen=True)
class Points:
    xy: NDArray[np.float64]  # (n, 2)
    positive: NDArray[Any]  # 1 or 0; NaN for a mark whose stain was not recorded

    def where(self, chosen: NDArray[np.bool_]) -> Points:
        return Points(self.xy[chosen], self.positive[chosen])

    def scaled(self, factor: float | tuple[float, float]) -> Points:
        return Points(self.xy * np.array(factor), self.positive)

    @property
    def percent(self) -> float | None:
        known = len(self.positive) and not np.isnan(self.positive).any()
        return 100 * float(self.positive.mean()) if known else None


@dataclass(frozen=True)
class Matches:
    """Counts that add up over images, so that F1 can be pooled over a set."""

    matched: int = 0
    detected: int = 0
    marked: int = 0

    def __add__(self, other: Matches) -> Matches:
        return Matches(
            self.matched + other.matched, self.detected + other.detected, self.marked + other.marked
        )

    def figures(self) -> dict[str, Any]:
        """A ratio with a denominator of 0 is None."""
        total = self.detected + self.marked
        return {
            "precision": self.matched / self.detected if self.detected else None,
            "recall": self.matched / self.marked if self.marked else None,
            "f1": 2 * self.matched / total if total else None,
            "detected": self.detected,
            "marked": self.marked,
        }


def pair_up(
    detected: NDArray[np.floating], marked: NDArray[np.floating], *, within: float
) -> NDArray[np.intp]:
    """The largest one-to-one matching of two (n, 2) sets of points, no pair over `within` apart.

    Returns each detection's mark, or -1.
    """
    pairs = cKDTree(detected).sparse_distance_matrix(cKDTree(marked), within, output_type="ndarray")
    graph = csr_array(
        (np.ones(len(pairs)), (pairs["i"], pairs["j"])), shape=(len(detected), len(marked))
    )
    return np.asarray(maximum_bipartite_matching(graph, perm_type="column"), np.intp)


@dataclass(frozen=True)
class Comparison:
    """One image's detections and marks, in µm.

    A mark of unknown stain, or an `optional` one, may or may not be of the class in question. It
    need not be found, and a detection on it is not a false positive.
    """

    detected: Points
    marked: Points
    optional: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))

    def matches(self, positive: bool | None) -> Matches:
        """Within one class, or with None, whatever the class."""
        found, truth, neutral = self.detected.xy, self.marked.xy, self.optional
        if positive is not None:
            unsure = np.isnan(self.marked.positive)
            found, neutral = (
                found[self.detected.positive == positive],
                np.r_[neutral, truth[unsure]],
            )
            truth = truth[self.marked.positive == positive]
        if len(neutral) == len(self.marked.xy) + len(self.optional) > 0:
            return Matches()  # No mark says whether it is of this class.
        matched = either = int((pair_up(found, truth, within=MATCH_UM) >= 0).sum())
        if len(neutral):
            either = int((pair_up(found, np.r_[truth, neutral], within=MATCH_UM) >= 0).sum())
        return Matches(matched, len(found) - (either - matched), len(truth))

    def mistakes(self) -> tuple[Points, Points]:
        """The detections that match no mark of their class, and the marks that were missed."""
        extra, missed = (np.ones(len(points.xy), bool) for points in (self.detected, self.marked))
        stain = self.marked.positive
        for candidates, marks in (
            *((self.detected.positive == value, stain == value) for value in (0, 1)),
            (True, np.isnan(stain)),
        ):
            found, truth = np.flatnonzero(extra & candidates), np.flatnonzero(marks)
            pairs = pair_up(self.detected.xy[found], self.marked.xy[truth], within=MATCH_UM)
            extra[found[pairs >= 0]] = missed[truth[pairs[pairs >= 0]]] = False
        extra[extra] = pair_up(self.detected.xy[extra], self.optional, within=MATCH_UM) < 0
        return self.detected.where(extra), self.marked.where(missed)


def pooled(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Precision, recall and F1 of all images together, and the index's mean error and bias."""
    classes = {"negative": False, "positive": True, "class_blind": None}
    figures: dict[str, Any] = {
        name: sum((one.matches(positive) for one in comparisons), Matches()).figures()
        for name, positive in classes.items()
    }
    indices = [(one.detected.percent, one.marked.percent) for one in comparisons]
    figures["index_error"], figures["index_bias"] = error_and_bias(indices)
    # An image with no detections has no index, and must not count as having no error.
    figures["no_index"] = sum(found is None and truth is not None for found, truth in indices)
    return figures


def error_and_bias(
    pairs: Sequence[tuple[float | None, float | None]],
) -> tuple[float | None, float | None]:
    """The mean absolute and the mean difference of (found, truth), where both are known."""
    errors = [found - truth for found, truth in pairs if found is not None and truth is not None]
    if not errors:
        return None, None
    return float(np.abs(errors).mean()), float(np.mean(errors))
