"""The rendered examples that the bundled model learns from."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.nuclei.heat import target_heat
from ki67dask.nuclei.levels import Levels
from ki67dask.nuclei.training import Batch
from ki67dask.synthetic.morphology import random_morphology
from ki67dask.synthetic.paint import GREY, INK, paint
from ki67dask.synthetic.scanner import random_scanner, scan
from ki67dask.synthetic.section import plan_section

FIELD_PX = 160
CROP_PX = 128


def render_fields(count: int, *, seed: int) -> NDArray[np.float16]:
    """(count, 6, y, x) fields, each of another tumour: four stain planes, then two of heat."""
    rng = np.random.default_rng(seed)
    shape = (FIELD_PX, FIELD_PX)
    fields = np.empty((count, 6, *shape), np.float16)
    for field in fields:
        section = plan_section(shape, random_morphology(rng), seed=int(rng.integers(2**31)))
        nuclei = section.tumour_nuclei
        centres = np.column_stack([nuclei["x"], nuclei["y"]])
        # A large nucleus has a vaguer centre; a narrow target there would teach two peaks.
        sigma_px = np.clip(0.45 * nuclei["radius"], 2.6, 5.2)
        field[:4] = paint(section, Box.of_shape(shape))
        field[4:] = target_heat(shape, centres, nuclei["positive"], sigma_px)
        field[4:] *= np.clip(2 - field[GREY] - field[INK], 0, 1) ** 2  # hidden by carbon or pen
    return fields


def rendered_batches(fields: NDArray[np.float16], *, size: int, seed: int) -> Iterator[Batch]:
    """Endless batches of crops of `fields`, each turned at random and put through a new scanner."""
    rng = np.random.default_rng(seed)
    while True:
        inputs, heat = zip(
            *(_example(fields[i], rng) for i in rng.integers(len(fields), size=size)), strict=True
        )
        yield np.stack(inputs), np.stack(heat)


def _example(field: NDArray[np.float16], rng: np.random.Generator) -> Batch:
    y, x = rng.integers(FIELD_PX - CROP_PX + 1, size=2)
    crop = field[:, y : y + CROP_PX, x : x + CROP_PX].astype(np.float32)
    if rng.random() < 0.15:  # The edge of an image, beyond which inference puts glass.
        crop[:, :, : rng.integers(8, 32)] = 0
    crop = np.ascontiguousarray(
        np.rot90(crop[:, :: rng.choice([-1, 1])], int(rng.integers(4)), (1, 2))
    )
    scanner = random_scanner(rng)
    rgb = scan(crop[:4] * np.float32(rng.uniform(0.85, 1.2)), scanner, rng)
    if rng.random() < 0.6:
        options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))]
        packed = cv2.imencode(".jpg", rgb[..., ::-1], options)[1]
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR_RGB), np.uint8)
    # These are not levelled as slides are, so that the network learns a wider range than it meets.
    red, green, blue = np.minimum(scanner.white, 255) * (
        rng.uniform(0.94, 1.03) + rng.normal(0, 0.01, 3)
    )
    return Levels((red, green, blue)).apply(rgb), crop[4:]
