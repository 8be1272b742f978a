"""Fit ResNet18's last stage to labelled patches, on the features of its frozen stages.

The stem and the first three stages are frozen, with their batch statistics. The last stage and a
new head learn by Adam, on patches in random flips and quarter turns. The paper runs 500 epochs; we
stop early. The test split is read once, at the end.
"""

import math
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ki67dask.errors import Ki67Error
from ki67dask.he.imagenet import input_table
from ki67dask.he.resnet import FEATURES, ResNet18, fold_norms
from ki67dask.inference.device import has_fast_bfloat16

BATCH = 64
ORIENTATIONS = 8
STAGE_RATE, HEAD_RATE = 3e-4, 1e-2
# Training stops when both have passed with no gain. A small data set's epoch is a step or two.
PATIENCE_EPOCHS, PATIENCE_STEPS = 10, 50
LEAST_GAIN = 0.01  # in validation loss
CACHE_BYTES = 2**30
_PIXELS_AT_ONCE = 2**19  # through the stem, whose output is the largest

RowIndices = NDArray[np.intp]


@dataclass(frozen=True)
class Split:
    rows: RowIndices
    high: NDArray[np.bool_]

    @property
    def weights(self) -> NDArray[np.float32]:
        """Each class weighs the same in all, so that the rarer one is not ignored."""
        share = self.high.mean()
        return np.asarray(np.where(self.high, 0.5 / share, 0.5 / (1 - share)), np.float32)


@dataclass
class TrainingLog:
    history: list[dict[str, float]] = field(default_factory=list)  # for each epoch
    kept_epoch: int = 0
    stopped_by: str = "epochs"  # or "validation", or "time"


def oriented(patch: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    """One of a square's eight flips and quarter turns; 0 is as it was."""
    return np.rot90(patch[:, ::-1] if orientation >= 4 else patch, orientation % 4)


class Learner:
    """A network with a new head, of which only that and the last stage learn."""

    def __init__(
        self, network: ResNet18, read: Callable[[RowIndices], NDArray[np.uint8]], device: str
    ) -> None:
        network.fc = nn.Linear(FEATURES, 1)
        for weights in network.fc.parameters():
            nn.init.zeros_(weights)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network, self._read, self._device = network, read, device
        half = has_fast_bfloat16() if device == "cpu" else torch.cuda.is_bf16_supported(False)
        self._dtype = torch.bfloat16 if half else torch.float32
        # A copy with its batch statistics merged in, so that nothing can move them.
        self._frozen = fold_norms(deepcopy(network)).requires_grad_(False).to(self._dtype)
        self._frozen.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._levels = torch.tensor(input_table().ravel()).to(device, self._dtype)
        # Features of a turned patch are not its features turned, so each orientation has its own.
        self._cache: dict[tuple[int, int], Tensor] = {}
        self._steps = 0
        self._optimiser = torch.optim.Adam(
            [
                {"params": network.layer4.parameters(), "lr": STAGE_RATE},
                {"params": network.fc.parameters(), "lr": HEAD_RATE},
            ],
            fused=True,
        )

    def features(self, rows: RowIndices, orientations: NDArray[np.integer]) -> Tensor:
        keys = list(zip(rows.tolist(), orientations.tolist(), strict=True))
        found = {key: self._cache[key] for key in keys if key in self._cache}
        if missing := [key for key in keys if key not in found]:
            patches = self._read(np.array([row for row, _ in missing]))
            turned = np.stack([oriented(p, k[1]) for p, k in zip(patches, missing, strict=True)])
            channels = torch.arange(3, dtype=torch.int32, device=self._device)
            size = max(1, 3 * _PIXELS_AT_ONCE // turned[0].size)
            made = [
                self._frozen.early(self._levels[part.int() * 3 + channels].permute(0, 3, 1, 2))
                for part in torch.from_numpy(turned).to(self._device).split(size)
            ]
            for key, one in zip(missing, torch.cat(made).permute(0, 2, 3, 1), strict=True):
                found[key] = one
                if (len(self._cache) + 1) * one.nbytes <= CACHE_BYTES:
                    self._cache[key] = one.clone()
        return torch.stack([found[key] for key in keys]).permute(0, 3, 1, 2)

    def _late(self, features: Tensor) -> Tensor:
        with torch.autocast(self._device, torch.bfloat16, enabled=self._dtype != torch.float32):
            return self.network.late(features)[:, 0].float()

    def step(
        self, features: Tensor, high: NDArray[np.bool_], weights: NDArray[np.float32]
    ) -> float:
        self._steps += 1
        for layer in self.network.layer4.train().modules():
            if isinstance(layer, nn.BatchNorm2d):
                # At the usual 0.1, ImageNet's statistics would outlast a small set's first epochs.
                layer.momentum = max(0.1, 1 / math.sqrt(self._steps))
        loss = _loss(self._late(features), high, weights)
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        self._optimiser.step()
        return loss.item()

    def logits(self, rows: RowIndices) -> NDArray[np.float32]:
        """The log odds that each patch is high."""
        self.network.eval()
        with torch.no_grad():
            parts = np.split(rows, range(BATCH, len(rows), BATCH))
            found = [self._late(self.features(part, np.zeros_like(part))) for part in parts]
        return torch.cat(found).cpu().numpy()


def _loss(logits: Tensor, high: NDArray[np.bool_], weights: NDArray[np.float32]) -> Tensor:
    wanted, weight = (torch.tensor(part).to(logits) for part in (high, weights))
    return nn.functional.binary_cross_entropy_with_logits(logits, wanted, weight)


def fit_classifier(
    learner: Learner,
    training: Split,
    validation: Split,
    *,
    epochs: int,
    deadline: float,
    rng: np.random.Generator,
    progress: Callable[[str, int, int], None],
) -> TrainingLog:
    """Train, and leave the weights of the epoch with the least validation loss in place.

    No step but the first begins after `deadline`, a `time.monotonic()`.
    """
    log, weights, count = TrainingLog(), training.weights, len(training.rows)
    batches = max(1, count // BATCH)  # Patches left over are drawn in other epochs.
    patience = max(PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / batches))
    best, kept, loss_at_gain, gain_epoch = math.inf, None, math.inf, 0
    for epoch in range(1, epochs + 1):
        losses = []
        for picks in np.split(rng.permutation(count)[: batches * BATCH], batches):
            turns = rng.integers(ORIENTATIONS, size=len(picks))
            features = learner.features(training.rows[picks], turns)
            losses.append(learner.step(features, training.high[picks], weights[picks]))
            progress(f"Epoch {epoch}", len(losses), batches)
            if time.monotonic() > deadline:
                break
        logits = torch.from_numpy(learner.logits(validation.rows))
        loss = _loss(logits, validation.high, validation.weights).item()
        log.history.append(
            {"epoch": epoch, "training_loss": float(np.mean(losses)), "validation_loss": loss}
        )
        if loss < best:
            best, kept, log.kept_epoch = loss, deepcopy(learner.network.state_dict()), epoch
        if loss < loss_at_gain - LEAST_GAIN:
            loss_at_gain, gain_epoch = loss, epoch
        if epoch - gain_epoch >= patience or time.monotonic() > deadline:
            log.stopped_by = "validation" if epoch - gain_epoch >= patience else "time"
            break
    if kept is None:
        raise Ki67Error("Training gave no finite loss; check the file given to --weights.")
    learner.network.load_state_dict(kept)
    return log
