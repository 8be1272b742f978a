"""Liver-like tissue with a known tumour and a cytoplasmic marker, at 0.5 µm/px or coarser."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from ki67dask.geometry import Box
from ki67dask.synthetic.scanner import Scanner, scan
from ki67dask.synthetic.texture import noise, ramp


@dataclass(frozen=True)
class Liver:
    """Pairs are of normal tissue and of tumour. Stains are optical densities."""

    tumour_share: float = 0.4
    dab: tuple[float, float] = (0.2, 0.5)  # the cytoplasm's mean
    haematoxylin: float = 0.6  # of a nucleus
    haze: tuple[float, float] = (0.1, 0.15)  # of the cytoplasm, as a share of that
    spacing_um: tuple[float, float] = (21, 13.5)  # between nuclei
    radius_um: tuple[float, float] = (3.6, 4.2)
    sinusoids: tuple[float, float] = (0.15, 0.04)  # their share of the area
    dab_over_nuclei: float = 0.2  # as a share of the cytoplasm's
    dab_gradient: float = 0  # DAB that is added from none at the left to this at the right
    shading: float = 0  # the share of the light that the darkest corner lacks
    mpp: float = 0.5


def render_liver(
    shape: tuple[int, int], liver: Liver, scanner: Scanner | None = None, *, seed: int = 0
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """A (y, x, 3) image, and the mask of its tumour: a ragged nodule, which the edge may cut."""
    rng, box = np.random.default_rng(seed), Box.of_shape(shape)
    y, x = (np.mgrid[box.slices] / np.reshape(shape, (2, 1, 1))).astype(np.float32)
    ragged = cv2.resize(rng.normal(0, 0.04, (5, 5)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    reach = np.hypot(x - rng.uniform(0.1, 0.9), y - rng.uniform(0.1, 0.9)) + ragged
    tumour = reach < np.quantile(reach, liver.tumour_share)

    def of_region(pair: tuple[float, float]) -> NDArray[np.float32]:
        return np.where(tumour, np.float32(pair[1]), np.float32(pair[0]))

    nucleus, darkness, expression = _cells(tumour, liver, rng)
    # Sinusoids wind along the zero lines of a smooth noise, and go round the nuclei.
    winding = noise(box, seed, round(5 / liver.mpp))
    slope = np.hypot(*np.gradient(winding)).mean()
    gaps = ramp((1.25 * of_region(liver.sinusoids) - abs(winding)) / slope, 1)
    cell = 1 - gaps * (of_region(liver.sinusoids) > 0) * (1 - nucleus)
    chromatin = darkness * (1 + 0.18 * noise(box, seed + 1, 1))
    blue = liver.haematoxylin * (nucleus * chromatin + (1 - nucleus) * of_region(liver.haze))
    brown = (of_region(liver.dab) + liver.dab_gradient * x) * expression
    brown *= (1 + 0.1 * noise(box, seed + 2, 1)) * (1 - nucleus * (1 - liver.dab_over_nuclei))
    corner = (x - rng.random()) ** 2 + (y - rng.random()) ** 2
    dimming = -np.log10(1 - liver.shading * corner / corner.max()) / 0.58
    stains = np.stack([blue * cell, brown * cell, dimming, 0 * x]).clip(0).astype(np.float32)
    return scan(stains, scanner or Scanner(), rng), tumour


def random_liver(rng: np.random.Generator, verdict: str, share: float, mpp: float = 0.5) -> Liver:
    """With a marker that is "over" or "under" in the tumour, or has "no_difference"."""
    low = rng.uniform(0, 0.5)
    high, same = low + rng.uniform(0.15, 0.5), rng.uniform(0.05, 0.8)
    haze = rng.uniform(0.03, 0.2)
    return Liver(
        tumour_share=share,
        dab={"over": (low, high), "under": (high, low), "no_difference": (same, same)}[verdict],
        haematoxylin=rng.uniform(0.3, 0.9),
        haze=(haze, haze + rng.uniform(0, 0.08)),
        spacing_um=(rng.uniform(19, 24), rng.uniform(12, 15)),
        sinusoids=(rng.uniform(0.08, 0.25), rng.uniform(0, 0.08)) if rng.random() < 0.8 else (0, 0),
        dab_over_nuclei=rng.uniform(0, 0.5),
        shading=rng.uniform(0, 0.15),
        mpp=mpp,
    )


def _cells(
    tumour: NDArray[np.bool_], liver: Liver, rng: np.random.Generator
) -> tuple[NDArray[np.float32], ...]:
    """For each pixel: how much of it is nucleus, and its cell's darkness and expression."""
    radii = np.zeros(tumour.shape, np.float32)
    for region, (spacing, radius) in enumerate(zip(liver.spacing_um, liver.radius_um, strict=True)):
        step = spacing / liver.mpp
        places = np.mgrid[0 : tumour.shape[0] + step : step, 0 : tumour.shape[1] + step : step]
        y, x = (places + rng.uniform(-0.4, 0.4, places.shape) * step).reshape(2, -1).astype(int)
        seen = (y >= 0) & (x >= 0) & (y < tumour.shape[0]) & (x < tumour.shape[1])
        seen[seen] = tumour[y[seen], x[seen]] == region
        radii[y[seen], x[seen]] = radius / liver.mpp * rng.lognormal(0, 0.12, seen.sum())
    distance, nearest = distance_transform_edt(radii == 0, return_indices=True)
    darkness, expression = rng.normal(1, 0.12, (2, *tumour.shape)).astype(np.float32)[:, *nearest]
    return ramp(radii[*nearest] - distance, 1), darkness, expression
