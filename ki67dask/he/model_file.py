"""A classifier's file: ResNet18's weights in safetensors, with what it was trained on."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from safetensors import SafetensorError, deserialize

from ki67dask.errors import UsageError
from ki67dask.he.imagenet import MOST_BYTES
from ki67dask.inference.model_header import HE, read_header
from ki67dask.storage.files import replace_bytes
from ki67dask.storage.locations import AnyPath, Location, locate

if TYPE_CHECKING:
    from ki67dask.he.resnet import ResNet18

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Card:
    """The data set's settings, and the classifier's test results. It names no patient."""

    patch_px: int
    mpp: float
    low: float
    high: float
    min_cover: float
    split_by: str
    shuffled_labels: bool
    train_patients: int
    test_patients: int
    test_balanced_accuracy: float


@dataclass(frozen=True)
class Classifier:
    """A file's header. It is small, so tasks carry it and workers load the weights."""

    path: Location
    sha256: str
    card: Card

    def network(self) -> ResNet18:
        """The network, ready to give each patch's log odds of being high."""
        from safetensors.torch import load

        from ki67dask.he.resnet import ResNet18

        content, network = self.path.read_bytes(), ResNet18(1)
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise UsageError(f"The model {self.path} changed during the run. Run again.")
        try:
            network.load_state_dict(load(content))
        except RuntimeError as error:
            raise _not_a_classifier(self.path) from error
        return network.eval()


def open_classifier(path: AnyPath) -> Classifier:
    path = locate(path)
    if not path.is_file():
        raise UsageError(f"There is no model file at {path}. Check the path given to --model.")
    try:
        header = read_header(path, HE)
        if header["format_version"] > FORMAT_VERSION:
            raise UsageError(f"The model {path} is from a newer ki67dask. Upgrade ki67dask.")
        card = Card(**header["card"])
        if path.stat().st_size > MOST_BYTES or not (card.patch_px > 0 and card.mpp > 0):
            raise _not_a_classifier(path)
        deserialize(content := path.read_bytes())  # It raises if the file is cut short.
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise _not_a_classifier(path) from error
    return Classifier(path, hashlib.sha256(content).hexdigest(), card)


def save_classifier(network: ResNet18, path: Location, card: Card) -> Classifier:
    from safetensors.torch import save

    header = {"format_version": FORMAT_VERSION, "card": asdict(card)}
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    content = save(weights, {HE: json.dumps(header)})
    replace_bytes(path, content)
    return Classifier(path, hashlib.sha256(content).hexdigest(), card)


def _not_a_classifier(path: Location) -> UsageError:
    return UsageError(
        f"{path} is not an H&E classifier, or is damaged; give the file that "
        "`ki67dask he train` wrote."
    )
