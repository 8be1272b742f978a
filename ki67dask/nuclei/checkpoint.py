"""Training state on disk, so that an interrupted run can resume. Nothing is pickled."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ki67dask.nuclei.training import Trainer
from ki67dask.storage.files import replace_bytes

FORMAT_VERSION = 1


@dataclass
class TrainingState:
    """The progress of a training run."""

    step: int = 0
    seconds: float = 0.0
    # At each validation: step, training_loss, validation_loss, f1, threshold.
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def best(self) -> dict[str, float]:
        return max(self.history, key=lambda entry: entry["f1"])


def save_checkpoint(
    path: Path, key: str, trainer: Trainer, state: TrainingState, best: dict[str, Tensor]
) -> None:
    tensors = {f"now/{name}": value for name, value in trainer.network.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in best.items()}
    for index, moments in trainer.optimiser.state_dict()["state"].items():
        tensors |= {f"adam/{index}/{name}": value for name, value in moments.items()}
    header = {"format_version": FORMAT_VERSION, "key": key, "standing": asdict(state)}
    packed = {name: value.cpu().contiguous() for name, value in tensors.items()}
    replace_bytes(path, save(packed, {"ki67dask_checkpoint": json.dumps(header)}))


def load_checkpoint(
    path: Path, key: str, trainer: Trainer
) -> tuple[TrainingState, dict[str, Tensor]] | None:
    """Restore `trainer`, and give the best weights so far; None unless saved under `key`."""
    groups: dict[str, dict[str, Tensor]] = {}
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["ki67dask_checkpoint"])
            if (header["format_version"], header["key"]) != (FORMAT_VERSION, key):
                return None
            for full_name in list(file.keys()):
                group, _, name = full_name.rpartition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(full_name).clone()
    except (OSError, SafetensorError, KeyError, TypeError):
        return None
    trainer.network.load_state_dict(groups["now"])
    for index, weight in enumerate(trainer.network.parameters()):
        # The fused optimiser needs its moments laid out in memory as their weights are.
        trainer.optimiser.state[weight] = {
            name: value.to(weight.device)
            if name == "step"
            else weight.detach().clone().copy_(value)
            for name, value in groups.get(f"adam/{index}", {}).items()
        }
    return TrainingState(**header["standing"]), groups["best"]
