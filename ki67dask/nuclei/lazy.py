"""Find a whole slide's nuclei: a task for each block of tissue, and one to join their points."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import delay
from ki67dask.geometry import Box
from ki67dask.nuclei.deposits import DEPOSIT, find_deposits
from ki67dask.nuclei.detectors import TileDetector, with_stains
from ki67dask.nuclei.heat import EDGE_PX, inside_edges
from ki67dask.nuclei.sorting import TypeMap
from ki67dask.nuclei.tiles import DETECTION, TileGrid, merge_across_seams
from ki67dask.slides.core_zones import Zones, split_by_zone, zones_near
from ki67dask.slides.raster import Raster
from ki67dask.slides.section import Section
from ki67dask.slides.tissue import Tissue
from ki67dask.slides.working import PixelSource

if TYPE_CHECKING:
    from dask.delayed import Delayed

# Beyond this, a small nucleus is under 5 px across, and crowded ones merge.
COARSEST_MPP = 1.1
_AT_ONCE = 2**17  # nuclei; it keeps temporary arrays small


@dataclass(frozen=True)
class BlockPoints:
    top: int
    grid: TileGrid
    detections: NDArray[np.void]
    deposits: NDArray[np.void]
    device: str
    zone: int = 0  # the number of a microarray's core, from 1; 0 for any other tissue


@dataclass(frozen=True)
class SlidePoints:
    """In the source's pixels."""

    nuclei: NDArray[np.void]  # with `NUCLEUS`'s fields, in an order that no block size changes
    deposits: NDArray[np.void]
    devices: list[str]

    @classmethod
    def of(cls, parts: list[SlidePoints]) -> SlidePoints:
        return cls(
            np.concatenate([part.nuclei for part in parts]),
            np.concatenate([part.deposits for part in parts]),
            sorted({device for part in parts for device in part.devices}),
        )


def find_in_blocks(section: Section, detector: TileDetector, resource: str = "") -> list[Delayed]:
    """Each block's list of `BlockPoints`. Its task reads its own pixels, so only points travel."""
    pixels, tissue, core_px = section.pixels, section.searched, detector.core_px
    grid = TileGrid.for_scale(
        pixels.bounds, mpp=pixels.mean_mpp, model_mpp=detector.mpp, core_px=core_px
    )
    calls = []
    for box in tissue.blocks(grid.core_px * max(1, section.block_px // core_px)):
        wide = box.grown(grid.halo_px)
        calls.append(
            (pixels, tissue.part(wide), grid, box, detector, zones_near(section.cores, wide))
        )
    return delay(_find_nuclei, calls, resource=resource)


def _find_nuclei(
    pixels: PixelSource,
    tissue: Tissue,
    grid: TileGrid,
    box: Box,
    detector: TileDetector,
    zones: Zones,
) -> list[BlockPoints]:
    """A tile that holds parts of two cores is seen twice, once with the stains of each."""
    found = []
    for zone, own in split_by_zone(tissue, zones, box):
        seeing = with_stains(detector, zones[zone].stains) if zone else detector
        found.append(replace(_find_in_tissue(pixels, own, grid, box, seeing), zone=zone))
    return found


def _find_in_tissue(
    pixels: PixelSource, tissue: Tissue, grid: TileGrid, box: Box, detector: TileDetector
) -> BlockPoints:
    cores = [core for core in box.tiles(grid.core_px) if tissue.touches(core)]
    windows = [grid.window(core) for core in cores]
    rgb = pixels.read(whole := Box.around(windows))
    tiles = [grid.to_tile(rgb[window.within(whole)]) for window in windows]
    results, device = detector(tiles, [grid.squares_with(core, tissue) for core in cores])
    found, deposits = [], [np.zeros(0, DEPOSIT)]
    for core, tile, (nuclei, areas) in zip(cores, tiles, results, strict=True):
        found.append(grid.place(core, nuclei))
        if areas is not None and areas.any():
            own = find_deposits(tile, areas, detector.stains.white, mpp=detector.mpp)
            x, y = core.x0 + own["x"] * grid.core_px, core.y0 + own["y"] * grid.core_px
            own["x"], own["y"] = x * pixels.scale[0], y * pixels.scale[1]
            deposits.append(own[tissue.holds(x, y)])
    detections = np.concatenate(found)
    # A tile whose pixels are nearly the model's is not resized.
    detections["area_um2"] *= (pixels.mean_mpp / grid.zoom / detector.mpp) ** 2
    detections["on_tissue"] = tissue.holds(detections["x"], detections["y"])
    detections["on_tissue"] &= inside_edges(
        detections, pixels.bounds, margin_px=EDGE_PX / grid.zoom
    )
    return BlockPoints(box.y0, grid, detections, np.concatenate(deposits), device)


def join_blocks(blocks: list[BlockPoints], raster: Raster) -> SlidePoints:
    """Each nucleus once, whichever tiles saw it."""
    seams, seam_px, end = [], blocks[0].grid.seam_px, 0
    nuclei = np.empty(sum(len(block.detections) for block in blocks), DETECTION)

    def keep(found: NDArray[np.void]) -> None:
        nonlocal end
        own = found[found["on_tissue"]]
        nuclei[end : end + len(own)] = own
        end += len(own)

    for _, row in groupby(blocks, lambda block: block.top):
        found = np.concatenate([block.detections for block in row])
        found = found[np.argsort(found["tile"], kind="stable")]
        # Whatever pairs with a detection in the halo lies within twice the seam's width.
        near = found["depth"] < 2 * seam_px
        seams.append(found[near])
        keep(found[~near])
    keep(merge_across_seams(np.concatenate(seams), within=seam_px))
    nuclei = nuclei[:end]
    nuclei["x"] *= raster.scale[0]
    nuclei["y"] *= raster.scale[1]
    deposits = np.concatenate([block.deposits for block in blocks])
    return SlidePoints(nuclei, deposits, sorted({block.device for block in blocks}))


def assign_types(
    nuclei: NDArray[np.void], trusted: NDArray[np.bool_], bounds: Box, mpp: tuple[float, float]
) -> None:
    """Fill in each `cell_type`, by comparison with the `trusted` nuclei of the whole slide."""
    parts = [slice(start, start + _AT_ONCE) for start in range(0, len(nuclei), _AT_ONCE)]
    extent = Box.around_points(nuclei["x"], nuclei["y"])
    types = TypeMap.of((nuclei[at][trusted[at]] for at in parts), bounds, mpp, extent)
    for at in parts:
        nuclei["cell_type"][at] = types.types_of(nuclei[at])
