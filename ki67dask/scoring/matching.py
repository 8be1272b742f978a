"""Agreement between detected and marked nuclei."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import cKDTree


@dataclass(frozen=True)
class Matches:
    """Counts that add up over images, so that F1 can be pooled over a set."""

    matched: int = 0
    detected: int = 0
    marked: int = 0

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(
            self.matched + other.matched, self.detected + other.detected, self.marked + other.marked
        )

    @property
    def f1(self) -> float:
        total = self.detected + self.marked
        return 2 * self.matched / total if total else float("nan")


def match_points(
    detected: NDArray[np.floating], marked: NDArray[np.floating], *, within: float
) -> Matches:
    """The largest one-to-one matching of two (n, 2) sets of points, no pair over `within` apart."""
    pairs = cKDTree(detected).sparse_distance_matrix(cKDTree(marked), within, output_type="ndarray")
    graph = csr_array(
        (np.ones(len(pairs)), (pairs["i"], pairs["j"])), shape=(len(detected), len(marked))
    )
    return Matches(int((maximum_bipartite_matching(graph) >= 0).sum()), len(detected), len(marked))
