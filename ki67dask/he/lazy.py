"""Classify a whole slide's patches, block by block, on the workers that run networks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ki67dask.cluster.graphs import delay
from ki67dask.cluster.tasks import compute
from ki67dask.geometry import Box
from ki67dask.he.imagenet import input_table
from ki67dask.he.model_file import Classifier
from ki67dask.inference.routing import DeviceChoice, choose_route
from ki67dask.slides.section import Section
from ki67dask.slides.working import PixelSource

if TYPE_CHECKING:
    from ki67dask.inference.device import Precision

_PIXELS_A_BATCH = 2**19  # in 8 bits. The last layers' weights take as long to fetch as to use.


def patch_logits(
    section: Section,
    chosen: NDArray[np.bool_],
    model: Classifier,
    *,
    device: DeviceChoice = "auto",
    precision: Precision = "auto",
) -> tuple[NDArray[np.float64], list[str]]:
    """The log odds that each patch is high, and the devices that gave them.

    `chosen` is (rows, columns), on a grid of the model's patches from the section's origin. The
    result is NaN for the others, which go through no network.
    """
    route, side = choose_route(device), max(1, section.block_px // model.card.patch_px)
    boxes = [box for box in Box.of_shape(chosen.shape).tiles(side) if chosen[box.slices].any()]
    calls = [
        (section.pixels, box, chosen[box.slices], model, precision, route.gpu) for box in boxes
    ]
    tasks = delay(_classify, calls, resource=route.resource)
    results = compute("Classifying patches", tasks, resource=route.resource)
    logits = np.full(chosen.shape, np.nan)
    for box, (found, _) in zip(boxes, results, strict=True):
        logits[box.slices][chosen[box.slices]] = found[:, 0]
    return logits, sorted({name for _, name in results})


def _classify(
    pixels: PixelSource,
    cells: Box,
    chosen: NDArray[np.bool_],
    model: Classifier,
    precision: Precision,
    gpu: bool,
) -> tuple[NDArray[np.float16], str]:
    from ki67dask.he.calling_network import CallingModel
    from ki67dask.inference.device import local_device
    from ki67dask.inference.predictor import cached_predictor

    side, (rows, columns) = model.card.patch_px, chosen.shape
    patches = pixels.read(cells.finer(side)).reshape(rows, side, columns, side, 3).swapaxes(1, 2)
    device = local_device(gpu=gpu, precision=precision, eight_bit=True)
    if device.eight_bit:
        device = replace(device, batch_size=max(1, _PIXELS_A_BATCH // side**2))
    predictor = cached_predictor(CallingModel(model, device.eight_bit), device)
    return predictor(patches[chosen], input_table()), str(predictor.device)
