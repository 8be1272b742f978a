"""Carbon and formalin pigment. Strong DAB can be as black, but thins to brown at its edge.

Pigment is black with no such edge, in heaps of separate grains. Lone grains and lumps are pigment
only if the slide's DAB is plainly brown, or little else is dark. In doubt, black is left to be
counted. Brown pigment is known only to a typed network.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import ceil_div, reaching
from ki67dask.optics import Rgb
from ki67dask.quality.areas import Mask, grown, summed
from ki67dask.slides.cells import CELL_PX
from ki67dask.slides.survey import cell_means

DARK, BLACK = 90, 45  # the brightest channel, on glass of 245
GRAIN_UM = 3.5  # no nucleus is so narrow
COARSEST_MPP = 1.1  # beyond this, a nucleus is a grain
DEPOSIT_UM2 = 30.0  # of grains within 40 µm; less is the dust that any slide has
# In a deposit. A speckled nucleus is a few, and where DAB may be black there must be more.
FEWEST_SPECKS, SURE_SPECKS = 8, 15
GRAINS_UM2 = 70.0  # at most, per speck; with fewer specks, the grains are thin nuclei
SCATTERED = 0.0003  # of the tissue; with so much, lone grains are pigment too
LUMPS_UM2 = 150.0  # on the whole slide
SPECK_UM2 = 12.0  # no nucleus is so small, even a spindle cell's
# The first three are colourless. An oval is a lump with the outline of a nucleus.
# Specks are separate grains, and are counted whole, not by their pixels.
GRAINS, LUMPS, OVALS, ANY_BLACK, ANY_DARK, BROWN, SPECKS = KINDS = range(7)


def measure_black(rgb: NDArray[np.uint8], white: Rgb, *, mpp: float) -> NDArray[np.uint8]:
    """How many pixels of each cell are of each of the `KINDS`, as (7, y, x)."""
    rows, columns = (ceil_div(size, CELL_PX) for size in rgb.shape[:2])
    counts = np.zeros((len(KINDS), rows, columns), np.uint8)
    gain = np.float32(245) / np.array(white, np.float32)
    reds, _, blues = cv2.split(rgb)
    warmth = cv2.addWeighted(reds, float(gain[0]), blues, -float(gain[2]), 0)
    tan = (warmth > 25) & (blues < int(150 / gain[2]))
    counts[BROWN] = cell_means(tan.view(np.uint8) * np.uint8(255))
    dark = cv2.inRange(rgb, (0, 0, 0), tuple((DARK / gain).tolist()))
    if not cv2.countNonZero(dark):
        return counts
    count, labels = cv2.connectedComponents(dark, ltype=cv2.CV_16U)
    rimmed = cv2.dilate(labels, np.ones((3, 3), np.uint8)).ravel()
    at = np.flatnonzero(rimmed > 0)
    spot, inner = rimmed[at].astype(np.intp), dark.ravel()[at] > 0
    pixels = rgb.reshape(-1, 3).take(at, axis=0)
    red, green, blue = (pixels[:, channel] * gain[channel] for channel in range(3))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    warm = (red > blue + 10) & (most < 190)
    brown = np.bincount(spot, warm, count)
    colourless = brown < 0.04 * np.bincount(spot, None, count)

    def tally(kind: int, places: NDArray[np.intp]) -> None:
        y, x = np.divmod(places.astype(np.int32), np.int32(rgb.shape[1]))
        cells = np.bincount(y // CELL_PX * columns + x // CELL_PX, None, rows * columns)
        counts[kind] = cells.clip(0, 255).reshape(rows, columns)

    tally(ANY_DARK, at[inner])
    tally(ANY_BLACK, at[inner & (most < BLACK)])
    # A grain is far darker than what lies close on both sides of it.
    square = np.ones((max(3, int(GRAIN_UM / mpp) | 1),) * 2, np.uint8)
    depth = cv2.morphologyEx(reds, cv2.MORPH_BLACKHAT, square)
    thin = (depth.ravel()[at] * gain[0] > 70) & (mpp <= COARSEST_MPP)
    # A heap that touches a brown nucleus is one spot with it, and is judged pixel by pixel.
    near_brown = np.zeros_like(dark)
    near_brown.ravel()[at[warm]] = 1
    clear = cv2.dilate(near_brown, square).ravel()[at] == 0
    loose = thin & clear & (most < BLACK) & (most < least + 10) & (red < blue + 4)
    loose_at = at[loose & ~colourless[spot]]
    tally(GRAINS, loose_at)
    own = np.flatnonzero(inner & colourless[spot])
    at, spot, most = at[own], spot[own], most[own]
    area = np.bincount(spot, None, count)

    def mean(values: NDArray[np.generic]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(spot, np.asarray(values, float), count) / area.clip(1))

    chroma = mean(most - least[own])
    colourless &= (chroma < 14) & (mean(red[own] - blue[own]) < 4) & (mean(most < 60) > 0.2)
    if not colourless.any():
        return counts
    lump = colourless & (mean(most) < BLACK) & (chroma < 7) & (brown < 0.015 * area)
    lump &= area > max(8, 8 / mpp**2)
    y, x = (axis - mean(axis)[spot] for axis in np.divmod(at, rgb.shape[1]))
    ellipse = 4 * np.pi * np.sqrt(np.abs(mean(x * x) * mean(y * y) - mean(x * y) ** 2))
    oval = lump & (area > 0.92 * ellipse) & (area * mpp**2 < 400)
    tally(LUMPS, at[(lump & ~oval)[spot]])
    tally(OVALS, at[oval[spot]])
    granular = mean(thin[own]) > np.where(oval, 0.6, 0.2)
    tally(GRAINS, np.concatenate([loose_at, at[(colourless & granular)[spot]]]))
    speck = colourless & granular & (area * mpp**2 < SPECK_UM2)
    spots, firsts = np.unique(spot, return_index=True)
    tally(SPECKS, at[firsts[speck[spots]]])
    return counts


def find_pigment(black: NDArray[np.uint8], masses: Mask, *, tissue_cells: int, mpp: float) -> Mask:
    """The cells with pigment. `masses` are those that were whitened, and are not pen."""
    grains, lumps, ovals = black[:ANY_BLACK] > 0
    totals, least = black.sum(axis=(1, 2)), LUMPS_UM2 / mpp**2
    colourless = float(max(totals[GRAINS], totals[LUMPS]) + totals[OVALS])
    specked = totals[SPECKS] * GRAINS_UM2 >= totals[GRAINS] * mpp**2

    def black_is_pigment(kind: int) -> bool:
        """Whether the slide's DAB is plainly brown, or little but grains is of this `kind`.

        If neither, its positive nuclei may be black or grey, and to drop them lowers the index.
        """
        brown = max(0.25 * (totals[ANY_BLACK] - colourless), 0.03 * totals[ANY_BLACK])
        others = max(0.5 * (totals[kind] - colourless), 0.1 * colourless)
        return bool(totals[BROWN] >= brown or (specked and totals[GRAINS] >= others))

    enough = np.maximum(DEPOSIT_UM2 / mpp**2, 0.2 * summed(black[ANY_DARK], 5))
    seeds = grains & (summed(black[GRAINS], 5) >= enough) & (summed(grains, 5) >= 4)
    specks = summed(black[SPECKS], 5)
    fewest = FEWEST_SPECKS if black_is_pigment(ANY_BLACK) else SURE_SPECKS
    # One sure deposit lowers the threshold for the others.
    seeds &= specks >= (fewest / 2 if (specks[seeds] >= fewest).any() else fewest)
    if black_is_pigment(ANY_DARK):
        scattered = SCATTERED * tissue_cells * CELL_PX**2
        if specked and totals[GRAINS] >= max(least, scattered, 0.06 * totals[ANY_DARK]):
            seeds |= grains
        # A few strong nuclei lack the brown edge even so. Lumps must be much of the slide's black.
        much = colourless >= 0.4 * totals[ANY_BLACK]
        if much and totals[LUMPS] >= max(least, 0.1 * totals[ANY_BLACK]):
            seeds |= lumps
        if totals[LUMPS] + totals[OVALS] >= max(least, 0.75 * totals[ANY_BLACK]):
            seeds |= lumps | ovals
    found = ((grains | lumps | ovals) & grown(seeds, 2)) | reaching(masses, grown(seeds, 2))
    # Paler grains lie round a deposit. The margin ignores colour, so it favours neither class.
    return np.asarray(found | (summed(found) >= 2))
