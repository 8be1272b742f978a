"""Find a whole slide's nuclei, block by block, on Dask workers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.inference.routing import DeviceChoice, goes_to_gpus, map_through_network
from ki67dask.nuclei.heat import EDGE_PX, clear_of_edges, find_peaks
from ki67dask.nuclei.levels import Levels
from ki67dask.nuclei.model_file import Model
from ki67dask.nuclei.tiles import CORE_PX, SIGHTING, TileGrid, dab_density, settle_seams
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.tissue import Tissue

if TYPE_CHECKING:
    from ki67dask.inference.device import Precision

# Beyond this, a small nucleus is under 5 px across, and crowded ones merge.
COARSEST_MPP = 1.1
_CPU_BLOCK_PX = 2048  # A second of work. A larger block is no faster, and its maps fill memory.

# Each half-precision number as a single. NumPy's own conversion takes three times as long.
_SINGLE = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)

Prediction = tuple[NDArray[np.float16], str]  # (n, 2, y, x) heat maps, and the device's name


@dataclass(frozen=True)
class _Block:
    pyramid: Pyramid
    tissue: Tissue
    grid: TileGrid
    box: Box
    model: Model
    levels: Levels
    precision: Precision

    @property
    def cores(self) -> list[Box]:
        return [core for core in self.box.tiles(self.grid.core_px) if self.tissue.touches(core)]


@dataclass(frozen=True)
class Detector:
    model: Model
    device: DeviceChoice = "auto"
    precision: Precision = "auto"
    devices_used: set[str] = field(default_factory=set)

    def detect(
        self, pyramid: Pyramid, tissue: Tissue, levels: Levels, pool: Pool, *, block_px: int
    ) -> Iterator[NDArray[np.void]]:
        """The nuclei on the tissue, in the source's pixels, as arrays with `NUCLEUS`'s fields.

        They come a row of blocks at a time, in an order that no block size changes.
        """
        grid = TileGrid.for_scale(pyramid.bounds, mpp=pyramid.mean_mpp, model_mpp=self.model.mpp)
        if not goes_to_gpus(pool, self.device):
            block_px = min(block_px, _CPU_BLOCK_PX)
        boxes = tissue.blocks(grid.core_px * max(1, block_px // CORE_PX))
        blocks = [
            _Block(pyramid, tissue.part(box), grid, box, self.model, levels, self.precision)
            for box in boxes
        ]
        results = map_through_network(
            pool,
            "Finding nuclei",
            blocks,
            prepare=read_tiles,
            predict=predict_heat,
            finish=find_nuclei,
            choice=self.device,
        )

        def on_slide(found: NDArray[np.void]) -> NDArray[np.void]:
            found = found[tissue.holds(found["x"], found["y"])]
            found = clear_of_edges(found, pyramid.bounds, margin_px=EDGE_PX / grid.zoom)
            found["x"] *= pyramid.scale[0]
            found["y"] *= pyramid.scale[1]
            return found

        seams = [np.zeros(0, SIGHTING)]
        for _, row in groupby(zip(boxes, results, strict=True), lambda pair: pair[0].y0):
            parts, devices = zip(*(result for _, result in row), strict=True)
            self.devices_used.update(devices)
            found = np.concatenate(parts)
            found = found[np.argsort(found["tile"], kind="stable")]
            # Whatever pairs with a sighting in the halo lies within twice the seam's width.
            near = found["depth"] < 2 * grid.seam_px
            seams.append(found[near])
            yield on_slide(found[~near])
        yield on_slide(settle_seams(np.concatenate(seams), within=grid.seam_px))


def read_tiles(block: _Block) -> NDArray[np.uint8]:
    windows = [block.grid.window(core) for core in block.cores]
    x0, x1 = min(w.x0 for w in windows), max(w.x1 for w in windows)
    whole = Box(x0, windows[0].y0, x1, windows[-1].y1)
    pixels = block.pyramid.read(whole)
    return np.stack([block.grid.to_tile(pixels[window.within(whole)]) for window in windows])


def predict_heat(block: _Block, tiles: NDArray[np.uint8], *, gpu: bool) -> Prediction:
    from ki67dask.inference.device import local_device
    from ki67dask.inference.predictor import cached_predictor

    predictor = cached_predictor(block.model, local_device(gpu=gpu, precision=block.precision))
    return predictor(tiles, block.levels.table()), str(predictor.device)


def find_nuclei(
    block: _Block, tiles: NDArray[np.uint8], prediction: Prediction
) -> tuple[NDArray[np.void], str]:
    heats, device = prediction
    found = []
    for core, tile, heat in zip(block.cores, tiles, heats, strict=True):
        peaks = find_peaks(_SINGLE.take(heat.view(np.uint16)), threshold=block.model.threshold)
        dab_od = dab_density(tile, peaks, block.tissue.white, mpp=block.model.mpp)
        found.append(block.grid.place(core, peaks, dab_od))
    return np.concatenate(found), device
