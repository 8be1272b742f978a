"""A square of tissue as amounts of stain, with what is known of its nuclei."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.synthetic.texture import noise

SCENE_PX = 256
# After the four planes of stain: 1 where nuclei have no labels; then the shares for `AREAS`.
UNKNOWN, STRAY, PIGMENT = 4, 5, 6
PLANES = 7
Plane = NDArray[np.float32]


@dataclass(frozen=True)
class Scene:
    planes: NDArray[np.floating]  # (PLANES, y, x)
    labels: NDArray[np.void]  # `LABEL` records

    @property
    def side(self) -> int:
        return self.planes.shape[1]

    def at_nuclei(self, plane: NDArray[np.generic]) -> NDArray[np.generic]:
        rows, columns = (self.labels[axis].astype(int).clip(0, len(plane) - 1) for axis in "yx")
        return plane[rows, columns]

    def cut(self, x: int, y: int, side: int, to_px: int) -> Scene:
        """A square, resized to `to_px`, in single precision."""
        part = self.planes[:, y : y + side, x : x + side].astype(np.float32)
        method = cv2.INTER_AREA if side > 1.5 * to_px else cv2.INTER_LINEAR
        planes = np.stack([cv2.resize(one, (to_px, to_px), interpolation=method) for one in part])
        labels, zoom = self.labels.copy(), to_px / side
        labels["x"], labels["y"] = (labels["x"] - x) * zoom, (labels["y"] - y) * zoom
        labels["radius"] *= zoom
        near = (
            np.maximum(abs(labels["x"] - to_px / 2), abs(labels["y"] - to_px / 2)) < to_px / 2 + 6
        )
        return Scene(planes, labels[near])

    def turned(self, rng: np.random.Generator) -> Scene:
        """In one of the eight ways that a square can lie."""
        planes, labels = self.planes, self.labels.copy()
        for axis, name in ((1, "y"), (2, "x")):
            if rng.random() < 0.5:
                planes = np.flip(planes, axis)
                labels[name], labels["angle"] = self.side - labels[name], -labels["angle"]
        if rng.random() < 0.5:
            planes = planes.swapaxes(1, 2)
            labels["x"], labels["y"] = labels["y"].copy(), labels["x"].copy()
            labels["angle"] = np.pi / 2 - labels["angle"]
        return replace(self, planes=np.ascontiguousarray(planes), labels=labels)

    def outlines(self, grown: float = 1.0) -> NDArray[np.int32]:
        """Each pixel's nucleus, from 1; 0 outside their ellipses."""
        numbers, labels = np.zeros(self.planes.shape[1:], np.int16), self.labels
        radius, stretch = grown * labels["radius"], np.sqrt(labels["elongation"])
        rows = np.column_stack(
            [labels["x"] - 0.5, labels["y"] - 0.5, radius * stretch, radius / stretch]
        )
        turns = np.degrees(labels["angle"]).tolist()
        for index, (x, y, a, b) in enumerate((16 * rows).astype(int).tolist()):
            cv2.ellipse(numbers, (x, y), (a, b), turns[index], 0, 360, index + 1, -1, cv2.LINE_8, 4)
        return numbers.astype(np.int32)


def grain(side: int, rng: np.random.Generator, sigma_px: float) -> Plane:
    return noise(Box(0, 0, side, side), int(rng.integers(2**20)), sigma_px)


def blurred(plane: NDArray[np.generic], sigma_px: float) -> Plane:
    return cv2.GaussianBlur(plane.astype(np.float32), (0, 0), sigma_px)


def spread(rng: np.random.Generator, low: float, high: float) -> float:
    """A draw that is even in its logarithm."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
