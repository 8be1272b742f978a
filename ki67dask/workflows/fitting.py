"""The training loop on marked fields: split by patient, validate, and keep the best weights."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.inference.device import local_device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei.checkpoint import Standing, load_checkpoint, save_checkpoint
from ki67dask.nuclei.heat import clear_of_edges, find_peaks, target_heat
from ki67dask.nuclei.marked_examples import SIGMA_PX, Field, marked_batch
from ki67dask.nuclei.tiles import CORE_PX, HALO_PX
from ki67dask.nuclei.training import Trainer, heat_loss
from ki67dask.scoring.matching import Comparison, Points, pooled

THRESHOLDS = (0.05, 0.08, 0.11, 0.14, 0.17, 0.2, 0.24, 0.28, 0.32, 0.37, 0.43, 0.5)
VALIDATIONS = 10
VALIDATION_SHARE = 0.2

Heat = NDArray[np.float32]


def split_fields(
    fields: Sequence[Field], *, seed: int, share: float = VALIDATION_SHARE
) -> tuple[list[Field], list[Field], str]:
    """Fields to train on, fields to hold out, and what they were split by.

    Neighbouring fields are alike, so a patient's all go one way wherever there are two patients.
    """
    keys = {
        "patient": [field.patient.casefold() or f"\0{field.slide}" for field in fields],
        "slide": [field.slide for field in fields],
        "field": [str(index) for index in range(len(fields))],
    }
    for unit, owners in keys.items():
        groups = sorted({o for o, field in zip(owners, fields, strict=True) if len(field.centres)})
        if len(groups) < 2:
            continue

        def share_positive(group: str, owners: list[str] = owners) -> float:
            own = [field.positive for o, field in zip(owners, fields, strict=True) if o == group]
            return float(np.concatenate(own).mean())

        # One from each band of the index, so that both sides see low and high.
        bands = np.array_split(
            sorted(groups, key=share_positive), max(1, round(share * len(groups)))
        )
        rng = np.random.default_rng(seed)
        held = {str(rng.choice(band)) for band in bands}
        known = unit != "patient" or any(field.patient for field in fields)
        return (
            [field for o, field in zip(owners, fields, strict=True) if o not in held],
            [field for o, field in zip(owners, fields, strict=True) if o in held],
            unit if known else "slide",
        )
    raise UsageError("Training needs two marked fields, since one is held out; mark another.")


def predict_fields(network: nn.Module, fields: Sequence[Field], device: str = "cpu") -> list[Heat]:
    """Each field's (2, y, x) heat maps, stitched from tiles."""
    predictor = Predictor(copy.deepcopy(network), local_device(gpu=device == "cuda"))
    heats = []
    for field in fields:
        bounds = Box.of_shape(field.rgb.shape)
        margins = ((HALO_PX, CORE_PX + HALO_PX),) * 2
        padded = np.pad(field.rgb, (*margins, (0, 0)), constant_values=255)
        cores = list(bounds.tiles(CORE_PX))
        side = CORE_PX + 2 * HALO_PX
        tiles = np.stack([padded[c.y0 : c.y0 + side, c.x0 : c.x0 + side] for c in cores])
        heat = np.empty((2, *bounds.shape), np.float32)
        for core, tile in zip(cores, predictor(tiles, field.levels.table()), strict=True):
            heat[:, *core.slices] = tile[:, *core.within(core.grown(HALO_PX))]
        heats.append(heat)
    return heats


def measure(
    heats: Sequence[Heat],
    fields: Sequence[Field],
    find: Callable[[Heat], NDArray[np.void]],
    *,
    mpp: float,
) -> dict[str, Any]:
    """The `pooled` figures of the nuclei that `find` sees, and `f1`: the classes' mean."""
    by_slide: dict[str, list[tuple[Points, Points]]] = {}
    for index, (heat, field) in enumerate(zip(heats, fields, strict=True)):
        peaks = clear_of_edges(find(heat), Box.of_shape(field.marked.shape))
        peaks = peaks[field.marked[peaks["y"].astype(int), peaks["x"].astype(int)]]
        apart = index * 1e6  # so that a slide's fields can be matched as one
        found = Points(np.column_stack([peaks["x"], peaks["y"]]) + apart, peaks["positive"])
        marks = Points(field.centres + apart, field.positive)
        by_slide.setdefault(field.slide, []).append((found, marks))

    def joined(parts: Sequence[Points]) -> Points:
        xy, positive = zip(*((part.xy, part.positive) for part in parts), strict=True)
        return Points(np.concatenate(xy) * mpp, np.concatenate(positive))

    figures = pooled([Comparison(*map(joined, zip(*p, strict=True))) for p in by_slide.values()])
    scores = [figures[name]["f1"] for name in ("negative", "positive") if figures[name]["marked"]]
    return figures | {"f1": float(np.mean(scores))}


def best_threshold(
    heats: Sequence[Heat], fields: Sequence[Field], *, mpp: float
) -> tuple[float, float]:
    """The threshold for the best F1, and about that F1."""
    peaks = {id(heat): find_peaks(heat, threshold=THRESHOLDS[0]) for heat in heats}

    def above(threshold: float, heat: Heat) -> NDArray[np.void]:
        return np.asarray(peaks[id(heat)][peaks[id(heat)]["confidence"] >= threshold])

    scores = [measure(heats, fields, partial(above, t), mpp=mpp)["f1"] for t in THRESHOLDS]
    # A few fields give a flat, ragged curve, so take the middle of its top and not its one peak.
    weights = np.exp((np.array(scores) - max(scores)) / 0.015)
    middle = round(float(np.average(THRESHOLDS, weights=weights)), 3)
    return middle, float(np.average(scores, weights=weights))


@dataclass(frozen=True)
class Fitting:
    trainer: Trainer
    training: Sequence[Field]
    validation: Sequence[Field]
    mpp: float
    seed: int = 0
    checkpoint: tuple[Path, str] | None = None  # its file, and a key for all that must not change

    def run(
        self, *, steps: int, seconds: float | None, on_step: Callable[[Standing, float], None]
    ) -> Standing:
        """Train for `steps`, or until `seconds` are up, and leave the best weights in the network.

        The learning rate follows whichever will run out first, so it has fallen by the end.
        """
        trainer, recipe = self.trainer, self.trainer.recipe
        saved = self.checkpoint and load_checkpoint(*self.checkpoint, trainer)
        standing, best = saved or (Standing(), {})
        began = time.monotonic() - standing.seconds
        losses: list[float] = []
        while True:
            standing.seconds = time.monotonic() - began
            progress = max(standing.step / steps, standing.seconds / seconds if seconds else 0)
            on_step(standing, min(progress, 1))
            done = standing.history[-1]["progress"] if standing.history else -1.0
            if int(progress * VALIDATIONS + 1e-9) > int(done * VALIDATIONS + 1e-9) and done < 1:
                best = self._validate(standing, progress, losses) or best
                losses.clear()
                if self.checkpoint:
                    save_checkpoint(*self.checkpoint, trainer, standing, best)
            if progress >= 1:
                break
            # A stream for each step, so that a resumed run sees the same batches.
            rng = np.random.default_rng([self.seed, standing.step])
            batch = marked_batch(
                self.training,
                rng,
                size=recipe.batch_size,
                crop_px=recipe.crop_px,
                vary_stain=recipe.vary_stain,
            )
            losses.append(trainer.step(batch, progress))
            standing.step += 1
        trainer.network.load_state_dict(best)
        return standing

    def _validate(
        self, standing: Standing, progress: float, losses: list[float]
    ) -> dict[str, Tensor] | None:
        """Add to the history, and return the weights if they are the best so far."""
        network, fields = self.trainer.network, self.validation
        heats = predict_fields(network, fields, self.trainer.device)
        threshold, f1 = best_threshold(heats, fields, mpp=self.mpp)
        entry = {"step": standing.step, "progress": progress, "f1": f1, "threshold": threshold}
        entry["validation_loss"] = float(np.mean(list(map(self._loss, heats, fields))))
        standing.history.append(
            entry | ({"training_loss": float(np.mean(losses))} if losses else {})
        )
        if standing.best is not standing.history[-1]:
            return None
        return {name: value.clone() for name, value in network.state_dict().items()}

    def _loss(self, heat: Heat, field: Field) -> float:
        sigma_px = np.full(len(field.centres), SIGMA_PX)
        wanted = target_heat(field.marked.shape, field.centres, field.positive, sigma_px)
        wanted[:, ~field.marked] = np.nan
        pair = (torch.from_numpy(maps[None]) for maps in (heat, wanted))
        return heat_loss(next(pair), next(pair), self.trainer.recipe.sum_weight).item()
