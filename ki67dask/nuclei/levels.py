"""How a slide's pixels become the network's input, so that labs and scanners look more alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import bands
from ki67dask.optics import Rgb, Stains, mean_between

_FLARE = 16  # keeps the noise of near-black pixels from swamping pale nuclei
_LOGS = np.log(np.arange(256) + _FLARE).astype(np.float32)
DARKEST_GROUND = 0.8  # of the glass; darker than this, the ground is crowded nuclei
USUAL_BLUE = 0.2
GAINS = (0.45, 1.2)
RESTAINING_GAINS = (0.65, 3.5)
_STANDARD_STAINS = (0.77, 0.57, 0.29), (0.33, 0.56, 0.76)
_OFFSET = 0.16  # a colour that is brighter than the gaps by this absorbance is still told from them
_CODES_PER_UNIT = 135
CODE_STEP, ZERO_CODE = 2 / _CODES_PER_UNIT, round(_OFFSET**0.5 * _CODES_PER_UNIT)


@dataclass(frozen=True)
class Levels:
    """The input of a plain network: absorbance against the colour between nuclei."""

    ground: Rgb  # this colour, and any brighter, is no stain
    gain: float = 1.0

    def encode(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return rgb

    def table(self) -> NDArray[np.float32]:
        """The input for each level of each channel, as (256, 3)."""
        absorbance = self.gain * _absorbance(np.arange(256)[:, None], self.ground).clip(0)
        # The square root spreads out the faint end, where a weak counterstain has all its detail.
        return np.asarray(2 * (np.sqrt(absorbance + 0.09) - 0.3), np.float32)


@dataclass(frozen=True)
class Restaining:
    """The input of a typed network: absorbance, as if the slide had the standard stains."""

    stains: Stains

    def encode(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A (y, x, 3) image as 8-bit codes for `table`, so that only bytes are sent to a GPU."""
        own = self.stains
        # Only a partial correction, since lymphoid tissue is darker than tumour.
        gain = np.clip((Stains.strength / own.strength) ** 0.75, *RESTAINING_GAINS)
        before, after = (
            np.array([blue, brown, np.cross(blue, brown) / np.linalg.norm(np.cross(blue, brown))])
            for blue, brown in ((own.haematoxylin, own.dab), _STANDARD_STAINS)
        )
        change = np.linalg.solve(before, after * [[gain], [1], [1]]).T
        # The glass is put into the offset, since one table for all channels is twice as fast.
        offset = change @ np.log(np.add(own.white, _FLARE)) + _OFFSET
        mixing, codes = np.column_stack([-change, offset]), np.empty(rgb.shape, np.uint8)
        for rows in bands(rgb):
            root = cv2.transform(cv2.LUT(rgb[rows], _LOGS), mixing)
            cv2.threshold(root, 0, 0, cv2.THRESH_TOZERO, root)
            cv2.convertScaleAbs(cv2.sqrt(root, root), codes[rows], _CODES_PER_UNIT)
        return codes

    def table(self) -> NDArray[np.float32]:
        inputs = CODE_STEP * (np.arange(256) - ZERO_CODE)
        return np.repeat(inputs[:, None], 3, axis=1).astype(np.float32)


Input = Levels | Restaining


def network_input(rgb: NDArray[np.uint8], how: Input) -> NDArray[np.float32]:
    return np.asarray(cv2.LUT(how.encode(rgb), how.table()[:, None]))


def judge_levels(colours: NDArray[np.floating], counts: NDArray[np.integer], white: Rgb) -> Levels:
    """The levels of a slide whose tissue has `counts` pixels of each of (n, 3) `colours`.

    The ground is the colour between nuclei. Subtracting it keeps a beige background from being
    taken for nuclei, or from hiding weak DAB. The gain takes the counterstain halfway to a usual
    strength; a full correction would exaggerate faint DAB where the counterstain is weak.
    """
    if not counts.any():
        return Levels(white)
    tint = _absorbance(mean_between(colours, colours.sum(axis=1), counts, 0.5, 0.7), white).clip(0)
    tint *= min(1, -np.log(DARKEST_GROUND) / max(tint.max(), 1e-3))
    red, green, blue = (round(float(v), 1) for v in np.add(white, _FLARE) * np.exp(-tint) - _FLARE)
    absorbed = _absorbance(colours, (red, green, blue))
    # Haematoxylin takes more red than blue. Pixels near black have no hue.
    bluish = (absorbed[:, 0] > 1.15 * absorbed[:, 2]) & (counts > 0)
    if not bluish.any():
        return Levels((red, green, blue))
    strength = mean_between(absorbed[bluish, 0], absorbed[bluish, 0], counts[bluish], 0.75, 0.95)
    gain = np.clip(np.sqrt(USUAL_BLUE / max(float(strength), 1e-3)), *GAINS)
    return Levels((red, green, blue), round(float(gain), 3))


def _absorbance(colours: NDArray[np.number], against: Rgb) -> NDArray[np.float64]:
    return np.asarray(np.log(np.add(against, _FLARE) / (colours + _FLARE)), np.float64)
