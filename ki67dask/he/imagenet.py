"""The ImageNet weights that training starts from, and the scaling of pixels that they expect."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from ki67dask.errors import UsageError
from ki67dask.storage.locations import Location

if TYPE_CHECKING:
    from ki67dask.he.resnet import ResNet18

REPOSITORY, FILE = "timm/resnet18.a1_in1k", "model.safetensors"
SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # from the repository's config.json
MOST_BYTES = 200 * 10**6  # ResNet18 takes 47 MB
_REMEDY = f"download {FILE} from https://huggingface.co/{REPOSITORY}, and give it to --weights"


def input_table() -> NDArray[np.float32]:
    """(256, 3): the network's input for each level of red, green and blue."""
    return np.asarray((np.arange(256)[:, None] / 255 - MEAN) / DEVIATION, np.float32)


def download() -> Path:
    """The published weights, from Hugging Face's cache if they are there."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, FILE)
    try:
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(REPOSITORY, FILE, token=False)
        )
    except Exception as error:  # Its HTTP library's errors have no common base class.
        raise UsageError(
            f"The ImageNet weights could not be fetched ({type(error).__name__}); {_REMEDY}."
        ) from error


def imagenet_network(file: Location | None = None) -> tuple[ResNet18, str]:
    """ResNet18 with the weights in `file` or the published ones, and the name of their source."""
    from safetensors.torch import load

    from ki67dask.he.resnet import ResNet18

    path, network = file or download(), ResNet18(1000)
    if not path.is_file():
        raise UsageError(f"There is no file at {path}; {_REMEDY}.")
    try:
        content = path.read_bytes() if path.stat().st_size <= MOST_BYTES else b""
        network.load_state_dict(load(content))
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise UsageError(
            f"{path} does not hold an ImageNet ResNet18 as safetensors (a .pth or .bin file is "
            f"never read, since it can run code); {_REMEDY}."
        ) from error
    sha256 = hashlib.sha256(content).hexdigest()
    return network.eval(), REPOSITORY if sha256 == SHA256 else f"a file with SHA-256 {sha256}"
