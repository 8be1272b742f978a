"""The training loop on marked fields: split by patient, validate, and keep the best weights.

Targets are Gaussians on the marks, and the loss is Huber's. The starting model gives the stain
where a mark has none, and the sizes and shapes. If a fifth or more of a field's marks are not
tumour, all of its nuclei are taken to be marked.
"""

import copy
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ki67dask.cell_types import TUMOUR, Cells, CellType
from ki67dask.errors import UsageError
from ki67dask.geometry import Box
from ki67dask.inference.device import local_device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from ki67dask.nuclei.describe import describe_nuclei
from ki67dask.nuclei.details import STEP_PX
from ki67dask.nuclei.heat import inside_edges
from ki67dask.nuclei.marked_examples import (
    Lesson,
    MarkedField,
    marked_batch,
    plain_lesson,
    typed_lesson,
)
from ki67dask.nuclei.sorting import TypeMap
from ki67dask.nuclei.targets import target_heat
from ki67dask.nuclei.tiles import CORE_PX, HALO_PX
from ki67dask.nuclei.training import Trainer, heat_loss
from ki67dask.scoring.marks import Marks
from ki67dask.scoring.matching import Comparison, Points, pooled

THRESHOLDS = (0.05, 0.08, 0.11, 0.14, 0.17, 0.2, 0.24, 0.28, 0.32, 0.37, 0.43, 0.5)
VALIDATIONS = 10
VALIDATION_SHARE = 0.2
MIN_HELD_OUT = 100  # marks; with fewer, an F1 is uncertain by over 0.08
WANTED_HELD_OUT = 500

Heat = NDArray[np.float32]


def counted_marks(field: MarkedField) -> NDArray[np.void]:
    """Those that are tumour, or may be."""
    return plain_lesson(field).labels


def split_fields(
    fields: Sequence[MarkedField], *, seed: int, share: float = VALIDATION_SHARE, least: int = 0
) -> tuple[list[MarkedField], list[MarkedField], str]:
    """Fields to train on, fields to hold out, and what they were split by.

    Neighbouring fields are alike, so a patient's all go one way, and so do a slide's. With `least`,
    more than `share` is held out if that has few marks, and fewer than `least` are refused.
    """
    owners = [field.patient.casefold() or f"\0{field.slide}" for field in fields]
    unit = "patient" if any(field.patient for field in fields) else "slide"
    stains: dict[str, list[float]] = {}
    for owner, field in sorted(zip(owners, fields, strict=True), key=lambda pair: pair[0]):
        if len(marks := counted_marks(field)):
            stains.setdefault(owner, []).extend(marks["positive"])
    if len(stains) < 2:
        raise UsageError(
            "Training needs marks on the slides of two patients, since a model cannot be tested "
            f"on a {unit} that it learnt from; mark another patient's slide."
        )
    # One from each band of the index, so that both sides see low and high.
    by_index = sorted(stains, key=lambda owner: np.mean(np.equal(stains[owner], 1)))
    rng = np.random.default_rng(seed)
    bands = np.array_split(np.arange(len(stains)), max(1, round(share * len(stains))))
    held = {by_index[rng.choice(band)] for band in bands}
    count, total = sum(len(stains[owner]) for owner in held), sum(map(len, stains.values()))
    for owner in (by_index[n] for n in rng.permutation(len(stains))):
        more = count + len(stains[owner])
        needed = count < least and more < total
        affordable = least and count < WANTED_HELD_OUT and more <= total / 3
        if owner not in held and (needed or affordable):
            held.add(owner)
            count = more
    if count < least:
        raise UsageError(
            f"Only {count} of the {total:,} marks can be held out by {unit}, and choosing the "
            f"weights and the threshold takes {least}; mark {least} nuclei or more on each of two "
            f"{unit}s."
        )
    return (
        [field for owner, field in zip(owners, fields, strict=True) if owner not in held],
        [field for owner, field in zip(owners, fields, strict=True) if owner in held],
        unit,
    )


def predict_fields(
    network: nn.Module, fields: Sequence[MarkedField], device: str = "cpu"
) -> list[Heat]:
    """Each field's (planes, y, x) output, stitched from tiles."""
    predictor = Predictor(copy.deepcopy(network), local_device(gpu=device == "cuda"))
    heats = []
    for field in fields:
        bounds = Box.of_shape(field.rgb.shape)
        margins = ((HALO_PX, CORE_PX + HALO_PX),) * 2
        padded = field.how.encode(np.pad(field.rgb, (*margins, (0, 0)), constant_values=255))
        cores = list(bounds.tiles(CORE_PX))
        side = CORE_PX + 2 * HALO_PX
        tiles = np.stack([padded[c.y0 : c.y0 + side, c.x0 : c.x0 + side] for c in cores])
        outputs = predictor(tiles, field.how.table())
        # Details come in whole squares, so the far edges are rounded up.
        whole = bounds.coarser(STEP_PX).finer(STEP_PX)
        heat = np.empty((outputs.shape[1], *whole.shape), np.float32)
        for core, tile in zip(whole.tiles(CORE_PX), outputs, strict=True):
            heat[:, *core.slices] = tile[:, *core.within(core.grown(HALO_PX))]
        heats.append(heat)
    return heats


def detect(heat: Heat, field: MarkedField, *, threshold: float, mpp: float) -> NDArray[np.void]:
    """A field's `NUCLEUS` records, with their types decided as `score` would."""
    bounds = Box.of_shape(field.marked.shape)
    nuclei = describe_nuclei(field.rgb, heat, field.stains, threshold=threshold, mpp=mpp)
    nuclei = nuclei[inside_edges(nuclei, bounds)]
    nuclei["cell_type"] = TypeMap.of([nuclei], bounds, (mpp, mpp)).types_of(nuclei)
    return nuclei


def make_lessons(
    network: nn.Module, fields: Sequence[MarkedField], device: str, *, mpp: float
) -> list[Lesson]:
    if not getattr(network, "typed", False):
        return list(map(plain_lesson, fields))
    return [
        typed_lesson(field, detect(heat, field, threshold=THRESHOLDS[3], mpp=mpp))
        for field, heat in zip(fields, predict_fields(network, fields, device), strict=True)
    ]


def compare(
    found: Sequence[NDArray[np.void]], fields: Sequence[MarkedField], *, mpp: float
) -> dict[str, Comparison]:
    """The nuclei `found` in each field against its marks, by slide.

    They are of tumour, unless no mark says that it is tumour.
    """
    cells: Cells = "tumour" if any(TUMOUR in field.marks["types"] for field in fields) else "all"
    by_slide: dict[str, list[tuple[NDArray[np.float64], ...]]] = {}
    for index, (nuclei, field) in enumerate(zip(found, fields, strict=True)):
        nuclei = nuclei[inside_edges(nuclei, Box.of_shape(field.marked.shape))]
        nuclei = nuclei[field.marked[nuclei["y"].astype(int), nuclei["x"].astype(int)]]
        if cells == "tumour" and "cell_type" in nuclei.dtype.names:
            nuclei = nuclei[nuclei["cell_type"] == CellType.TUMOUR]
        apart = np.array([index * 1e6, 0, 0])  # so that a slide's fields can be matched as one
        ours, theirs = (
            np.column_stack([one[name] for name in ("x", "y", "positive")]) + apart
            for one in (nuclei, field.marks)
        )
        by_slide.setdefault(field.slide, []).append((ours, theirs, field.marks["types"]))
    comparisons = {}
    for slide, parts in by_slide.items():
        ours, theirs, types = map(np.concatenate, zip(*parts, strict=True))
        marks = Marks(Points(theirs[:, :2], theirs[:, 2]), types)
        comparisons[slide] = marks.compared(Points(ours[:, :2], ours[:, 2]), cells, mpp)
    return comparisons


def figures_of(comparisons: Iterable[Comparison]) -> dict[str, Any]:
    """The `pooled` figures, and `f1`: the classes' mean."""
    figures = pooled(list(comparisons))
    scores = [figures[name]["f1"] for name in ("negative", "positive") if figures[name]["marked"]]
    return figures | {"f1": float(np.mean(scores or figures["class_blind"]["f1"] or 0))}


def measure(
    found: Sequence[NDArray[np.void]], fields: Sequence[MarkedField], *, mpp: float
) -> dict[str, Any]:
    return figures_of(compare(found, fields, mpp=mpp).values())


def compare_network(
    network: nn.Module, threshold: float, fields: Sequence[MarkedField], device: str, *, mpp: float
) -> dict[str, Comparison]:
    heats = predict_fields(network, fields, device)
    found = list(map(partial(detect, threshold=threshold, mpp=mpp), heats, fields))
    return compare(found, fields, mpp=mpp)


def best_threshold(
    heats: Sequence[Heat], fields: Sequence[MarkedField], *, mpp: float
) -> tuple[float, float]:
    """The threshold for the best F1, and about that F1."""
    found = list(map(partial(detect, threshold=THRESHOLDS[0], mpp=mpp), heats, fields))
    scores = [
        measure([nuclei[nuclei["confidence"] >= least] for nuclei in found], fields, mpp=mpp)["f1"]
        for least in THRESHOLDS
    ]
    # A few fields give a flat, ragged curve, so take the middle of its top and not its one peak.
    weights = np.exp((np.array(scores) - max(scores)) / 0.015)
    middle = round(float(np.average(THRESHOLDS, weights=weights)), 3)
    return middle, float(np.average(scores, weights=weights))


@dataclass(frozen=True)
class Fitting:
    trainer: Trainer
    training: Sequence[MarkedField]
    validation: Sequence[MarkedField]
    mpp: float
    seed: int = 0
    checkpoint: tuple[Path, str] | None = None  # its file, and a key for all that must not change

    def run(
        self, *, steps: int, seconds: float | None, on_step: Callable[[TrainingState, float], None]
    ) -> TrainingState:
        """Train for `steps`, or until `seconds` are up, and leave the best weights in the network.

        The learning rate follows whichever will run out first, so it has fallen by the end.
        """
        trainer, recipe = self.trainer, self.trainer.recipe
        lessons, held_out = (
            make_lessons(trainer.network, fields, trainer.device, mpp=self.mpp)
            for fields in (self.training, self.validation)
        )
        saved = self.checkpoint and load_checkpoint(*self.checkpoint, trainer)
        standing, best = saved or (TrainingState(), {})
        began = time.monotonic() - standing.seconds
        losses: list[float] = []
        while True:
            standing.seconds = time.monotonic() - began
            progress = max(standing.step / steps, standing.seconds / seconds if seconds else 0)
            on_step(standing, min(progress, 1))
            done = standing.history[-1]["progress"] if standing.history else -1.0
            if int(progress * VALIDATIONS + 1e-9) > int(done * VALIDATIONS + 1e-9) and done < 1:
                best = self._validate(held_out, standing, progress, losses) or best
                losses.clear()
                if self.checkpoint:
                    save_checkpoint(*self.checkpoint, trainer, standing, best)
            if progress >= 1:
                break
            # A stream for each step, so that a resumed run sees the same batches.
            rng = np.random.default_rng([self.seed, standing.step])
            batch = marked_batch(
                lessons,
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
        self, lessons: list[Lesson], standing: TrainingState, progress: float, losses: list[float]
    ) -> dict[str, Tensor] | None:
        """Add to the history, and return the weights if they are the best so far."""
        network, fields = self.trainer.network, self.validation
        heats = predict_fields(network, fields, self.trainer.device)
        threshold, f1 = best_threshold(heats, fields, mpp=self.mpp)
        entry = {"step": standing.step, "progress": progress, "f1": f1, "threshold": threshold}
        entry["validation_loss"] = float(np.mean(list(map(self._loss, heats, lessons))))
        standing.history.append(
            entry | ({"training_loss": float(np.mean(losses))} if losses else {})
        )
        if standing.best is not standing.history[-1]:
            return None
        return {name: value.clone() for name, value in network.state_dict().items()}

    def _loss(self, heat: Heat, lesson: Lesson) -> float:
        wanted = target_heat(lesson.labels, lesson.field.marked)
        own = heat[:2, *Box.of_shape(lesson.field.marked.shape).slices]
        pair = (torch.from_numpy(maps[None]) for maps in (own, wanted))
        return heat_loss(next(pair), next(pair), self.trainer.recipe.sum_weight).item()
