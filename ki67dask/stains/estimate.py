"""A slide's own stains, from the contrast between its nuclei and the gaps beside them.

The light, the glass and any even tint divide out of such a contrast, and leave the stain's own hue.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import Rgb, Stains, mean_between
from ki67dask.slides.survey import Survey

_MOST_SAMPLES = 100_000
_FLARE = 8  # grey levels; keeps the noise of near-black pixels from deciding their hue
DARKEST_GAPS = 0.7  # of the glass; anything darker is crowded nuclei, and no gap
# A hue is (blueness, green): (red - blue) and green absorbance, each over the sum of all three.
USUAL_HAEMATOXYLIN, USUAL_DAB = (0.25, 0.36), (-0.25, 0.34)
BLUE_FROM, BROWN_UP_TO = 0.05, -0.05
_HAEMATOXYLIN_BOUNDS = (0.12, 0.2), (0.42, 0.5)
_DAB_BOUNDS = (-0.4, 0.28), (-0.18, 0.42)
_BLENDING_MPP = 1.25  # The survey's grain is then as wide as a nucleus, and takes in its ground.
_APART = 3  # cells, or 24 µm: further than a nucleus reaches
_PRIOR_SAMPLES = 10  # the usual hue weighs as much as this many of the slide's own


@dataclass(frozen=True)
class Contrasts:
    """Of cells of the survey: the darkest colour in each, against the clearest near it."""

    density: NDArray[np.float64]  # (n, 3) optical densities
    gaps: NDArray[np.uint8]  # (n, 3) those clearest colours
    means: NDArray[np.uint8]  # (m, 3) mean colours, of cells with no texture too
    white: Rgb  # the usual gap's colour. Unlike that of the glass, it is known in any field.
    glass: Rgb
    crowding: float  # the share of the cells round those n that have a texture too

    @property
    def total(self) -> NDArray[np.float64]:
        return np.asarray(self.density.sum(axis=1))

    @property
    def hues(self) -> NDArray[np.float64]:
        return hues_of(self.density)


def hues_of(density: NDArray[np.floating]) -> NDArray[np.float64]:
    """(n, 2) hues of (n, 3) optical densities."""
    red, green, blue = density.T
    return np.asarray(
        np.column_stack([red - blue, green]) / density.sum(axis=1)[:, None].clip(1e-3)
    )


def sample_contrasts(survey: Survey, cells: NDArray[np.bool_], glass: Rgb) -> Contrasts:
    """An even sample of those with a texture among `cells`."""

    def sample(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        at = np.flatnonzero(mask)
        return np.divmod(at[:: 1 + len(at) // _MOST_SAMPLES], mask.shape[1])

    rows, columns = sample(cells & survey.grainy)

    def around(step: int) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        for dy, dx in filter(any, product((-step, 0, step), repeat=2)):
            yield (rows + dy).clip(0, len(cells) - 1), (columns + dx).clip(0, len(cells.T) - 1)

    gaps, textured = survey.clearest[rows, columns], [survey.grainy[at] for at in around(_APART)]
    for near in around(1):
        gaps = np.maximum(gaps, survey.clearest[near] * (survey.whitened[near] == 0)[:, None])
    white = np.asarray(glass)
    if len(gaps):
        usual = mean_between(gaps, gaps.sum(axis=1), np.ones(len(gaps)), 0.4, 0.75)
        veil = np.log(white / usual.clip(1)).clip(0)
        white = white * np.exp(-veil * min(1, -np.log(DARKEST_GAPS) / max(veil.max(), 1e-3)))
    # Sharpening and JPEG leave bright fringes round dark nuclei, which are no gaps.
    lit, dark = np.minimum(gaps, white), survey.darkest[rows, columns].astype(float)
    density = np.log10((lit + _FLARE) / (dark + _FLARE)).clip(0)
    red, green, blue = white.round(1).tolist()
    means, crowding = survey.mean[sample(cells)], float(np.mean(textured)) if len(gaps) else 0.0
    return Contrasts(density, gaps, means, (red, green, blue), glass, crowding)


def estimate_stains(contrasts: Contrasts, *, mpp: float = 0.5) -> Stains:
    """Where a stain is rare or absent, its hue is the usual one."""
    total, hues = contrasts.total, contrasts.hues
    # Weights make nuclei count for more than fibres and noise, whatever the stain's strength.
    weights, capped = np.minimum(total, 1) + 1e-9, np.minimum(total, 0.4)

    def purest(chosen: NDArray[np.bool_], usual: tuple[float, float]) -> NDArray[np.float64]:
        if not chosen.any():
            return np.array(usual)
        own = mean_between(hues[chosen], np.abs(hues[chosen, 0]), capped[chosen], 0.35, 0.85)
        plain = chosen & (total > 0.5 * np.average(total, weights=weights))
        samples = max(float(plain.sum()), 0.2 * float(chosen.sum()))
        return np.asarray(
            (samples * own + _PRIOR_SAMPLES * np.array(usual)) / (samples + _PRIOR_SAMPLES)
        )

    bluish = hues[:, 0] > BLUE_FROM
    haematoxylin = purest(bluish, USUAL_HAEMATOXYLIN).clip(*_HAEMATOXYLIN_BOUNDS)
    # A positive nucleus is counterstained too, so pure DAB is browner than any of them.
    dab = purest((hues[:, 0] < BROWN_UP_TO) & (total > 0.3), USUAL_DAB) - (0.04, 0)
    strengths = np.array([Stains.strength, Stains.ordinary])
    if bluish.any():
        amounts = np.linalg.norm(contrasts.density[bluish], axis=1)
        amounts *= np.hypot(1, mpp / _BLENDING_MPP) / np.hypot(1, 0.5 / _BLENDING_MPP)
        own = [mean_between(amounts, amounts, amounts, *band) for band in ((0.4, 0.9), (0.15, 0.6))]
        # Where few nuclei are negative, the paler of these samples are cytoplasm and fibres.
        own[1] = max(own[1], own[0] * float(np.interp(bluish.mean(), (0.5, 0.7), (0.75, 0.45))))
        trust = len(amounts) / (len(amounts) + _PRIOR_SAMPLES)
        strengths = np.power(own, trust) * strengths ** (1 - trust)
    vectors = _vector(haematoxylin), _vector(dab.clip(*_DAB_BOUNDS))
    return Stains(contrasts.white, *vectors, *strengths.round(4).tolist())


def _vector(hue: tuple[float, float] | NDArray[np.float64]) -> Rgb:
    blueness, green = hue
    vector = np.array([(1 - green + blueness) / 2, green, (1 - green - blueness) / 2])
    red, green, blue = (vector / np.linalg.norm(vector)).round(4).tolist()
    return red, green, blue
