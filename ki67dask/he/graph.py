"""Class a whole slide's patches, block by block, on the workers that run networks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.geometry import Box
from ki67dask.he.imagenet import input_table
from ki67dask.he.model_file import Classifier
from ki67dask.inference.routing import DeviceChoice, map_through_network
from ki67dask.slides.pyramid import Pyramid

if TYPE_CHECKING:
    from ki67dask.inference.device import Precision

Prediction = tuple[NDArray[np.float16], str]  # (n, 1) logits, and the device's name


@dataclass(frozen=True)
class _Block:
    pyramid: Pyramid
    cells: Box  # columns and rows of the slide's grid of patches
    chosen: NDArray[np.bool_]
    model: Classifier
    precision: Precision


def patch_logits(
    pyramid: Pyramid,
    chosen: NDArray[np.bool_],
    model: Classifier,
    pool: Pool,
    *,
    block_px: int,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
) -> tuple[NDArray[np.float64], list[str]]:
    """The log odds that each patch is high, and the devices that gave them.

    `chosen` is (rows, columns), on a grid of the model's patches from the pyramid's origin. The
    result is NaN for the others, which go through no network.
    """
    blocks = [
        _Block(pyramid, cells, chosen[cells.slices], model, precision)
        for cells in Box.of_shape(chosen.shape).tiles(max(1, block_px // model.card.patch_px))
        if chosen[cells.slices].any()
    ]
    results = map_through_network(
        pool,
        "Classing patches",
        blocks,
        prepare=cut_patches,
        predict=class_patches,
        finish=keep_logits,
        choice=device,
    )
    logits, devices = np.full(chosen.shape, np.nan), set()
    for block, (found, name) in zip(blocks, results, strict=True):
        logits[block.cells.slices][block.chosen] = found[:, 0]
        devices.add(name)
    return logits, sorted(devices)


def cut_patches(block: _Block) -> NDArray[np.uint8]:
    side, (rows, columns) = block.model.card.patch_px, block.chosen.shape
    pixels = block.pyramid.read(block.cells.finer(side))
    return np.asarray(pixels.reshape(rows, side, columns, side, 3).swapaxes(1, 2)[block.chosen])


def class_patches(block: _Block, patches: NDArray[np.uint8], *, gpu: bool) -> Prediction:
    from ki67dask.inference.device import local_device
    from ki67dask.inference.predictor import cached_predictor

    predictor = cached_predictor(block.model, local_device(gpu=gpu, precision=block.precision))
    return predictor(patches, input_table()), str(predictor.device)


def keep_logits(block: _Block, patches: NDArray[np.uint8], prediction: Prediction) -> Prediction:
    return prediction
