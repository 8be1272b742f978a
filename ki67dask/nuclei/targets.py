"""Training targets, from the labels of a crop's nuclei."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ki67dask.nuclei.details import STEP_PX, encode_ellipse

# NaN where it is not known. `types` is a set from `cell_types`; lengths are in pixels.
LABEL = np.dtype(
    [(name, np.float32) for name in ("x", "y", "positive", "radius", "elongation", "angle")]
    + [("types", np.uint8)]
)
SIGMA_PX = 3.2  # for a nucleus of unknown size; it tolerates a mark that is a little off centre


class Example(NamedTuple):
    inputs: NDArray[np.float32]  # (y, x, 3)
    labels: NDArray[np.void]
    known: NDArray[np.bool_]  # the pixels where every nucleus has a label
    areas: NDArray[np.float32] | None = None  # (2, y / 4, x / 4) shares for `AREAS`, or NaN


class Batch(NamedTuple):
    inputs: NDArray[np.float32]  # (n, y, x, 3)
    heat: NDArray[np.float32]  # (n, 3, y, x), from `target_heat`
    nuclei: NDArray[np.float32]  # (n, most, 8): x, y, each type's 0 or 1, and `ELLIPSE`; or NaN
    areas: NDArray[np.float32]


def new_labels(count: int) -> NDArray[np.void]:
    labels = np.zeros(count, LABEL)
    for name in ("positive", "radius", "elongation", "angle"):
        labels[name] = np.nan
    return labels


def make_batch(examples: Sequence[Example]) -> Batch:
    height, width = examples[0].known.shape
    nuclei = np.full((len(examples), max(len(e.labels) for e in examples) + 1, 8), np.nan, "f")
    areas = np.full((len(examples), 2, height // STEP_PX, width // STEP_PX), np.nan, "f")
    for index, (_, labels, _, own_areas) in enumerate(examples):
        x, y = labels["x"], labels["y"]
        labels = labels[(x > 0) & (y > 0) & (x < width) & (y < height)]
        types = labels["types"][:, None] >> np.arange(3) & 1
        ellipse = encode_ellipse(labels["radius"], labels["elongation"], labels["angle"])
        nuclei[index, : len(labels)] = np.column_stack([labels["x"], labels["y"], types, ellipse])
        if own_areas is not None:
            areas[index] = own_areas
    heat = np.stack([target_heat(example.labels, example.known) for example in examples])
    return Batch(np.stack([example.inputs for example in examples]), heat, nuclei, areas)


def target_heat(labels: NDArray[np.void], known: NDArray[np.bool_]) -> NDArray[np.float32]:
    """A Gaussian of height 1 on each centre, as a (3, y, x) array: negative, positive, and all.

    It is NaN outside `known`, and in the first two planes round a nucleus of unknown stain.
    """
    heat = np.zeros((3, *known.shape), np.float32)
    # A large nucleus has a vaguer centre; a narrow target there would teach two peaks.
    sigma = np.nan_to_num(np.clip(0.45 * labels["radius"], 2.3, 5.2), nan=SIGMA_PX)
    for alike in (sigma < 2.7, sigma >= 2.7):  # Small ones are many, and need a small window.
        if alike.any():
            _add_gaussians(heat, labels[alike], sigma[alike])
    unsure = heat[2] > 0.05
    heat[2] = heat.max(axis=0)
    heat[:2, unsure] = np.nan
    heat[:, ~known] = np.nan
    return heat


def _add_gaussians(
    heat: NDArray[np.float32], labels: NDArray[np.void], sigma: NDArray[np.float32]
) -> None:
    """Each in the plane of its stain, or else in the third; and somewhat along its long axis."""
    reach, (_, height, width) = int(2.8 * sigma.max() + 1), heat.shape
    steps = np.arange(-reach, reach + 1, dtype=np.int32)
    columns, rows = (np.floor(labels[axis]).astype(np.int32)[:, None] + steps for axis in "xy")
    dx, dy = (
        np.where((at >= 0) & (at < size), at + 0.5 - labels[axis][:, None], 1e3).astype(np.float32)
        for at, size, axis in ((columns, width, "x"), (rows, height, "y"))
    )
    stretch = np.nan_to_num(labels["elongation"], nan=1) ** 0.6
    angle = np.nan_to_num(labels["angle"])
    along, across = (1 / (2 * sigma**2 * factor)[:, None] for factor in (stretch, 1 / stretch))
    cos, sin = np.cos(angle)[:, None], np.sin(angle)[:, None]
    squares = (2 * (along - across) * cos * sin * dy)[:, :, None] * dx[:, None]
    squares += ((along * cos**2 + across * sin**2) * dx**2)[:, None]
    squares += ((along * sin**2 + across * cos**2) * dy**2)[:, :, None]
    plane = np.nan_to_num(labels["positive"], nan=2).astype(np.int32)[:, None]
    places, near = ((plane * height + rows) * width)[:, :, None] + columns[:, None], squares < 4.5
    np.maximum.at(heat.ravel(), places[near], np.exp(-squares[near]))
