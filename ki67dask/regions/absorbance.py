"""Haematoxylin and DAB from red and blue optical density, with hues fitted to the slide."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ki67dask.optics import DAB, HAEMATOXYLIN, Rgb, optical_density

Plane = NDArray[np.float32]
BACKGROUND_PX = 65  # wider than a nucleus
LEVELS_PER_OD = 200
_LEVELS = 0.12 * 1.25 ** np.arange(14)  # of DAB, up to black
_USUAL_BLUE, _USUAL_RED = HAEMATOXYLIN[2] / HAEMATOXYLIN[0], DAB[0] / DAB[2]
_USUAL_GLASS: Rgb = (245.0, 245.0, 245.0)
_FEWEST_PX = 50
_NOISE_OF_DAB = 0.05  # as haematoxylin, for each unit of DAB


@dataclass(frozen=True)
class Hues:
    """DAB turns greyer as it darkens, so with one vector strong DAB would read as haematoxylin."""

    blue_of_haematoxylin: float = _USUAL_BLUE  # for each unit of red
    leak: tuple[float, ...] = (0.0,) * len(_LEVELS)  # haematoxylin for each unit of DAB, by level

    def unmix(self, red: Plane, blue: Plane) -> tuple[Plane, Plane]:
        """Optical densities of haematoxylin and of DAB."""
        haematoxylin, dab = _unmix(red, blue, self.blue_of_haematoxylin)
        amounts = np.arange(256) / 100
        leaked = (amounts * np.interp(amounts, _LEVELS, self.leak)).astype(np.float32)
        return haematoxylin - _like(dab, cv2.LUT(_levels(dab, 100), leaked)), dab


def fit_hues(red: Plane, blue: Plane) -> Hues:
    """From the optical densities of a sample of pixels."""
    bluish = (red > 0.05) & (blue < 0.9 * red)
    ratio = _USUAL_BLUE
    if bluish.sum() >= _FEWEST_PX:
        darker = bluish & (red >= np.median(red[bluish]))
        found = float(np.quantile(blue[darker] / red[darker], 0.35))
        # Outside this range, DAB lies over the nuclei, or the glass's colour is not known.
        ratio = round(found, 4) if 0.1 < found < 0.7 else ratio
    haematoxylin, dab = _unmix(red, blue, ratio)
    brown = (blue > 1.05 * red) & (dab > 0.08)
    leaks, dab = haematoxylin[brown] / dab[brown], dab[brown]
    by_level = {
        level: np.quantile(leaks[near], 0.25)
        for level in _LEVELS
        if (near := (dab > 0.7 * level) & (dab < 1.4 * level)).sum()
        >= max(_FEWEST_PX, 0.01 * len(dab))
    }
    leak = np.zeros(len(_LEVELS))
    if by_level:
        # Leak can only rise with DAB, so any excess at a paler level is true haematoxylin.
        rising = np.minimum.accumulate(list(by_level.values())[::-1])[::-1]
        leak = np.interp(_LEVELS, list(by_level), rising)
    return Hues(ratio, tuple((leak + _NOISE_OF_DAB).round(4).tolist()))


def glass_colour(brightest: Rgb) -> Rgb:
    """A field with no gap in its tissue has cytoplasm or nuclei for its brightest colour."""
    red, _, blue = brightest
    grey = min(brightest) > 0.93 * max(brightest)
    plausible = red >= 110 if grey else red >= 170 and 0.69 < blue / red < 1.29
    return brightest if plausible else _USUAL_GLASS


def densities(rgb: NDArray[np.uint8], white: Rgb) -> list[Plane]:
    """The red, green and blue optical densities of an image, smoothed against noise."""
    table = optical_density(np.arange(256)[:, None], white).astype(np.float32)
    channels = cv2.split(cv2.GaussianBlur(rgb, (3, 3), 0))
    return [np.asarray(cv2.LUT(c, t.copy())) for c, t in zip(channels, table.T, strict=True)]


def blue_levels(haematoxylin: Plane) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """In `LEVELS_PER_OD`: above the glass, and above the palest place nearby."""
    levels = _levels(haematoxylin, LEVELS_PER_OD)
    square = np.ones((BACKGROUND_PX, BACKGROUND_PX), np.uint8)
    return levels, np.asarray(cv2.morphologyEx(levels, cv2.MORPH_TOPHAT, square))


def _levels(density: Plane, per_od: float) -> NDArray[np.uint8]:
    """Rounded, and cut off at 0 and 255."""
    return np.asarray(cv2.addWeighted(density, per_od, density, 0, 0, dtype=cv2.CV_8U), np.uint8)


def _unmix(red: Plane, blue: Plane, blue_of_haematoxylin: float) -> tuple[Plane, Plane]:
    whole = 1 - blue_of_haematoxylin * _USUAL_RED
    of_red, of_blue = 1 / (whole * HAEMATOXYLIN[0]), 1 / (whole * DAB[2])
    haematoxylin = cv2.addWeighted(red, of_red, blue, -_USUAL_RED * of_red, 0)
    dab = cv2.addWeighted(blue, of_blue, red, -blue_of_haematoxylin * of_blue, 0)
    return _like(red, haematoxylin), _like(red, dab)


def _like(plane: Plane, result: ArrayLike) -> Plane:
    """OpenCV 4 gives a column for a sample with one axis."""
    return np.asarray(result, np.float32).reshape(plane.shape)
