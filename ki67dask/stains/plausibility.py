"""Whether a slide's colours are those of haematoxylin and DAB, and can be counted."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.errors import Unscorable
from ki67dask.optics import Rgb, Stains, mean_between, optical_density
from ki67dask.stains.estimate import BLUE_FROM, BROWN_UP_TO, Contrasts, hues_of

H_AND_E = "The tissue is pink, as in H&E; give the section stained for Ki67 with DAB."
EXCHANGED = (
    "The brown nuclei are paler than the blue ones, as when the red and blue channels are "
    "exchanged; export the image again, as RGB."
)
FOREIGN = (
    "The colours are not those of haematoxylin and DAB, as when the channels are exchanged or "
    "wrongly decoded; export the image again, as RGB."
)
OVER_EXPOSED = (
    "The image is over-exposed, which erases pale negative nuclei; take it again with less light."
)
FADED = "The counterstain is too faint to show the negative nuclei; counterstain the slide again."
# Of haematoxylin, as optical densities. Below these, negatives go missing and the index rises.
FAINTEST, FAINTEST_IF_CLIPPED = 0.07, 0.3
# Shares of the gaps between nuclei that are pure white. Real fields have up to 0.69. Past the
# second, the index is several points out however strong the counterstain.
_CLIPPED_SHARE, _BLEACHED_SHARE = 0.7, 0.9
_LEAST_CROWDING = 0.35  # Between more scattered cells lies glass, which may well be pure white.
_FEWEST = 20  # samples, to judge by


def colour_fault(contrasts: Contrasts, stains: Stains, *, shows_nuclei: bool) -> Unscorable | None:
    """Why the slide's colours allow no score, if they do not.

    Unless its pixels are fine enough to show nuclei, their contrast says nothing of the exposure.
    """
    if looks_like_h_and_e(contrasts, stains):
        return Unscorable("h_and_e", H_AND_E)
    total, (blueness, green) = contrasts.total, contrasts.hues.T
    plain = total > 0.15
    if np.count_nonzero(plain) < _FEWEST:
        return None
    weights = np.minimum(total, 1) * plain
    # Nothing that is made of the two stains lets more green through than red and blue. A pale
    # counterstain may seem to, so this is weighed against the DAB that has its true colour.
    green_clear = green < 0.27 - 0.2 * blueness.clip(0)
    foreign, olive, dab = (
        np.average(chosen, weights=weights)
        for chosen in (
            green_clear,
            green_clear & (total > 0.6) & (blueness < 0.05),  # DAB with red and green exchanged
            (blueness < -0.06) & (abs(green - 0.355) < 0.055) & (total > 0.5),
        )
    )
    if (foreign > 0.3 and dab < 0.45) or olive > max(0.1, 3 * dab):
        return Unscorable("wrong_colours", FOREIGN)
    blue, brown = blueness > BLUE_FROM, blueness < BROWN_UP_TO
    mostly_brown = np.average(brown, weights=weights) > 0.6
    if mostly_brown and brown_is_paler(total[brown & plain], total[blue & plain]):
        return Unscorable("wrong_colours", EXCHANGED)
    if not shows_nuclei:
        return None
    no_blue = len(total) > 1000 and np.count_nonzero(blue) < 0.01 * len(total)
    white = np.mean(contrasts.gaps.min(axis=1) >= 254)
    clipped = white > _CLIPPED_SHARE
    bleached = white > _BLEACHED_SHARE and contrasts.crowding > _LEAST_CROWDING
    bleached = bleached and not _are_equally_dark(total[blue])
    if bleached or no_blue or stains.strength < (FAINTEST_IF_CLIPPED if clipped else FAINTEST):
        return Unscorable(*(("over_exposed", OVER_EXPOSED) if clipped else ("faded", FADED)))
    return None


def _are_equally_dark(blue: NDArray[np.floating]) -> bool:
    """Then none is fading into the white, as in a drawn test image."""
    return len(blue) >= _FEWEST and bool(np.quantile(blue, 0.6) > 0.98 * np.quantile(blue, 0.9))


def brown_is_paler(brown: NDArray[np.floating], blue: NDArray[np.floating]) -> bool:
    """Whether even the darker of the `brown` densities are below the usual `blue` one.

    A positive nucleus is counterstained too, so that is not so on a slide with its true colours.
    """
    if min(len(brown), 2 * len(blue)) < _FEWEST:
        return False
    return bool(np.quantile(brown, 0.9) < 0.9 * mean_between(blue, blue, blue, 0.3, 0.7))


def looks_like_h_and_e(contrasts: Contrasts, stains: Stains) -> bool:
    """Eosin absorbs more green than any mixture of DAB with the slide's own haematoxylin does."""
    ((blueness, green),) = hues_of(np.array([stains.haematoxylin]))

    def share(chosen: NDArray[np.bool_], density: NDArray[np.float64]) -> float:
        total = density.sum(axis=1)
        weights = np.minimum(total, 1) * (total > 0.15)
        return float(weights[chosen].sum() / max(weights.sum(), 1e-9))

    def eosin(density: NDArray[np.float64]) -> float:
        own = hues_of(density)
        mixed = np.interp(own[:, 0], [-0.25, blueness], [0.37, max(green, 0.36)])
        return share(own[:, 1] > mixed + 0.04, density)

    def pink(white: Rgb) -> float:
        density = optical_density(contrasts.means.clip(25), white)
        return share(density[:, 1] - density[:, ::2].max(axis=1) > 0.11 * density.sum(1), density)

    hues = contrasts.hues
    brown = (hues[:, 0] < -0.06) & (hues[:, 1] < 0.42) & (contrasts.total > 0.5)
    dab, diffuse = share(brown, contrasts.density), optical_density(contrasts.means, stains.white)
    if dab >= 0.01:
        return eosin(diffuse) > 0.5 and eosin(contrasts.density) > 0.25
    # In a field of H&E with no glass, the brightest colour is itself eosin. With no DAB at all,
    # a purple tissue is likelier to be H&E than an all-negative slide.
    glass = contrasts.glass
    white = (max(glass),) * 3 if glass[1] < 0.93 * min(glass[::2]) else glass
    return eosin(diffuse) > 0.1 or (dab < 0.001 and pink(white) > 0.2)
