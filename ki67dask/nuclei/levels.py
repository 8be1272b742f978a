"""How a slide's pixels become the network's input, so that labs and scanners look more alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import Rgb

_FLARE = 16  # keeps the noise of near-black pixels from swamping pale nuclei
DARKEST_GROUND = 0.8  # of the glass; darker than this, the ground is crowded nuclei
USUAL_BLUE = 0.2
GAINS = (0.45, 1.2)


@dataclass(frozen=True)
class Levels:
    ground: Rgb  # this colour, and any brighter, is no stain
    gain: float = 1.0

    def table(self) -> NDArray[np.float32]:
        """The input for each level of each channel, as (256, 3)."""
        absorbance = self.gain * _absorbance(np.arange(256)[:, None], self.ground).clip(0)
        # The root spreads out the faint end, where a weak counterstain has all of its detail.
        return np.asarray(2 * (np.sqrt(absorbance + 0.09) - 0.3), np.float32)

    def apply(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(cv2.LUT(rgb, self.table()[:, None]))


def judge_levels(colours: NDArray[np.floating], counts: NDArray[np.integer], white: Rgb) -> Levels:
    """The levels of a slide whose tissue has `counts` pixels of each of (n, 3) `colours`.

    The ground is the colour between nuclei. Taking it out keeps a beige veil from passing for
    nuclei, or from hiding weak brown. The gain takes the counterstain halfway to a usual strength;
    all the way would make too much of faint DAB beside a weak one.
    """
    if not counts.any():
        return Levels(white)
    veil = _absorbance(_mean_between(colours, colours.sum(axis=1), counts, 0.5, 0.7), white).clip(0)
    veil *= min(1, -np.log(DARKEST_GROUND) / max(veil.max(), 1e-3))
    red, green, blue = (round(float(v), 1) for v in np.add(white, _FLARE) * np.exp(-veil) - _FLARE)
    absorbed = _absorbance(colours, (red, green, blue))
    # Haematoxylin takes more red than blue. Pixels near black have no hue.
    bluish = (absorbed[:, 0] > 1.15 * absorbed[:, 2]) & (counts > 0)
    if not bluish.any():
        return Levels((red, green, blue))
    strength = _mean_between(absorbed[bluish, 0], absorbed[bluish, 0], counts[bluish], 0.75, 0.95)
    gain = np.clip(np.sqrt(USUAL_BLUE / max(float(strength), 1e-3)), *GAINS)
    return Levels((red, green, blue), round(float(gain), 3))


def _absorbance(colours: NDArray[np.number], against: Rgb) -> NDArray[np.float64]:
    return np.asarray(np.log(np.add(against, _FLARE) / (colours + _FLARE)), np.float64)


def _mean_between(
    values: NDArray[np.floating],
    ranks: NDArray[np.floating],
    counts: NDArray[np.integer],
    low: float,
    high: float,
) -> NDArray[np.float64]:
    """The mean of the pixels between two quantiles of `ranks`. Unlike a quantile, it is smooth."""
    order = np.argsort(ranks, kind="stable")
    reached = np.clip(np.cumsum(counts[order]) / counts.sum(), low, high)
    return np.asarray(np.average(values[order], axis=0, weights=np.diff(reached, prepend=low)))
