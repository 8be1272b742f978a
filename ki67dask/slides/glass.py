"""The colour of a slide's glass, and whether the slide was lit as a brightfield colour image."""

import numpy as np

from ki67dask.optics import Rgb
from ki67dask.slides.survey import Survey

PURE_WHITE: Rgb = (255.0, 255.0, 255.0)


def brightest_colour(survey: Survey, *, up_to: float = 255) -> Rgb:
    """The mean colour of the brightest 1% of the slide, excluding pure white."""
    brightest_first = survey.greys[:, int(min(up_to, 255)) :: -1].cumsum(axis=1)
    total = brightest_first[0, -1]
    count, *sums = brightest_first[:, np.searchsorted(brightest_first[0], total / 100)]
    if not count:
        return PURE_WHITE
    red, green, blue = (round(float(value / count), 1) for value in sums)
    return red, green, blue


def estimate_glass(survey: Survey) -> Rgb:
    """The slide's brightest colour, unless the gaps in its tissue show that it is not glass."""
    brightest, gaps = brightest_colour(survey), _grey_of_gaps(survey)
    if gaps is None:
        beside_pure_white = survey.brightest.max() >= 254 and min(brightest) < 0.8 * max(brightest)
        return PURE_WHITE if beside_pure_white else brightest
    if gaps >= 254:
        return PURE_WHITE
    # A scale bar or padding is near white, however dim or tinted the glass. The blue channel
    # separates that case from glass beside dense tissue, since haematoxylin transmits blue.
    own = brightest_colour(survey, up_to=1.08 * gaps)
    return own if min(brightest) > 243 and own[2] < 0.92 * brightest[2] else brightest


def _grey_of_gaps(survey: Survey) -> float | None:
    """The typical brightest grey of a 64 px square of tissue; None if there are too few."""
    rows, columns = (size // 4 for size in survey.textured.shape)
    textured, brightest = (
        cells[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4)
        for cells in (survey.textured, survey.brightest)
    )
    greys = brightest.max(axis=(1, 3))[textured.sum(axis=(1, 3), dtype=np.uint8) >= 10]
    return float(np.quantile(greys, 0.65)) if len(greys) >= 8 else None


def lighting_fault(survey: Survey) -> str | None:
    """What is wrong with a slide, if its pixels show that its colours cannot be read as stains."""
    if survey.dim > 4 * survey.lit:
        return "fluorescence"
    if survey.greys[0].any() and not survey.coloured and survey.textured.mean() > 0.02:
        return "greyscale"
    if _looks_like_ycbcr(survey):
        return "wrong_colours"
    white = estimate_glass(survey)
    if min(white) < 0.5 * max(white):
        return "wrong_colours" if no_lamp_gives(white) else "tinted"
    return "tinted" if max(white) < 110 else None


def _looks_like_ycbcr(survey: Survey) -> bool:
    """As RGB or BGR, YCbCr has its light and shade in one channel. The rest stay near 128."""
    cells = survey.mean[(survey.whitened == 0) & (survey.brightest < 254)]
    cells = cells[:: 1 + len(cells) // 2**18].astype(float)
    for luma, others in ((cells[:, 0], cells[:, 1:]), (cells[:, 2], cells[:, :2])):
        if len(cells) and (span := np.ptp(ends := np.quantile(luma, [0.005, 0.99]))) > 15:
            dark, bright = (others[end].mean(axis=0) for end in (luma <= ends[0], luma >= ends[1]))
            # From blue nuclei to brown cytoplasm, the rest change too, but their changes cancel.
            if ends[1] < 170 and abs(bright - dark).max() > 0.3 * span:
                continue
            if abs(bright.mean() - 128) < 16 and abs((bright - dark).mean()) < 0.25 * span:
                return True
    return False


def no_lamp_gives(white: Rgb) -> bool:
    """Lamps run from orange to blue, with green in between. An unbalanced camera adds green."""
    red, green, blue = white
    return not 0.8 * (red * blue) ** 0.5 <= green <= 1.6 * (red * blue) ** 0.5
