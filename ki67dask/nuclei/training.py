"""One step of training, and the recipes that set it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ki67dask.inference.device import has_fast_bfloat16
from ki67dask.nuclei import details
from ki67dask.nuclei.targets import Batch

# Of each loss, against that of the heat maps.
_TYPE_WEIGHT, _ELLIPSE_WEIGHT, _AREA_WEIGHT = 0.004, 0.003, 0.013


@dataclass(frozen=True)
class TrainingRecipe:
    crop_px: int = 128
    batch_size: int = 8
    learning_rate: float = 3e-3
    weight_decay: float = 0.03
    # Nuclei are found in the channels' sum, so that must be right even where the class is not.
    sum_weight: float = 0.5
    vary_stain: bool = True
    fixed_norms: bool = False  # Batch norms keep their statistics, as they do in inference.

    def rate_at(self, progress: float) -> float:
        """The learning rate, which warms up and then falls along a cosine."""
        warming = min(1, 0.04 + progress / 0.06)
        return self.learning_rate * warming * (1 + math.cos(math.pi * min(progress, 1))) / 2


FROM_SCRATCH = TrainingRecipe()
FINE_TUNING = TrainingRecipe(learning_rate=1.2e-3)


class Trainer:
    """Adam on the Huber loss of the heat maps, and on a typed network's details.

    Marks give no shapes or areas, so in fine-tuning the `teacher`'s outputs are the targets.
    """

    def __init__(
        self,
        network: nn.Module,
        recipe: TrainingRecipe,
        device: str = "cpu",
        *,
        teacher: nn.Module | None = None,
    ) -> None:
        self.network, self.recipe, self.device, self._teacher = network, recipe, device, teacher
        for module in filter(None, (network, teacher)):
            module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = torch.optim.AdamW(
            network.parameters(), weight_decay=recipe.weight_decay, fused=True
        )
        self._half = has_fast_bfloat16() if device == "cpu" else torch.cuda.is_bf16_supported(False)

    def step(self, batch: Batch, progress: float) -> float:
        """Learn from one batch, `progress` (0 to 1) of the way through. Returns the loss."""
        inputs, heat, nuclei, areas = (torch.from_numpy(part).to(self.device) for part in batch)
        output = self._run(self.network.train(not self.recipe.fixed_norms), inputs)
        loss = heat_loss(output[:, :2], heat, self.recipe.sum_weight)
        if output.shape[1] > 2:
            predicted = details.unpack(output[:, 2])
            loss = loss + details_loss(predicted, nuclei, areas)
            if self._teacher:
                with torch.no_grad():
                    taught = details.unpack(self._run(self._teacher, inputs)[:, 2])
                drift = nn.functional.l1_loss(
                    predicted[:, details.ELLIPSE], taught[:, details.ELLIPSE]
                )
                wanted = taught[:, details.AREAS].sigmoid()
                loss = loss + _ELLIPSE_WEIGHT * 3 * drift + _area_loss(predicted, wanted)
        self.optimiser.zero_grad()
        torch.autograd.backward(100 * loss)
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        self.optimiser.param_groups[0]["lr"] = self.recipe.rate_at(progress)
        self.optimiser.step()
        return loss.item()

    def _run(self, network: nn.Module, inputs: Tensor) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self._half):
            output: Tensor = network(inputs.permute(0, 3, 1, 2))
        return output.float()


def heat_loss(predicted: Tensor, wanted: Tensor, sum_weight: float) -> Tensor:
    """Of (n, 2, y, x) heat maps, against the three planes of `target_heat`."""
    known = ~wanted.isnan()
    planes = torch.cat([predicted, predicted.sum(1, keepdim=True)], dim=1)
    losses = nn.functional.huber_loss(planes * known, wanted.nan_to_num(), reduction="none")
    # Where the class is not known, the sum is all that there is to learn from.
    total = (losses[:, 2] * torch.where(known[:, 0], sum_weight, sum_weight + 0.5)).mean()
    return (losses[:, :2].mean() + total) / known[:, 2].float().mean().clamp(min=0.1)


def details_loss(predicted: Tensor, nuclei: Tensor, areas: Tensor) -> Tensor:
    """Of (n, COUNT, y / 4, x / 4) details, against those parts of a `Batch`."""
    size = details.STEP_PX * predicted.new_tensor([predicted.shape[3], predicted.shape[2]])
    places = (2 * nuclei[..., :2] / size - 1).nan_to_num()[:, None]
    at = nn.functional.grid_sample(predicted, places, padding_mode="border", align_corners=False)
    at = at[:, :, 0].transpose(1, 2)
    allowed, ellipse = nuclei[..., 2:5].nan_to_num(1), nuclei[..., 5:]
    # A sheet of lymphocytes has ten times the nuclei of a tumour, and must not outweigh it.
    counts = (~nuclei[..., :1].isnan()).sum(1, keepdim=True)
    weights = (1 / (60 * (counts + 20)).sqrt() / len(nuclei))[..., 0]
    chance = (at[..., details.TYPES].softmax(-1) * allowed).sum(-1)
    type_loss = -(weights * (0.99 * chance + 0.01).log()).sum()
    error = (at[..., details.ELLIPSE] - ellipse.nan_to_num()).abs() * ~ellipse.isnan()
    ellipse_loss = (weights * (error @ predicted.new_tensor([1, 0.3, 0.3]))).sum()
    return _TYPE_WEIGHT * type_loss + _ELLIPSE_WEIGHT * ellipse_loss + _area_loss(predicted, areas)


def _area_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    logits, known = predicted[:, details.AREAS], (~wanted.isnan()).float()
    loss = nn.functional.binary_cross_entropy_with_logits(logits, wanted.nan_to_num(), known)
    return 2 * _AREA_WEIGHT * loss
