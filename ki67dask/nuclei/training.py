"""One step of training, and the recipes that set it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ki67dask.inference.device import has_fast_bfloat16

# (n, y, x, 3) inputs, and the (n, 2, y, x) heat maps wanted: NaN where the truth is not known.
Batch = tuple[NDArray[np.float32], NDArray[np.float32]]


@dataclass(frozen=True)
class Recipe:
    crop_px: int = 128
    batch_size: int = 8
    learning_rate: float = 3e-3
    anneal: bool = True  # warm up, then fall along a cosine
    weight_decay: float = 0.03
    # Nuclei are found in the channels' sum, so that must be right even where the class is not.
    sum_weight: float = 0.5
    vary_stain: bool = True

    def rate_at(self, progress: float) -> float:
        if not self.anneal:
            return self.learning_rate
        warming = min(1, 0.04 + progress / 0.06)
        return self.learning_rate * warming * (1 + math.cos(math.pi * min(progress, 1))) / 2


FROM_SCRATCH = Recipe()
FINE_TUNING = Recipe(learning_rate=1.2e-3)
PAPER_RECIPE = Recipe(256, 4, 1e-3, anneal=False, weight_decay=0, sum_weight=0, vary_stain=False)


class Trainer:
    """Adam on the Huber loss of the heat maps."""

    def __init__(self, network: nn.Module, recipe: Recipe, device: str = "cpu") -> None:
        self.network, self.recipe, self.device = network, recipe, device
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = torch.optim.AdamW(
            network.parameters(), weight_decay=recipe.weight_decay, fused=True
        )
        self._half = has_fast_bfloat16() if device == "cpu" else torch.cuda.is_bf16_supported(False)

    def step(self, batch: Batch, progress: float) -> float:
        """Learn from one batch, `progress` (0 to 1) of the way through. Returns the loss."""
        inputs, wanted = (torch.from_numpy(part).to(self.device) for part in batch)
        with torch.autocast(self.device, torch.bfloat16, enabled=self._half):
            predicted = self.network.train()(inputs.permute(0, 3, 1, 2))
        loss = heat_loss(predicted.float(), wanted, self.recipe.sum_weight)
        self.optimiser.zero_grad()
        torch.autograd.backward(100 * loss)
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        self.optimiser.param_groups[0]["lr"] = self.recipe.rate_at(progress)
        self.optimiser.step()
        return loss.item()


def heat_loss(predicted: Tensor, wanted: Tensor, sum_weight: float) -> Tensor:
    known = ~wanted.isnan()
    error = (predicted - wanted.nan_to_num()) * known

    def huber(values: Tensor) -> Tensor:
        return nn.functional.huber_loss(values, torch.zeros_like(values))

    return (huber(error) + sum_weight * huber(error.sum(1))) / known.float().mean().clamp(min=0.1)
