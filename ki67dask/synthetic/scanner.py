"""Turn amounts of stain into pixels, as one lab's reagents and scanner would."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.optics import Rgb


@dataclass(frozen=True)
class Scanner:
    haematoxylin: Rgb = (0.76, 0.58, 0.27)  # absorbance of red, green and blue
    dab: Rgb = (0.33, 0.56, 0.76)
    ink: Rgb = (0.75, 0.25, 0.61)  # a green pen
    white: Rgb = (243.0, 242.0, 244.0)
    flare: float = 0.03  # stray light, which keeps the darkest nuclei from black
    saturation: float = 1.0
    blur_px: float = 0.6
    sharpening: float = 0.0
    noise: float = 1.5  # in grey levels


def scan(
    stains: NDArray[np.float32], scanner: Scanner, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Photograph (4, y, x) optical densities as a (y, x, 3) RGB image."""
    vectors = np.array([scanner.haematoxylin, scanner.dab, (0.58,) * 3, scanner.ink], np.float32)
    light = np.exp(np.tensordot(stains, vectors * np.float32(-np.log(10)), (0, 0)))
    light = cv2.GaussianBlur(light, (0, 0), scanner.blur_px)
    if scanner.saturation != 1:
        mix = scanner.saturation * np.eye(3) + (1 - scanner.saturation) / 3
        light = cv2.transform(light, mix)
    if scanner.sharpening:
        light += scanner.sharpening * (light - cv2.GaussianBlur(light, (0, 0), 1.5))
    light = (scanner.flare + (1 - scanner.flare) * light) * np.array(scanner.white, np.float32)
    light += scanner.noise * rng.standard_normal((*light.shape[:2], 1), np.float32)
    return np.asarray(np.clip(light + 0.5, 0, 255), np.uint8)
