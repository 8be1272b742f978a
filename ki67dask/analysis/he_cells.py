"""How much of each patch of an H&E section is cellular, and the classifier's calls on those."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ki67dask.analysis.settings import Settings
from ki67dask.errors import Unscorable
from ki67dask.geometry import Box
from ki67dask.he.calls import Calls
from ki67dask.he.lazy import patch_logits
from ki67dask.he.nuclear_colours import is_nuclear
from ki67dask.optics import optical_density
from ki67dask.slides.region import Region
from ki67dask.slides.section import Section
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.colours import BINS, colour_of
from ki67dask.stains.counting import count_classes
from ki67dask.stains.lazy import colours_of
from ki67dask.stains.patches import PatchGrid

if TYPE_CHECKING:
    from ki67dask.he.model_file import Classifier

_CLEAR = 0.07  # an optical density that the palest cytoplasm exceeds


def find_cells(section: Section, patch_px: int, region: Region | None = None) -> PatchGrid:
    bins = np.flatnonzero(histogram := colours_of(section))
    colours, counts = colour_of(bins), histogram[bins]
    # With nuclei as the only stained class, cover is measured as it is on a Ki67 slide.
    table = np.full(BINS, StainClass.BACKGROUND, np.uint8)
    table[bins[is_nuclear(colours, counts, section.glass)]] = StainClass.NEGATIVE
    # Else the air between a lung's thin walls would pass for their cytoplasm.
    table[bins[optical_density(colours, section.glass).max(axis=1) < _CLEAR]] = StainClass.GLASS
    return count_classes(section, table, [patch_px], region)[patch_px]


def call_patches(
    section: Section, model: Classifier, region: Region | None, settings: Settings
) -> Calls:
    """Raises `Unscorable` if there is no patch to call."""
    card, raster = model.card, section.pixels
    grid = find_cells(section, card.patch_px, region)
    whole = np.zeros(grid.cover.shape, bool)
    whole[Box.of_shape(tuple(side // card.patch_px for side in raster.bounds.shape)).slices] = True
    chosen = whole & (grid.cover >= card.min_cover) & (grid.cover > 0)
    if not chosen.any():
        raise Unscorable(
            "no_patch",
            f"No whole patch of {card.patch_px * card.mpp:.0f} µm "
            f"{'in the region' if region else 'on the slide'} has cells on {card.min_cover:.0%} "
            "of it, as the training patches had; check the tissue and the pixel size.",
        )
    logits, devices = patch_logits(
        section, chosen, model, device=settings.device, precision=settings.precision
    )
    if not np.isfinite(logits[chosen]).all():
        raise Unscorable(
            "nan", "The network returned NaN; try --precision float32, or train it again."
        )
    size = card.patch_px * raster.scale[0], card.patch_px * raster.scale[1]
    return Calls(size, grid.counts[0] > 0, whole, grid.cover, logits, devices)
