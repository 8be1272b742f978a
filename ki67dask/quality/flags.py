"""What a pathologist should look at before trusting a score, and where it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.cell_types import Reason
from ki67dask.quality.areas import FIELD_CELLS, FIELD_PX, Mask, any_of, outline, summed, to_cells
from ki67dask.quality.controls import Control
from ki67dask.quality.count_grid import CountGrid
from ki67dask.quality.nuclear import LIKELY_UM, POSSIBLE_UM
from ki67dask.quality.pattern import AMOUNT, STAINED, WINDOW, find_stray_dab
from ki67dask.slides.section import Artefacts

TITLES = {
    "blur": "Blur",
    "pen": "Pen",
    "pigment": "Pigment",
    "non_nuclear": "DAB that is not nuclear",
    "control": "Suspected control",
    "disagreement": "Count and pixel ratio disagree",
    "nuclear_size": "Unlikely size of nuclei",
    "cells": "The category depends on the cells counted",
}
# Shares of the tissue. Any scan has a speck of dust, which is left out without a flag.
NOTABLE, NOTABLY_SOFT, TOO_BLURRED = 0.001, 0.01, 0.8
STRAY_FLAGGED, STRAY_REFUSED = 0.2, 0.5  # shares of the DAB
STRAY_COVER, STRAY_MM2, FEW_STRAY_UM2 = 0.02, 0.25, 2000.0
STRAY_PATCH_UM2 = 150.0
CROWDED_UM2 = 200.0  # of DAB per positive nucleus; with less, a sheet is made of nuclei
LEAST_RATIO = 3.0  # percent; faint background DAB that gives a lower pixel ratio is harmless
# A pixel ratio disagrees if it is APART points outside the count's interval, or if it is
# APART_WHEN_LOW points outside and one figure is TIMES the other.
APART, APART_WHEN_LOW, TIMES = 25.0, 8.0, 4.0


@dataclass(frozen=True)
class Flag:
    name: str  # a key of `TITLES`
    message: str
    place: shapely.Geometry  # in the source's pixels
    refuses: bool = False  # the slide gets no score

    @property
    def title(self) -> str:
        return TITLES[self.name]


def area_text(mm2: float) -> str:
    if mm2 >= 10:
        return f"{mm2:,.0f} mm²"
    return f"{np.format_float_positional(mm2, 2, False, False, '-')} mm²"


def _place(cells: Mask, found: Artefacts) -> shapely.Geometry:
    return found.clean.grid.placed(outline(cells, (1, 1)), found.cell_px)


def artefact_flags(found: Artefacts, inside: Mask) -> list[Flag]:
    """`inside` is the cells of the survey that the score is about."""
    kinds = found.kinds * inside
    pen, pigment, lost = (kinds == reason for reason in (Reason.PEN, Reason.PIGMENT, Reason.BLUR))
    soft = found.soft & inside
    # Ink may lie on glass, so it is not counted as tissue.
    tissue = np.count_nonzero((found.clean.mask & inside) | pigment | lost)

    def area(mask: Mask) -> str:
        return area_text(np.count_nonzero(mask) * found.cell_mm2)

    flags = []
    if lost.sum() > TOO_BLURRED * tissue:
        message = (
            f"The tissue is out of focus ({area(lost)}), which hides pale nuclei; scan it again."
        )
        flags.append(Flag("blur", message, _place(lost | soft, found), refuses=True))
    elif lost.sum() > NOTABLE * tissue or soft.sum() > NOTABLY_SOFT * tissue:
        parts = [f"{area(lost)} is out of focus, and is left out."] if lost.any() else []
        parts += [f"{area(soft)} is slightly blurred, and is counted."] if soft.any() else []
        flags.append(Flag("blur", " ".join(parts), _place(lost | soft, found)))
    if pen.any():
        message = f"{area(pen)} is marked with pen or ink, and is left out."
        flags.append(Flag("pen", message, _place(pen, found)))
    if pigment.sum() > NOTABLE * tissue:
        message = f"{area(pigment)} holds pigment, such as carbon or melanin, and is left out."
        flags.append(Flag("pigment", message, _place(pigment, found)))
    return flags


def stray_dab_flags(
    found: Artefacts, inside: Mask, nuclei: CountGrid | None, pixel_percent: float | None
) -> list[Flag]:
    """Flags from the DAB's pattern. `nuclei` are a plain network's counts, on the same grid."""
    mpp, tissue = found.raster.mean_mpp, found.clean.mask & inside
    assert found.pattern is not None
    pattern = found.pattern * any_of(tissue, FIELD_CELLS)
    kinds = find_stray_dab(pattern, mpp=mpp)
    if nuclei:
        grid = found.clean.grid
        fields = (cells[::FIELD_CELLS] // FIELD_CELLS for cells in (grid.rows, grid.columns))
        brown_um2 = summed(pattern[STAINED], WINDOW) * (FIELD_PX * mpp) ** 2
        crowded = summed(nuclei.counts[1][np.ix_(*fields)], WINDOW) * CROWDED_UM2 > brown_um2
        # The network is not misled by faint background DAB, but the pixel ratio is.
        stray = kinds.outlining | (kinds.sheets & ~crowded)
    else:
        harmful = (pixel_percent or 0) >= LEAST_RATIO
        stray = kinds.outlining | kinds.sheets | (kinds.faint & harmful)
    cells = to_cells(stray, tissue.shape) & tissue
    if not cells.any():
        return []
    share, cover = pattern[AMOUNT][stray].sum() / pattern[AMOUNT].sum(), cells.sum() / tissue.sum()
    return _stray_flags(found, cells, share, cover, few=stray.sum() < 6)


def seen_dab_flags(found: Artefacts, inside: Mask, nuclear_um2: float) -> list[Flag]:
    """Flags from the DAB that a typed network saw outside nuclei, against that inside them."""
    tissue = found.clean.mask & inside
    if found.stray_um2 is None or not (cells := (found.stray_um2 > 0) & tissue).any():
        return []
    stray_um2 = float(found.stray_um2[tissue].sum(dtype=float))
    share, cover = stray_um2 / (stray_um2 + nuclear_um2), cells.sum() / tissue.sum()
    flags = _stray_flags(found, cells, share, cover, few=stray_um2 < FEW_STRAY_UM2)
    # Outlines of every speck would hide the slide.
    if flags and (patches := cells & (summed(found.stray_um2) >= STRAY_PATCH_UM2)).any():
        return [replace(flags[0], place=_place(patches, found))]
    return flags


def _stray_flags(
    found: Artefacts, cells: Mask, share: float, cover: float, *, few: bool
) -> list[Flag]:
    mm2, place = cells.sum() * found.cell_mm2, _place(cells, found)
    finding = (
        f"{share:.0%} of the DAB lies where it is not in the shape of nuclei ({area_text(mm2)})"
    )
    if share > STRAY_REFUSED and cover >= STRAY_COVER:
        remedy = (
            "check that this is the Ki67 slide, or draw a --roi round tissue with a nuclear stain"
        )
        return [Flag("non_nuclear", f"{finding}; {remedy}.", place, refuses=True)]
    if (share > STRAY_FLAGGED and not few) or mm2 >= STRAY_MM2:
        return [Flag("non_nuclear", f"{finding}, and may be counted as positive.", place)]
    return []


def size_flags(
    diameter_um: float | None, mpp: float, place: Callable[[], shapely.Geometry]
) -> list[Flag]:
    """Flag an unlikely diameter of the larger nuclei, which suggests that `mpp` is wrong."""
    if diameter_um is None or LIKELY_UM[0] <= diameter_um <= LIKELY_UM[1]:
        return []
    impossible = not POSSIBLE_UM[0] <= diameter_um <= POSSIBLE_UM[1]
    message = (
        f"At {mpp:.3g} µm a pixel, the larger nuclei are about {diameter_um:.0f} µm across, "
        f"{'smaller' if diameter_um < LIKELY_UM[0] else 'larger'} than in "
        f"{'any tissue' if impossible else 'most tissues'}; check the pixel size, and give the "
        "real one with --mpp or in the manifest."
    )
    return [Flag("nuclear_size", message, place(), refuses=impossible)]


def cells_flag(tumour: str, everything: str, place: shapely.Geometry) -> Flag:
    """Flag that tumour nuclei and all nuclei give these different categories."""
    message = (
        f"Tumour nuclei give {tumour}, and all nuclei give {everything}; check the cell types in "
        "the report or the viewer."
    )
    return Flag("cells", message, place)


def control_flag(control: Control, place: shapely.Geometry, *, in_roi: bool) -> Flag:
    own, rest = control.percents
    numbers = ", ".join(map(str, control.pieces))
    name = f"piece {numbers}" if len(control.pieces) == 1 else f"pieces {numbers}"
    if in_roi:
        outcome = "It is counted, since the --roi takes it in."
    elif not control.left_out:
        outcome = "It is counted, since it is most of the tissue; draw a --roi to settle that."
    else:
        size = ", though it is the larger part of the tissue" if control.larger else ""
        outcome = f"It is scored apart and left out{size}; draw a --roi to settle that."
    message = (
        f"What looks like a control ({name}, {area_text(control.area_mm2)}) lies apart, and is "
        f"about {own:.0f}% positive against {rest:.0f}% in the rest. {outcome}"
    )
    return Flag("control", message, place)


def disagree(low: float, high: float, pixel_percent: float) -> bool:
    """Whether a pixel ratio is far from the interval of a count, all in percent."""
    nearest = min(max(pixel_percent, low), high)
    less, more = sorted((nearest, pixel_percent))
    return more - less > APART or (more - less > APART_WHEN_LOW and more > TIMES * less)


def disagreement_flag(nuclei: CountGrid, pixels: CountGrid, counted: float, stained: float) -> Flag:
    """Flag that the two percentages disagree, and outline the areas that add most to the gap."""

    def share(counts: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.asarray(counts[1] / counts.sum(axis=0).clip(1e-9))

    nuclei = nuclei.on_grid_of(pixels)
    lead = (share(pixels.counts) - share(nuclei.counts)) * np.sign(stained - counted)
    weight = lead * pixels.counts.sum(axis=0)
    leading = weight[weight > 0] if (weight > 0).any() else weight
    place = weight >= np.median(leading)
    cause = (
        "DAB outside nuclei, or negative nuclei too pale for the pixel ratio"
        if stained > counted
        else "false positive nuclei, or blue cytoplasm and fibres that dilute the pixel ratio"
    )
    message = (
        f"The count of all nuclei gives {counted:.1f}% and the pixel ratio {stained:.1f}%; "
        f"look for {cause}."
    )
    return Flag("disagreement", message, outline(place, pixels.square_px))
