"""Spoil an RGB image, rendered or real, in a known place. Each function gives the place too."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.optics import DAB, HAEMATOXYLIN, Rgb, optical_density, unmix

Spoiled = tuple[NDArray[np.uint8], NDArray[np.bool_]]

_GRAIN_UM = 0.9
# The colour of each ink on white, at full strength.
INKS: dict[str, Rgb] = {
    "black": (28, 28, 32),
    "blue": (30, 60, 175),
    "green": (25, 135, 75),
    "red": (205, 35, 45),
    "purple": (115, 40, 150),
    "brown": (140, 85, 40),
    "teal": (20, 140, 160),
}


def with_pen(rgb: NDArray[np.uint8], ink: Rgb, *, width_px: int, strength: float = 1.0) -> Spoiled:
    """A wavy stroke from left to right. Tissue shows through it, the more at a low `strength`."""
    rng, (height, width) = np.random.default_rng(0), rgb.shape[:2]
    x = np.linspace(0.08, 0.92, 40)
    y = 0.3 + 0.35 * x + 0.08 * np.sin(7 * x + rng.uniform(0, 7))
    stroke = np.zeros((height, width), np.uint8)
    path = np.column_stack([x * width, y * height]).astype(np.int32)
    cv2.polylines(stroke, [path], False, 1, width_px)
    streaks = cv2.resize(rng.normal(1, 0.1, (40, 8)), (width, height), None, 0, 0, cv2.INTER_CUBIC)
    amount = strength * streaks * cv2.GaussianBlur(stroke.astype(np.float32), (0, 0), width_px / 25)
    inked = rgb * (np.maximum(ink, 1) / 255) ** amount[..., None]
    return inked.round().astype(np.uint8), stroke > 0


def restained(
    rgb: NDArray[np.uint8],
    *,
    counterstain: float = 1,
    hue: Rgb = HAEMATOXYLIN,
    light: Rgb = (1, 1, 1),
) -> NDArray[np.uint8]:
    """With its haematoxylin at another strength or hue, and in light of another colour."""
    white = np.quantile(rgb, 0.95, axis=(0, 1))
    density = optical_density(rgb, white)
    blue = unmix(density)[0].clip(0)[..., None]
    density += blue * (counterstain * np.array(hue) - HAEMATOXYLIN)
    return (white * light * 10**-density).clip(0, 255).round().astype(np.uint8)


def with_glass(rgb: NDArray[np.uint8], grey: int) -> NDArray[np.uint8]:
    """With a margin of glass that is brighter or darker than its own."""
    return np.pad(rgb, ((300, 300), (300, 300), (0, 0)), constant_values=grey)


def with_melanin(rgb: NDArray[np.uint8], *, heaps: int) -> Spoiled:
    """Heaps of brown granules, each about as large as a nucleus at 0.5 µm/px."""
    rng, grains = np.random.default_rng(0), np.zeros(rgb.shape[:2], np.uint8)
    for centre in rng.uniform(0.05, 0.95, (heaps, 2)) * rgb.shape[1::-1]:
        for x, y in (16 * (centre + rng.normal(0, 5, (30, 2)))).astype(int).tolist():
            cv2.circle(grains, (x, y), 20, 255, -1, cv2.LINE_AA, 4)
    cover = cv2.GaussianBlur(grains / 255, (0, 0), 0.6)[..., None]
    return (rgb * 10 ** (-1.3 * cover * DAB)).round().astype(np.uint8), grains > 127


def with_carbon(rgb: NDArray[np.uint8], *, mpp: float, deposits: int = 12) -> Spoiled:
    """Heaps of black grains, each about as large as a macrophage."""
    rng, (height, width) = np.random.default_rng(0), rgb.shape[:2]
    grains = np.zeros((height, width), np.uint8)
    for centre in rng.uniform(0.1, 0.9, (deposits, 2)) * (width, height):
        for x, y in (centre + rng.normal(0, 7 / mpp, (round(50 / _GRAIN_UM**2), 2))).tolist():
            radius = _GRAIN_UM / mpp * rng.uniform(0.6, 1.5)
            cv2.circle(
                grains, (int(16 * x), int(16 * y)), int(16 * radius), 255, -1, cv2.LINE_AA, 4
            )
    cover = cv2.GaussianBlur(grains.astype(np.float32) / 255, (0, 0), 0.3 / mpp)[..., None]
    return (rgb * (1 - 0.93 * cover)).round().astype(np.uint8), grains > 127


def out_of_focus(rgb: NDArray[np.uint8], box: Box, *, sigma_px: float) -> Spoiled:
    """A box that the scanner did not focus on."""
    place = np.zeros(rgb.shape[:2], bool)
    place[box.slices] = True
    return np.where(place[..., None], cv2.GaussianBlur(rgb, (0, 0), sigma_px), rgb), place
