"""Guidelines' grades from counts, and percentages rounded so that they never contradict one."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import count as counting

from ki67dask.scoring.index import Count

FEWEST_TO_GRADE = 500


@dataclass(frozen=True)
class Grade:
    name: str
    spans: str | None  # as "G1 to G2", if the count's 95% interval crosses a boundary


@dataclass(frozen=True)
class Guideline:
    title: str
    rule: str
    scope: str  # the tumours that it is for
    by_hot_spot: bool  # else by the global index
    names: tuple[str, str, str]  # from the lowest
    boundaries: tuple[int, int]  # percent
    middle_holds_boundaries: bool

    def name_at(self, percent: Fraction | float) -> str:
        low, high = self.boundaries
        if self.middle_holds_boundaries:
            return self.names[(percent >= low) + (percent > high)]
        return self.names[(percent > low) + (percent >= high)]

    def grade(self, count: Count) -> Grade | None:
        if count.total < FEWEST_TO_GRADE:
            return None
        low, high = map(self.name_at, count.interval)
        name = self.name_at(Fraction(100 * count.positive, count.total))
        return Grade(name, f"{low} to {high}" if low != high else None)


GUIDELINES = {
    "net": Guideline(
        "WHO grade by Ki67",
        "G1 below 3%, G2 from 3% to 20%, G3 above 20%",
        "It is for well-differentiated neuroendocrine tumours of the digestive system. "
        "Neuroendocrine carcinomas are not graded, and lung tumours go by mitoses and necrosis.",
        by_hot_spot=True,
        names=("G1", "G2", "G3"),
        boundaries=(3, 20),
        middle_holds_boundaries=True,
    ),
    "breast": Guideline(
        "International Ki67 Working Group category",
        "low at 5% or less, high at 30% or more, intermediate between",
        "It is for ER-positive, HER2-negative breast cancer of stage T1–2, N0–1.",
        by_hot_spot=False,
        names=("low", "intermediate", "high"),
        boundaries=(5, 30),
        middle_holds_boundaries=False,
    ),
}
_BOUNDARIES = {boundary for guideline in GUIDELINES.values() for boundary in guideline.boundaries}


def _decimals(percent: float, least: int) -> int:
    return next(
        decimals
        for decimals in counting(least)
        if percent in _BOUNDARIES or round(percent, decimals) not in _BOUNDARIES
    )


def stored(percent: float) -> float:
    """To three decimals, or as many more as keep it off a boundary that it is not on."""
    return round(percent, _decimals(percent, 3))


def shown(percent: float) -> str:
    """To one decimal, or as many more as keep it off a boundary that it is not on.

    >>> shown(2.94), shown(2.96), shown(3)
    ('2.9', '2.96', '3.0')
    >>> shown(23.0498) == shown(stored(23.0498))
    True
    """
    percent = stored(percent)  # A page shows some figures from its table, and some from counts.
    return f"{percent:.{_decimals(percent, 1)}f}"
