"""Rendered scenes whose nuclei are real ones, cut from real scenes.

Without these, nearly all that looks real and is small would be a lymphocyte, and the network would
learn that in place of how the cells are arranged.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask import cell_types
from ki67dask.synthetic.paint import DAB, HAEMATOXYLIN
from ki67dask.synthetic.texture import ramp
from pipelines.bundled_model.rendered import random_section, scene_of
from pipelines.bundled_model.scene import Plane, Scene, spread

_SIDE, _RADIUS = 32, 10.0  # of a cutting, in which the nucleus is made a disc
_DISTANCE = np.hypot(*(np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1) / 2)) / _RADIUS


@dataclass(frozen=True)
class Cuttings:
    """The nuclei of one slide."""

    pixels: NDArray[np.float16]  # (n, y, x): stain above the ground's, with a mean of 1 inside
    forms: NDArray[np.float32]  # (n, 2): the logs of the radius and the elongation


def _placing(label: np.void, side: float) -> NDArray[np.float64]:
    """The affine map from a cutting's pixels to a scene's, for a nucleus on one `side`."""
    stretch, cos, sin = np.sqrt(label["elongation"]), np.cos(label["angle"]), np.sin(label["angle"])
    turn = (
        np.array([[cos, -sin], [sin, cos]]) * [stretch, side / stretch] * label["radius"] / _RADIUS
    )
    shift = np.array([label["x"], label["y"]]) - 0.5 - turn.sum(axis=1) * (_SIDE - 1) / 2
    return np.column_stack([turn, shift])


def cut_nuclei(scenes: Iterable[Scene]) -> Cuttings:
    """The negative nuclei that stand clear of their neighbours."""
    pixels, forms = [], []
    for scene in scenes:
        blue, labels = scene.planes[HAEMATOXYLIN].astype(np.float32), scene.labels
        inside = (
            np.maximum(*(abs(labels[axis] - scene.side / 2) for axis in "xy")) < scene.side / 2 - 24
        )
        clean = (labels["positive"] == 0) & (scene.at_nuclei(scene.planes[DAB]) < 0.1)
        for label in labels[inside & clean]:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            own = cv2.warpAffine(blue, _placing(label, 1), (_SIDE, _SIDE), flags=flags)
            ground, high = np.quantile(own[(_DISTANCE > 1.25) & (_DISTANCE < 1.5)], [0.4, 0.9])
            contrast = own[_DISTANCE < 1].mean() - ground
            if contrast > max(0.04, 1.1 * (high - ground)):
                pixels.append((own - ground) / contrast * ramp(1.28 - _DISTANCE, 0.25))
                forms.append(np.log([label["radius"], label["elongation"]]))
    return Cuttings(np.array(pixels, np.float16), np.array(forms, np.float32))


def grafted_scene(seed: int, slides: list[Cuttings]) -> Scene:
    rng = np.random.default_rng([1, seed])
    section = random_section(rng)
    scene, look = scene_of(section, nuclei=False), section.morphology
    blue: Plane = scene.planes[HAEMATOXYLIN].astype(np.float32)
    cuttings, labels = slides[rng.integers(len(slides))], scene.labels.copy()
    labels["positive"] = 0
    contrast = look.haematoxylin * max(1 - look.cytoplasm, 0.4)
    others = spread(rng, 1, 2.8)
    for label in labels:
        form = np.log([max(label["radius"], 5.5), label["elongation"]])
        if label["types"] == cell_types.IMMUNE:
            form[0] = np.log(label["radius"])
        tried = rng.integers(len(cuttings.forms), size=12)
        chosen = tried[(abs(cuttings.forms[tried] - form) @ [2, 1]).argmin()]
        amount = contrast * np.exp(look.haematoxylin_spread * rng.normal(0, 0.7))
        amount *= 1 if label["types"] & cell_types.TUMOUR else others
        place = _placing(label, rng.choice([-1, 1]))
        x, y = (max(int(label[axis]) - 32, 0) for axis in "xy")
        window = blue[y : y + 64, x : x + 64]
        place[:, 2] -= x, y
        window += amount * cv2.warpAffine(
            cuttings.pixels[chosen].astype(np.float32), place, window.shape[::-1]
        )
    planes = scene.planes.copy()
    planes[HAEMATOXYLIN] = blue.clip(0)
    return replace(scene, planes=planes, labels=labels)
