"""`read_output` for a batch that is on a GPU, so that points come back and heat maps do not.

On a CPU, OpenCV does the same several times as fast. A test checks that the two agree.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ki67dask.nuclei import details, heat
from ki67dask.nuclei.describe import TileOutput


def read_on_device(squares: Tensor, *, threshold: float) -> list[TileOutput]:
    """For the output of a `CountingModel`."""
    maps, planes = details.split_squares(squares.float())
    maps, reach = _blurred(maps), len(heat.DISC) // 2
    total = maps.sum(dim=1)
    local = total >= functional.max_pool2d(total, 3, 1, 1).clamp(min=heat.least_height(threshold))
    at, padded = local.nonzero(), functional.pad(total, [reach] * 4, value=-torch.inf)

    def heights(steps: np.ndarray) -> Tensor:
        dy, dx = torch.as_tensor(steps.T, device=total.device)
        return padded[at[:, :1], at[:, 1:2] + dy, at[:, 2:] + dx]

    at = at[heat.are_highest(heights(np.argwhere(heat.DISC)))]
    tile, y, x = at.T
    brown = maps[tile, 1, y, x] > maps[tile, 0, y, x]
    table = torch.column_stack([at, brown, heights(heat.AROUND + reach)]).cpu().numpy()
    areas, outputs = (planes[:, details.AREAS] > 0).cpu().numpy(), []
    for number, own in enumerate(planes):
        rows = table[table[:, 0] == number]
        peaks = heat.place_peaks(
            rows[:, 1], rows[:, 2], rows[:, 4:], rows[:, 3] > 0, threshold=threshold
        )
        described = (_sampled(own, peaks), areas[number]) if len(own) else ()
        outputs.append(TileOutput(peaks, *described))
    return outputs


def _blurred(maps: Tensor) -> Tensor:
    """By sums of shifted planes, since cuDNN may round a convolution to half precision."""
    weights, (height, width) = cv2.getGaussianKernel(*heat.BLUR)[:, 0].tolist(), maps.shape[2:]
    padded = functional.pad(maps, [len(weights) // 2] * 4, mode="reflect")
    for axis, size in ((3, width), (2, height)):
        summed = torch.zeros_like(padded.narrow(axis, 0, size))
        for offset, weight in enumerate(weights):
            summed.add_(padded.narrow(axis, offset, size), alpha=weight)
        padded = summed
    return padded


def _sampled(planes: Tensor, peaks: np.ndarray) -> np.ndarray:
    """As `details.details_at`."""
    size = details.STEP_PX * np.array(planes.shape[:0:-1])
    places = 2 * np.column_stack([peaks["x"], peaks["y"]]) / size - 1
    grid = torch.as_tensor(places).to(planes)[None, None]
    values = functional.grid_sample(planes[None], grid, padding_mode="border", align_corners=False)
    return values[0, :, 0].T.cpu().numpy()
