"""A small classifier of cell types, taught by a few dabs on the stored measurements."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ki67dask.cell_types import CellType
from ki67dask.errors import UsageError
from ki67dask.inference.model_header import CELL_TYPES, read_header
from ki67dask.scoring.type_features import features_of
from ki67dask.storage.locations import Location

FORMAT_VERSION = 1
FEWEST_EXAMPLES = 10


@dataclass(frozen=True, eq=False)
class Examples:
    features: NDArray[np.float32]
    types: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class TypeClassifier:
    centres: NDArray[np.float32]
    types: NDArray[np.uint8]

    def types_of(self, nuclei: NDArray[np.void], mpp: tuple[float, float]) -> NDArray[np.uint8]:
        types: NDArray[np.uint8] = nuclei["cell_type"].copy()
        if len(nuclei):
            features = features_of(nuclei, mpp)
            distances = np.array([((features - one) ** 2).sum(axis=1) for one in self.centres])
            near = distances.min(axis=0) < 6
            types[near] = self.types[distances.argmin(axis=0)[near]]
        return types

    def to_bytes(self) -> bytes:
        return save(vars(self), {CELL_TYPES: json.dumps({"format_version": FORMAT_VERSION})})

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()


def examples_of(
    nuclei: NDArray[np.void], mpp: tuple[float, float], rows: ArrayLike, types: ArrayLike
) -> Examples:
    return Examples(features_of(nuclei, mpp)[np.asarray(rows, int)], np.asarray(types, np.uint8))


def teach(examples: Sequence[Examples]) -> TypeClassifier:
    types = np.concatenate([np.zeros(0, np.uint8), *(one.types for one in examples)])
    taught = [kind for kind in CellType if np.sum(types == kind) >= FEWEST_EXAMPLES]
    if len(taught) < 2:
        raise UsageError(f"Dab at least {FEWEST_EXAMPLES} nuclei of each of two types.")
    features = np.concatenate([one.features for one in examples])
    if np.isnan(features).any():
        raise UsageError("This model measures no sizes; score with the bundled model.")
    centres = [features[types == kind].mean(axis=0) for kind in taught]
    return TypeClassifier(np.array(centres), np.array(taught, np.uint8))


def read_classifier(path: Location) -> TypeClassifier:
    try:
        read_header(path, CELL_TYPES)
        return TypeClassifier(**load(path.read_bytes()))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a file of taught cell types, or is damaged.") from error
