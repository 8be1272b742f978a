"""Fields whose nuclei someone has marked, and training batches cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.cell_types import ANY_TYPE, NOT_TUMOUR, TUMOUR
from ki67dask.nuclei.levels import Input, network_input
from ki67dask.nuclei.targets import SIGMA_PX, Batch, Example, make_batch, new_labels
from ki67dask.optics import DAB, HAEMATOXYLIN, Rgb, Stains

_SAME_PX = 10  # A detection so near a mark is of the same nucleus.
_SURE = 0.4  # of a detection's confidence


@dataclass(frozen=True)
class MarkedField:
    """Part of a slide, at the model's pixel size."""

    slide: str
    patient: str
    rgb: NDArray[np.uint8]
    stains: Stains
    how: Input
    marked: NDArray[np.bool_]  # the pixels where every tumour nucleus has a mark
    marks: NDArray[np.void]  # `LABEL` records


@dataclass(frozen=True)
class Lesson:
    """A field, with the labels that a network is trained on."""

    field: MarkedField
    labels: NDArray[np.void]


def plain_lesson(field: MarkedField) -> Lesson:
    """A plain network finds only what may be tumour."""
    return Lesson(field, field.marks[field.marks["types"] & TUMOUR > 0])


def typed_lesson(field: MarkedField, found: NDArray[np.void]) -> Lesson:
    """The marks, filled in from the `NUCLEUS` records that the starting network `found`.

    It gives the stain where a mark has none. Where people marked tumour alone, the other nuclei
    that it is sure of are still nuclei, and are not tumour.
    """
    labels = field.marks.copy()
    detected_xy, marked_xy = (np.column_stack([one["x"], one["y"]]) for one in (found, labels))
    distance, nearest = cKDTree(detected_xy).query(marked_xy)
    unstained = np.isnan(labels["positive"]) & (distance < _SAME_PX)
    labels["positive"][unstained] = found["positive"][nearest[unstained]]
    if np.count_nonzero(labels["types"] != TUMOUR) > 0.2 * len(labels) > 1:
        return Lesson(field, labels)
    unmarked = found[
        (cKDTree(marked_xy).query(detected_xy)[0] > _SAME_PX) & (found["confidence"] > _SURE)
    ]
    others = new_labels(len(unmarked))
    for name in ("x", "y", "positive"):
        others[name] = unmarked[name]
    inside = field.marked[unmarked["y"].astype(int), unmarked["x"].astype(int)]
    others["types"] = np.where(inside, NOT_TUMOUR, ANY_TYPE)
    return Lesson(field, np.concatenate([labels, others]))


def marked_batch(
    lessons: Sequence[Lesson],
    rng: np.random.Generator,
    *,
    size: int,
    crop_px: int,
    vary_stain: bool,
) -> Batch:
    """Crops that are flipped, turned and scaled at random."""
    # The square root keeps one large or crowded field from dominating the batches.
    weights = np.sqrt([len(lesson.field.marks) + 10 for lesson in lessons])
    chosen = rng.choice(len(lessons), size, p=weights / weights.sum())
    return make_batch([_crop(lessons[i], rng, crop_px, vary_stain) for i in chosen])


def _crop(lesson: Lesson, rng: np.random.Generator, side: int, vary_stain: bool) -> Example:
    field, labels = lesson.field, lesson.labels.copy()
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
    centres = np.column_stack([labels["x"], labels["y"]]) @ turn.T + shift
    labels["x"], labels["y"] = centres.T
    near = (np.abs(centres - side / 2) < side / 2 + 2 * SIGMA_PX).all(axis=1)
    pixels = np.asarray(rgb, np.uint8)
    if vary_stain:
        pixels = _restained(pixels, field.stains.white, rng)
    return Example(network_input(pixels, field.how), labels[near], marked > 0)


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
