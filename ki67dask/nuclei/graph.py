"""Find a whole slide's nuclei, block by block, on Dask workers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.inference.routing import DeviceChoice, goes_to_gpus, map_through_network
from ki67dask.nuclei import details
from ki67dask.nuclei.describe import describe_nuclei
from ki67dask.nuclei.heat import EDGE_PX, clear_of_edges
from ki67dask.nuclei.levels import Input
from ki67dask.nuclei.model_file import Model
from ki67dask.nuclei.tiles import CORE_PX, HALO_PX, SIGHTING, TileGrid, settle_seams
from ki67dask.optics import Stains
from ki67dask.slides.pyramid import Pyramid
from ki67dask.slides.tissue import Tissue

if TYPE_CHECKING:
    from ki67dask.inference.device import Precision

# Beyond this, a small nucleus is under 5 px across, and crowded ones merge.
COARSEST_MPP = 1.1
_CPU_BLOCK_PX = 2048  # A second of work. A larger block is no faster, and its maps fill memory.

# Each half-precision number as a single. NumPy's own conversion takes three times as long.
_SINGLE = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)

Prediction = tuple[NDArray[np.float16], str]  # (n, planes, y, x) outputs, and the device's name
# A small square with DAB that marks something other than nuclei, or with pigment: their areas.
DEPOSIT = np.dtype([(name, np.float32) for name in ("x", "y", "stray_um2", "pigment_um2")])
_DEPOSIT_STEPS = 2  # of the details' squares, to its side


@dataclass(frozen=True)
class _Block:
    pyramid: Pyramid
    tissue: Tissue
    grid: TileGrid
    box: Box
    model: Model
    stains: Stains
    how: Input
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
        self,
        pyramid: Pyramid,
        tissue: Tissue,
        stains: Stains,
        how: Input,
        pool: Pool,
        *,
        block_px: int,
    ) -> Iterator[tuple[NDArray[np.void], NDArray[np.void]]]:
        """The nuclei on the tissue, with `NUCLEUS`'s fields, and its `DEPOSIT`s.

        They come a row of blocks at a time, in the source's pixels. The nuclei are in an order
        that no block size changes.
        """
        grid = TileGrid.for_scale(pyramid.bounds, mpp=pyramid.mean_mpp, model_mpp=self.model.mpp)
        if not goes_to_gpus(pool, self.device):
            block_px = min(block_px, _CPU_BLOCK_PX)
        boxes = tissue.blocks(grid.core_px * max(1, block_px // CORE_PX))
        blocks = [
            _Block(pyramid, tissue.part(box), grid, box, self.model, stains, how, self.precision)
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
            parts, deposits, devices = zip(*(result for _, result in row), strict=True)
            self.devices_used.update(devices)
            found = np.concatenate(parts)
            found = found[np.argsort(found["tile"], kind="stable")]
            # Whatever pairs with a sighting in the halo lies within twice the seam's width.
            near = found["depth"] < 2 * grid.seam_px
            seams.append(found[near])
            yield on_slide(found[~near]), np.concatenate(deposits)
        yield (
            on_slide(settle_seams(np.concatenate(seams), within=grid.seam_px)),
            np.zeros(0, DEPOSIT),
        )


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
    inputs = np.stack([block.how.encode(tile) for tile in tiles])
    return predictor(inputs, block.how.table()), str(predictor.device)


def find_nuclei(
    block: _Block, tiles: NDArray[np.uint8], prediction: Prediction
) -> tuple[NDArray[np.void], NDArray[np.void], str]:
    (outputs, device), model = prediction, block.model
    found, deposits = [], [np.zeros(0, DEPOSIT)]
    for core, tile, packed in zip(block.cores, tiles, outputs, strict=True):
        output = _SINGLE.take(packed.view(np.uint16))
        nuclei = describe_nuclei(
            tile, output, block.stains, threshold=model.threshold, mpp=model.mpp
        )
        found.append(block.grid.place(core, nuclei))
        if model.typed:
            deposits.append(_find_deposits(block, core, tile, output[2]))
    return np.concatenate(found), np.concatenate(deposits), device


def _find_deposits(
    block: _Block, core: Box, tile: NDArray[np.uint8], plane: NDArray[np.float32]
) -> NDArray[np.void]:
    inner = (slice(HALO_PX, -HALO_PX),) * 2
    there = details.unpack(plane[inner])[details.AREAS] > 0
    if not there.any():
        return np.zeros(0, DEPOSIT)
    # Pigment is dark, and the rims of red cells and bubbles are not.
    darkest = cv2.erode(tile[*inner, 2], np.ones((2 * details.STEP_PX,) * 2, np.uint8))
    middles = slice(details.STEP_PX // 2, None, details.STEP_PX)
    there[1] &= darkest[middles, middles] < 0.45 * block.stains.white[2]
    side = there.shape[1] // _DEPOSIT_STEPS
    squares = there.reshape(2, side, _DEPOSIT_STEPS, side, _DEPOSIT_STEPS).sum(axis=(2, 4))
    rows, columns = np.nonzero(squares.any(axis=0))
    step_px, deposits = block.grid.core_px / side, np.zeros(len(rows), DEPOSIT)
    x, y = core.x0 + (columns + 0.5) * step_px, core.y0 + (rows + 0.5) * step_px
    deposits["x"], deposits["y"] = x * block.pyramid.scale[0], y * block.pyramid.scale[1]
    areas_um2 = squares[:, rows, columns] * (details.STEP_PX * block.model.mpp) ** 2
    deposits["stray_um2"], deposits["pigment_um2"] = areas_um2
    return deposits.compress(block.tissue.holds(x, y))
