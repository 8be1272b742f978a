"""The training loop, and the rendered examples that the bundled model learns from."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.inference.device import has_fast_bfloat16
from ki67dask.nuclei.heat import network_input, target_heat
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.synthetic.morphology import random_morphology
from ki67dask.synthetic.paint import GREY, INK, paint
from ki67dask.synthetic.scanner import random_scanner, scan
from ki67dask.synthetic.section import plan_section

FIELD_PX = 160
CROP_PX = 128

Batch = tuple[NDArray[np.float32], NDArray[np.float32]]  # (n, y, x, 3) inputs, (n, 2, y, x) heat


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
        sigma_px = np.clip(0.4 * nuclei["radius"], 2.4, 4.6)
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
    crop = np.ascontiguousarray(np.rot90(crop[:, :: rng.choice([-1, 1])], rng.integers(4), (1, 2)))
    scanner = random_scanner(rng)
    rgb = scan(crop[:4] * np.float32(rng.uniform(0.85, 1.2)), scanner, rng)
    if rng.random() < 0.6:
        options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))]
        packed = cv2.imencode(".jpg", rgb[..., ::-1], options)[1]
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR_RGB), np.uint8)
    # A field with no glass in it has its white misjudged, mostly as too dark.
    red, green, blue = np.minimum(scanner.white, 255) * (
        rng.uniform(0.94, 1.03) + rng.normal(0, 0.01, 3)
    )
    return network_input(rgb, (red, green, blue)), crop[4:]


def fit(
    network: UVNet,
    batches: Iterator[Batch],
    *,
    steps: int,
    learning_rate: float = 3e-3,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
) -> None:
    """Train in place with AdamW on a one-cycle schedule, by the Huber loss of the heat maps."""
    torch.nn.Module.to(network, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(
        network.parameters(), learning_rate, weight_decay=0.03, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, learning_rate, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for step, (inputs, heat) in zip(range(1, steps + 1), batches, strict=False):
        with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bfloat16()):
            predicted = network(torch.from_numpy(inputs).permute(0, 3, 1, 2))
        predicted, wanted = predicted.float(), torch.from_numpy(heat)
        # Nuclei are found in the channels' sum, so that must be right even where the class is not.
        loss = torch.nn.functional.huber_loss(predicted, wanted)
        loss = loss + 0.5 * torch.nn.functional.huber_loss(predicted.sum(1), wanted.sum(1))
        optimiser.zero_grad()
        torch.autograd.backward(100 * loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        schedule.step()
        on_step(step, loss.item())
    network.eval()
