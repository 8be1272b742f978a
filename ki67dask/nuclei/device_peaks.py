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
    total, lead, planes = details.split_squares(squares)
    total, lead = _blurred(total, heat.BLUR), _blurred(lead, heat.HALF_BLUR)
    local = total >= functional.max_pool2d(total, 3, 1, 1).clamp(min=threshold)
    at, padded = local.nonzero(), functional.pad(total, [heat.PEAK_RADIUS_PX] * 4)
    dy, dx = torch.as_tensor(np.argwhere(heat.DISC).T, device=total.device)
    at = at[heat.are_highest(padded[at[:, :1], at[:, 1:2] + dy, at[:, 2:] + dx])]
    table = torch.column_stack([at, total[*at.T]]).cpu().numpy()
    areas, outputs = (planes[:, details.AREAS] > 0).cpu().numpy(), []
    for number, own in enumerate(planes):
        peaks = heat.new_peaks(*table[table[:, 0] == number, 1:].T)
        places = 2 * np.column_stack([peaks["x"], peaks["y"]]) / total.shape[:0:-1] - 1
        peaks["positive"] = _sampled(lead[number, None], places)[:, 0] > 0
        described = (_sampled(own, places), areas[number]) if len(own) else ()
        outputs.append(TileOutput(peaks, *described))
    return outputs


def _blurred(maps: Tensor, blur: tuple[int, float]) -> Tensor:
    """By sums of shifted planes, since cuDNN may round a convolution to half precision."""
    weights, (height, width) = cv2.getGaussianKernel(*blur)[:, 0].tolist(), maps.shape[1:]
    padded = functional.pad(maps, [len(weights) // 2] * 4, mode="reflect")
    for axis, size in ((2, width), (1, height)):
        summed = torch.zeros_like(padded.narrow(axis, 0, size))
        for offset, weight in enumerate(weights):
            summed.add_(padded.narrow(axis, offset, size), alpha=weight)
        padded = summed
    return padded


def _sampled(planes: Tensor, places: np.ndarray) -> np.ndarray:
    """As `details.details_at`, for (x, y) from -1 to 1."""
    grid = torch.as_tensor(places).to(planes)[None, None]
    values = functional.grid_sample(planes[None], grid, padding_mode="border", align_corners=False)
    return values[0, :, 0].T.cpu().numpy()
