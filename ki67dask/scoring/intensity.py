"""The H-score and the Allred score, from how much DAB the positive nuclei hold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CUTOFFS = (0.4, 0.6)  # QuPath's usual optical densities for moderate and strong
INTENSITY_COLUMNS = ("h_score", "allred", "weak", "moderate", "strong")


def levels(
    positive: NDArray[np.bool_], dab_od: NDArray[np.floating], cutoffs: tuple[float, float]
) -> NDArray[np.uint8]:
    """0 for a negative nucleus; 1, 2 or 3 for a weak, moderate or strong one.

    Every positive nucleus is at least weak, so these scores cannot contradict the index.
    """
    moderate, strong = (dab_od >= np.float32(cutoff) for cutoff in cutoffs)
    return positive * (np.uint8(1) + moderate + strong)


class Intensity(NamedTuple):
    """The nuclei at each level.

    >>> example = Intensity(negative=40, weak=10, moderate=20, strong=30)
    >>> example.h_score, example.allred
    (140.0, 6)
    """

    negative: int
    weak: int
    moderate: int
    strong: int

    @classmethod
    def of(cls, level: NDArray[np.uint8]) -> "Intensity":
        return cls(*np.bincount(level, minlength=4).tolist())

    @property
    def _points(self) -> int:
        return self.weak + 2 * self.moderate + 3 * self.strong

    @property
    def h_score(self) -> float:
        return 100 * self._points / sum(self)

    @property
    def allred(self) -> int:
        """The proportion score plus the positives' mean level, of which a half rounds up."""
        total = sum(self)
        if not (positive := total - self.negative):
            return 0
        steps = 100 * positive >= total, 10 * positive > total, 3 * positive > total
        proportion = 1 + sum(steps) + (3 * positive > 2 * total)
        return proportion + (2 * self._points + positive) // (2 * positive)

    def columns(self) -> dict[str, float]:
        values = round(self.h_score, 3), self.allred, self.weak, self.moderate, self.strong
        return dict(zip(INTENSITY_COLUMNS, values, strict=True))
