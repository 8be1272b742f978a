"""The Ki67 index, and how far sampling alone could have moved it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_Z_95 = 1.959964
FEWEST_NUCLEI = 10  # fewer detections could be dust on bare glass


@dataclass(frozen=True)
class Count:
    positive: int = 0
    negative: int = 0

    @classmethod
    def of(cls, positive: NDArray[np.bool_]) -> "Count":
        found = int(np.count_nonzero(positive))
        return cls(found, len(positive) - found)

    def __add__(self, other: "Count") -> "Count":
        return Count(self.positive + other.positive, self.negative + other.negative)

    @property
    def total(self) -> int:
        return self.positive + self.negative

    @property
    def percent(self) -> float | None:
        return 100 * self.positive / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, in percent. It covers sampling, not the detector's mistakes."""
        # SciPy's takes a hundred times as long, and every run would wait for `scipy.stats` to load.
        n, z2 = self.total, _Z_95**2
        middle = (self.positive + z2 / 2) / (n + z2)
        half = _Z_95 * math.sqrt(self.positive * self.negative / n + z2 / 4) / (n + z2)
        return 100 * max(middle - half, 0.0), 100 * min(middle + half, 1.0)
