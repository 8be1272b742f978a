"""`read_output` for a batch that is on a GPU, so that points come back and heat maps do not.

On a CPU, OpenCV does the same several times as fast. A test checks that the two agree.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ki67dask.nuclei import details
from ki67dask.nuclei.describe import TileOutput
from ki67dask.nuclei.heat import BLUR, DISC, PEAK, PEAK_RADIUS_PX


def read_on_device(batch: Tensor, *, threshold: float) -> list[TileOutput]:
    """For the network's (n, planes, y, x) output."""
    heat = _blurred(batch[:, :2].float())
    total = heat.sum(dim=1)
    tile, y, x = _local_maxima(total, threshold)
    columns = [tile, x + 0.5, y + 0.5, heat[tile, 1, y, x] > heat[tile, 0, y, x], total[tile, y, x]]
    areas = [None] * len(batch)
    if typed := batch.shape[1] > 2:
        planes = details.unpack(batch[:, 2])
        columns += list(_sampled(planes, tile, y, x).T)
        areas = list((planes[:, details.AREAS] > 0).cpu().numpy())
    table = torch.stack([column.float() for column in columns], dim=1).cpu().numpy()
    outputs = []
    for number in range(len(batch)):
        rows = table[table[:, 0] == number]
        peaks = np.zeros(len(rows), PEAK)
        peaks["x"], peaks["y"], peaks["positive"] = rows[:, 1:4].T
        peaks["confidence"] = np.minimum(rows[:, 4], 1)
        outputs.append(TileOutput(peaks, rows[:, 5:] if typed else None, areas[number]))
    return outputs


def _blurred(heat: Tensor) -> Tensor:
    """By sums of shifted planes, since cuDNN may round a convolution to half precision."""
    weights, (height, width) = cv2.getGaussianKernel(*BLUR)[:, 0].tolist(), heat.shape[2:]
    padded = functional.pad(heat, [len(weights) // 2] * 4, mode="reflect")
    for axis, size in ((3, width), (2, height)):
        summed = torch.zeros_like(padded.narrow(axis, 0, size))
        for offset, weight in enumerate(weights):
            summed.add_(padded.narrow(axis, offset, size), alpha=weight)
        padded = summed
    return padded


def _local_maxima(total: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    """The tile, row and column of each point that is the highest in its disc."""
    local = (total >= threshold) & (total >= functional.max_pool2d(total, 3, 1, 1))
    tile, y, x = local.nonzero(as_tuple=True)
    dy, dx = torch.as_tensor(np.argwhere(DISC).T, device=total.device)
    padded = functional.pad(total, [PEAK_RADIUS_PX] * 4, value=-torch.inf)
    around, own = padded[tile[:, None], y[:, None] + dy, x[:, None] + dx], total[tile, y, x, None]
    # Of points that tie, the first in reading order is the peak.
    middle = len(dy) // 2
    highest = (around[:, :middle] < own).all(dim=1) & (around[:, middle:] <= own).all(dim=1)
    return tile[highest], y[highest], x[highest]


def _sampled(planes: Tensor, tile: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """As `details.details_at`."""
    sides = []
    for place, size in ((y, planes.shape[2]), (x, planes.shape[3])):
        at = ((place + 0.5) / details.STEP_PX - 0.5).clamp(0, size - 1)
        low, share = at.long(), at.frac()[:, None]
        sides.append([(low, 1 - share), ((low + 1).clamp(max=size - 1), share)])
    corners = [
        planes[tile, :, row, column].float() * down * across
        for row, down in sides[0]
        for column, across in sides[1]
    ]
    return torch.stack(corners).sum(dim=0)
