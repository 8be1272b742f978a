"""From a slide's pieces of tissue, a map and the user's choices, to the place of each core."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ki67dask.slides.pieces import TissuePiece
from ki67dask.tma.discs import Discs, find_discs, outlines_in_um
from ki67dask.tma.grid import MOST_CORES, fit_grid
from ki67dask.tma.layout import ArrayMap, CoreChoices
from ki67dask.tma.placings import MOST_PLACINGS, Placing, chosen_among, find_placings, numbered
from ki67dask.tma.recognition import recognise_cores
from ki67dask.tma.sites import Sites, find_sites

FEWEST_UNMAPPED = 6  # round cores, for a slide with no map to be taken for an array


@dataclass(frozen=True, eq=False)
class ArrayFit:
    """In µm. Without `sites`, `problem` says why no core is placed."""

    layout: ArrayMap
    discs: Discs | None = None
    placings: list[Placing] = field(default_factory=list)  # that fit, best first
    placing: Placing | None = None
    sites: Sites | None = None
    problem: str = ""


def fit_array(
    pieces: Sequence[TissuePiece],
    mpp: tuple[float, float],
    layout: ArrayMap | None,
    choices: CoreChoices,
) -> ArrayFit | None:
    """None for a slide that has no map, and is not plainly an array."""
    outlines = outlines_in_um(pieces, mpp)
    if layout and pieces:
        discs: Discs | None = find_discs(outlines)
    else:
        discs = recognise_cores(outlines, fewest=FEWEST_UNMAPPED)
    if not (discs and (grid := fit_grid(discs))):
        problem = (
            f"No grid of 3 to {MOST_CORES:,} cores in rows and columns was found; check that this "
            "slide is an array, or outline its cores in a --roi in place of the map."
        )
        return ArrayFit(layout, discs, problem=problem) if layout else None
    if layout:
        placings, agrees = find_placings(discs, grid, layout)
        chosen = chosen_among(placings, choices.placing) if choices.placing else placings
        if len(chosen) != 1 or not (agrees or choices.placing):
            problem = _problem(placings, chosen, choices.placing, agrees=agrees)
            offered = chosen + [one for one in placings if one not in chosen]
            return ArrayFit(layout, discs, offered, problem=problem)
        placing = chosen[0]
    else:
        layout, placing = numbered(discs, grid)
        placings, lines = [placing], (len(layout.rows), len(layout.columns))
        if min(lines) < 2 or discs.whole.sum() < 0.3 * len(layout.positions):
            return None
    indices = {position.name: index for index, position in enumerate(layout.positions)}
    moved = {indices[core]: np.multiply(xy, mpp) for core, *xy in choices.moved if core in indices}
    return ArrayFit(layout, discs, placings, placing, find_sites(discs, grid, placing, moved))


def _problem(
    placings: list[Placing], chosen: list[Placing], choice: str | None, *, agrees: bool
) -> str:
    wrong_map = "check that it is this slide's map, with a cell for every core"
    if not placings:
        return f"The slide has more rows or columns of cores than the map; {wrong_map}."
    offered = chosen or placings
    names = ", ".join(one.name for one in offered[:4]) + (", …" if len(offered) > 4 else "")
    remedy = f"see the report, and choose in the viewer or with --placing ({names})"
    if not chosen:
        return f"The placing {choice} does not fit the cores; {remedy}."
    if not agrees:
        return f"In every placing, cores lie where the map has none; {wrong_map}, or {remedy}."
    if len(chosen) > MOST_PLACINGS:
        return f"Many placings of the map fit; {wrong_map}, or {remedy}."
    return f"{len(chosen)} placings of the map fit, so no patient has a score yet; {remedy}."
