"""Fields whose nuclei someone has marked, and training batches cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.nuclei.heat import target_heat
from ki67dask.nuclei.levels import Levels
from ki67dask.optics import DAB, HAEMATOXYLIN, Rgb

SIGMA_PX = 3.2  # wide enough to forgive a mark that is a little off centre


@dataclass(frozen=True)
class Field:
    """Part of a slide, at the model's pixel size."""

    slide: str
    patient: str
    rgb: NDArray[np.uint8]
    levels: Levels
    marked: NDArray[np.bool_]  # the pixels where every tumour nucleus has a mark
    centres: NDArray[np.float64]  # (n, 2): x, y
    positive: NDArray[np.bool_]


def marked_batch(
    fields: Sequence[Field], rng: np.random.Generator, *, size: int, crop_px: int, vary_stain: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Inputs and heat maps of crops that are flipped, turned and scaled at random."""
    # The root keeps one large or crowded field from drowning out the others.
    weights = np.sqrt([len(field.centres) + 10 for field in fields])
    chosen = rng.choice(len(fields), size, p=weights / weights.sum())
    inputs, heat = zip(*(_crop(fields[i], rng, crop_px, vary_stain) for i in chosen), strict=True)
    return np.stack(inputs), np.stack(heat)


def _crop(
    field: Field, rng: np.random.Generator, side: int, vary_stain: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    places = rng.integers(field.marked.shape, size=(200, 2))
    middle = places[field.marked[tuple(places.T)].argmax(), ::-1]
    angle, zoom = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.2, 0.2))
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    turn[0] *= rng.choice([-1, 1])
    shift = side / 2 - turn @ middle
    # OpenCV puts a pixel's centre at whole coordinates, and we at halves.
    warp = np.column_stack([turn, shift + turn.sum(axis=1) / 2 - 0.5])
    size = (side, side)
    rgb = cv2.warpAffine(field.rgb, warp, size, flags=cv2.INTER_CUBIC, borderValue=(255,) * 3)
    marked = cv2.warpAffine(field.marked.view(np.uint8), warp, size, flags=cv2.INTER_NEAREST)
    centres = field.centres @ turn.T + shift
    near = (np.abs(centres - side / 2) < side / 2 + 2 * SIGMA_PX).all(axis=1)
    heat = target_heat(size, centres[near], field.positive[near], np.full(near.sum(), SIGMA_PX))
    heat[:, marked == 0] = np.nan
    pixels = np.asarray(rgb, np.uint8)
    if vary_stain:
        pixels = _restained(pixels, field.levels.ground, rng)
    return field.levels.apply(pixels), heat


def _restained(rgb: NDArray[np.uint8], white: Rgb, rng: np.random.Generator) -> NDArray[np.uint8]:
    """With more or less of each stain, in a slightly different hue and focus."""
    stains = np.array([HAEMATOXYLIN, DAB, np.cross(HAEMATOXYLIN, DAB)])
    strengths = np.exp(rng.normal(0, [[0.15], [0.08], [0.15]]))
    change = np.linalg.inv(stains) @ (strengths * stains + rng.normal(0, 0.015, (3, 3)))
    glass = np.array(white, np.float32)
    density = np.log(glass / (rgb + np.float32(1)))
    light = glass * np.exp(-density @ change.astype(np.float32)) - 1
    if rng.random() < 0.3:
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.4, 1.0))
    return np.asarray(np.clip(light + 0.5, 0, 255), np.uint8)
