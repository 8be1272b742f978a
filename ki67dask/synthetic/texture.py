"""Noise that is a function of position, so that windows of one section join without seams."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box

PERIOD_PX = 1024


@cache
def _sheet(sigma_y: float, sigma_x: float) -> NDArray[np.float32]:
    white = np.random.default_rng(round(1000 * sigma_y + sigma_x)).normal(size=(PERIOD_PX,) * 2)
    fy, fx = np.fft.fftfreq(PERIOD_PX)[:, None], np.fft.rfftfreq(PERIOD_PX)
    gain = np.exp(-2 * np.pi**2 * ((sigma_y * fy) ** 2 + (sigma_x * fx) ** 2))
    sheet = np.fft.irfft2(np.fft.rfft2(white) * gain)
    return np.asarray((sheet - sheet.mean()) / sheet.std(), np.float32)


def noise(box: Box, seed: int, sigma_px: float) -> NDArray[np.float32]:
    """Gaussian noise of unit variance over `box`, with grains about 4 `sigma_px` across."""
    sheet = _sheet(sigma_px, sigma_px)
    y, x = (box.y0 + seed * 7919 // PERIOD_PX) % PERIOD_PX, (box.x0 + seed * 613) % PERIOD_PX
    if y + box.height <= PERIOD_PX and x + box.width <= PERIOD_PX:
        return sheet[y : y + box.height, x : x + box.width]
    rows, columns = np.arange(y, y + box.height), np.arange(x, x + box.width)
    return sheet[np.ix_(rows % PERIOD_PX, columns % PERIOD_PX)]


def fibres(
    across: NDArray[np.float32], along: NDArray[np.float32], *, width_px: float
) -> NDArray[np.float32]:
    """Streaks of unit variance that follow the lines on which `across` is constant."""
    return _sheet(width_px, 9.0)[
        across.astype(np.int32) % PERIOD_PX, along.astype(np.int32) % PERIOD_PX
    ]


def ramp(values: NDArray[np.floating], width: float) -> NDArray[np.float32]:
    """0 well below zero and 1 well above it, with a soft edge `width` across."""
    return np.clip(np.asarray(values / width + 0.5, np.float32), 0, 1)
