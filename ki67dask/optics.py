"""Optical density, and the amounts of haematoxylin and DAB that explain a colour."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rgb = tuple[float, float, float]

# Absorbance of red, green and blue by each stain (Ruifrok and Johnston, 2001).
HAEMATOXYLIN: Rgb = (0.650, 0.704, 0.286)
DAB: Rgb = (0.268, 0.570, 0.776)
# The optical density from which a colour is brown. It does not depend on the counterstain's
# strength, which so moves no pixel from one class to another.
LEAST_BROWN = 0.2
BROWN_FROM = 0.3  # times the haematoxylin, of which unmixing leaves a little in the DAB


def optical_density(rgb: ArrayLike, white: Rgb) -> NDArray[np.float64]:
    """-log10 of the light that passes, for (..., 3) colours on glass of colour `white`."""
    return np.asarray(np.log10(np.asarray(white) / np.maximum(np.asarray(rgb, float), 1)))


@dataclass(frozen=True)
class Stains:
    """How one slide's two stains look. The vectors are absorbances of red, green and blue."""

    white: Rgb  # the colour of no stain: that of the clear gaps between nuclei
    haematoxylin: Rgb = HAEMATOXYLIN
    dab: Rgb = DAB
    # Optical densities of haematoxylin: in a well-stained nucleus, and in an ordinary one. They are
    # far apart where dark lymphocytes lie beside pale tumour.
    strength: float = 0.45
    ordinary: float = 0.3

    @property
    def unmixing(self) -> NDArray[np.float64]:
        """The (3, 2) matrix that takes optical densities to least-squares amounts of each stain."""
        vectors = np.array([self.haematoxylin, self.dab])
        return np.linalg.pinv(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def amounts(self, rgb: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The optical densities of haematoxylin and of DAB in (..., 3) colours."""
        amounts = optical_density(rgb, self.white) @ self.unmixing
        return amounts[..., 0], amounts[..., 1]


def unmix(
    density: NDArray[np.floating], haematoxylin: Rgb = HAEMATOXYLIN
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Least-squares amounts of haematoxylin and of DAB in (..., 3) optical densities."""
    vectors = np.array([haematoxylin, DAB])
    amounts = density @ np.linalg.pinv(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    return amounts[..., 0], amounts[..., 1]


def mean_between(
    values: NDArray[np.number],
    ranks: NDArray[np.number],
    weights: NDArray[np.number],
    low: float,
    high: float,
) -> NDArray[np.float64]:
    """The mean of `values` between two quantiles of `ranks`. Unlike a quantile, it is smooth."""
    order = np.argsort(ranks, kind="stable")
    reached = np.clip(np.cumsum(weights[order]) / weights.sum(), low, high)
    return np.asarray(np.average(values[order], axis=0, weights=np.diff(reached, prepend=low)))


def otsu_threshold(values: NDArray[np.floating], counts: NDArray[np.integer]) -> float:
    """The highest value of the lower class, when a histogram is split by Otsu's method."""
    order = np.argsort(values, kind="stable")
    values, counts = values[order][counts[order] > 0], counts[order][counts[order] > 0]
    if len(values) < 2:
        return float(values.max(initial=0))
    below, mass = np.cumsum(counts, dtype=float), np.cumsum(values * counts)
    spread = (mass[-1] * below / below[-1] - mass)[:-1] ** 2 / (below * (below[-1] - below))[:-1]
    return float(values[spread.argmax()])
