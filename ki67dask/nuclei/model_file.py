"""A model file: UV-Net weights in safetensors, with the shape, scale and threshold that they need.

Reading the header needs no PyTorch, so a client can check a model without importing it.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, deserialize

from ki67dask.errors import UsageError
from ki67dask.inference.model_header import NUCLEI, read_header
from ki67dask.nuclei.shape import Shape
from ki67dask.storage.files import replace_bytes
from ki67dask.storage.locations import AnyPath, Location, locate

if TYPE_CHECKING:
    from ki67dask.nuclei.uvnet import UVNet

PLAIN_VERSION, FORMAT_VERSION = 1, 2  # A typed network needs the second.
BUNDLED_MODEL = Path(__file__).parent / "models" / "uvnet-typed.safetensors"


@dataclass(frozen=True)
class Model:
    """A model file's header. It is small, so tasks carry it and workers load the weights."""

    file: Location | None  # None for the bundled one, which each worker has in its own place
    sha256: str
    shape: Shape
    mpp: float
    threshold: float
    trained_on: str
    typed: bool

    @property
    def path(self) -> Location:
        return self.file or BUNDLED_MODEL

    @property
    def fingerprint(self) -> str:
        return self.sha256

    def network(self) -> UVNet:
        """The network with its weights, ready to predict."""
        from safetensors.torch import load

        from ki67dask.nuclei.uvnet import UVNet

        content = self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise UsageError(f"The model {self.path} changed during the run. Run again.")
        network = UVNet(self.shape, typed=self.typed)
        try:
            network.load_state_dict(load(content))
        except RuntimeError as error:
            raise _not_a_model(self.path) from error
        return network.eval()


def open_model(path: AnyPath | None = None) -> Model:
    """Read a model file's header; the bundled model's by default."""
    path = locate(path or BUNDLED_MODEL)
    if not path.is_file():
        raise UsageError(f"There is no model file at {path}. Check the path given to --model.")
    try:
        header = read_header(path, NUCLEI)
        if header["format_version"] > FORMAT_VERSION:
            raise UsageError(f"The model {path} is from a newer ki67dask. Upgrade ki67dask.")
        content = path.read_bytes()
        deserialize(content)  # It raises if the file is cut short.
        return Model(
            None if path == BUNDLED_MODEL else path,
            hashlib.sha256(content).hexdigest(),
            Shape(**header["shape"]),
            float(header["mpp"]),
            float(header["threshold"]),
            str(header["trained_on"]),
            typed=header["format_version"] > PLAIN_VERSION,
        )
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise _not_a_model(path) from error


def save_model(
    network: UVNet, path: Location, *, mpp: float, threshold: float, trained_on: str
) -> Model:
    """Write a model file. `mpp` is the pixel size that the network was trained at."""
    from safetensors.torch import save

    header = {
        "format_version": FORMAT_VERSION if network.typed else PLAIN_VERSION,
        "shape": asdict(network.shape),
        "mpp": mpp,
        "threshold": threshold,
        "trained_on": trained_on,
    }
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    replace_bytes(path, save(weights, {NUCLEI: json.dumps(header)}))
    return open_model(path)


def _not_a_model(path: Location) -> UsageError:
    return UsageError(
        f"{path} is not a ki67dask model. Give a .safetensors file that ki67dask wrote, "
        "or leave out --model to use the bundled one."
    )
