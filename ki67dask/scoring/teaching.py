"""A small classifier of cell types, taught by a few dabs on the stored measurements.

It corrects the model. A multinomial logistic regression proposes a change of type, which is made
only if the regression is sure, and if the user made the same change to nuclei that look alike.
"""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ki67dask.cell_types import CellType
from ki67dask.errors import UsageError
from ki67dask.inference.model_header import CELL_TYPES, read_header
from ki67dask.scoring.type_features import FEATURES, features_of
from ki67dask.storage.locations import Location

FORMAT_VERSION = 1
FEWEST_EXAMPLES = 10  # of a type
PENALTY = 3.0  # on the squares of the weights
# The chance that a new type needs: if the model was wrong about all of its dabs, and about none.
SURE = (0.6, 0.92)
# A change needs some corrections within a distance of the nucleus's features. That is shorter for
# a type that was not dabbed, since the regression has seen nothing that ought to keep it.
FEWEST_ALIKE, REACH, UNDABBED_REACH = 3, 3.5, 2.0
_MOST_EXAMPLES, _MOST_CORRECTIONS = 1500, 96  # that are used of one type, and of one change
_STEPS, _BATCH = 100, 2**13


@dataclass(frozen=True, eq=False)
class Examples:
    """Dabbed nuclei."""

    features: NDArray[np.float32]  # (n, `FEATURES`)
    own: NDArray[np.uint8]  # the model's types
    types: NDArray[np.uint8]  # the user's


@dataclass(frozen=True, eq=False)
class TypeClassifier:
    """From `teach` or `read_classifier`. It holds no name, place or picture."""

    weights: NDArray[np.float32]  # (`CellType`, `FEATURES`), with the intercept in the last place
    needed: NDArray[np.float32]  # the chance that each type needs
    reach: NDArray[np.float32]  # for the nuclei that the model gives each type
    corrections: NDArray[np.float32]  # the features of some nuclei that the user retyped
    changes: NDArray[np.uint8]  # (n, 2): the model's type of each of those, and the user's

    def types_of(self, nuclei: NDArray[np.void], mpp: tuple[float, float]) -> NDArray[np.uint8]:
        """The `CellType` of each of a slide's `MEASURED` records, which have the model's types."""
        types: NDArray[np.uint8] = nuclei["cell_type"].copy()
        if not len(nuclei):
            return types
        _require_sizes(nuclei)
        features = features_of(nuclei, mpp)
        for start in range(0, len(nuclei), _BATCH):
            self._correct(types[start : start + _BATCH], features[:, start : start + _BATCH])
        return types

    def _correct(self, types: NDArray[np.uint8], features: NDArray[np.float32]) -> None:
        own = types.copy()
        sure = _chances(self.weights, features) > self.needed[:, None]
        for old, new in permutations(range(len(CellType)), 2):
            rows = np.flatnonzero(sure[new] & (own == old))
            known, asked = self.corrections[(self.changes == (old, new)).all(1)], features[:, rows]
            squared = (known**2).sum(1)[:, None] - 2 * known @ asked + (asked**2).sum(0)
            types[rows[(squared < self.reach[old] ** 2).sum(0) >= FEWEST_ALIKE]] = new

    def to_bytes(self) -> bytes:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        header = {"format_version": FORMAT_VERSION, "checksum": self.checksum}
        return save(arrays, {CELL_TYPES: json.dumps(header)})

    @property
    def checksum(self) -> int:
        """Of the numbers alone. One damaged number would give wrong types, and no error."""
        return zlib.crc32(b"".join(array.tobytes() for array in vars(self).values()))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()


def examples_of(
    nuclei: NDArray[np.void], mpp: tuple[float, float], rows: ArrayLike, types: ArrayLike
) -> Examples:
    """The `rows` of a slide's `MEASURED` records that were dabbed, and their new `types`."""
    rows = np.asarray(rows, np.intp)
    _require_sizes(nuclei[rows])
    features = features_of(nuclei, mpp, rows).T if len(rows) else np.zeros((0, FEATURES), "f4")
    return Examples(features, nuclei["cell_type"][rows], np.full(len(rows), types, np.uint8))


def teach(examples: Sequence[Examples]) -> TypeClassifier:
    """From the dabs of one slide or many. Their order makes no difference."""
    given = np.concatenate([np.zeros(0, np.uint8), *(one.types for one in examples)])
    counts = np.bincount(given, minlength=len(CellType))
    _require_enough(counts)
    features = np.concatenate([one.features for one in examples])
    own = np.concatenate([one.own for one in examples])
    order = np.lexsort((given, features.sum(axis=1)))
    order = order[counts[given[order]] >= FEWEST_EXAMPLES]
    features, own, given = features[order], own[order], given[order]
    learnt = np.concatenate([_some(given == kind, _MOST_EXAMPLES) for kind in CellType])
    changed = np.concatenate(
        [
            _some((own == old) & (given == new), _MOST_CORRECTIONS)
            for old, new in permutations(CellType, 2)
        ]
    )
    weights = _fit(features[learnt].T, given[learnt])
    agreed = (own == CellType.TUMOUR) == (given == CellType.TUMOUR)
    right = np.bincount(given, agreed, len(CellType)) / counts.clip(1)
    needed = np.interp(right, (0, 1), SURE).astype(np.float32)
    reach = np.where(counts < FEWEST_EXAMPLES, UNDABBED_REACH, REACH).astype(np.float32)
    return TypeClassifier(
        weights, needed, reach, features[changed], np.column_stack([own, given])[changed]
    )


def _require_sizes(nuclei: NDArray[np.void]) -> None:
    if np.isnan(nuclei["area_um2"]).any():
        raise UsageError(
            "Cell types are taught from the sizes and shapes of nuclei, which this slide's model "
            "does not measure; score it with the bundled model, or one fine-tuned from that."
        )


def _require_enough(counts: NDArray[np.intp]) -> None:
    tumour, others = counts[CellType.TUMOUR], counts[1:].max()
    wanted = ["tumour"] if tumour < FEWEST_EXAMPLES else []
    wanted += ["lymphocytes, stroma or normal epithelium"] if others < FEWEST_EXAMPLES else []
    if wanted:
        raise UsageError(
            f"Teaching needs {FEWEST_EXAMPLES} nuclei of tumour and {FEWEST_EXAMPLES} of one other "
            f"type, and has {tumour:,} and {others:,}; dab more {', and more '.join(wanted)}."
        )


def _some(chosen: NDArray[np.bool_], most: int) -> NDArray[np.intp]:
    """Their rows, or an even sample of them."""
    rows = np.flatnonzero(chosen)
    return rows.take(np.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=np.intp))


def _chances(weights: NDArray[np.floating], features: NDArray[np.floating]) -> NDArray[np.floating]:
    """(`CellType`, n), for `features` of (`FEATURES`, n).

    The setting is left out: a few dabs show too few settings to learn a trend from.
    """
    logits = weights[:, :-1] @ features[:-1] + weights[:, -1:]
    odds = np.exp(logits - logits.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def _fit(features: NDArray[np.float32], given: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Each type weighs the same, however much of it was dabbed.

    scikit-learn would do, but takes a second to load, while the user waits.
    """
    counts, kinds = np.bincount(given), np.eye(len(CellType))
    shares = len(given) / np.count_nonzero(counts) / counts[given]
    middle = features[:-1].mean(axis=1, dtype=float)
    inputs = np.vstack([features[:-1] - middle[:, None], np.ones(len(given))])
    # Böhning's bound on the curvature: steps by it never overshoot.
    step = np.linalg.inv((inputs * shares) @ inputs.T / 2 + PENALTY * np.eye(len(inputs)))
    weights = last = np.zeros((len(CellType), len(inputs)))
    for number in range(_STEPS):
        ahead = weights + number / (number + 3) * (weights - last)  # Nesterov's momentum
        errors = (kinds[:, given] - _chances(ahead, inputs)) * shares
        last, weights = weights, ahead + (errors @ inputs.T - PENALTY * ahead) @ step
    weights[:, -1] -= weights[:, :-1] @ middle
    return weights.astype(np.float32)


def read_classifier(path: Location) -> TypeClassifier:
    if not path.is_file():
        raise UsageError(f"There is no file at {path}; check the path given to --cell-types.")
    damaged = UsageError(
        f"{path} is not a file of taught cell types, or is damaged; give the file that the viewer "
        "saved after teaching."
    )
    try:
        header = read_header(path, CELL_TYPES)
        if header["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{path} is from a newer ki67dask; upgrade ki67dask.")
        classifier = TypeClassifier(**load(path.read_bytes()))
        if header["checksum"] != classifier.checksum:
            raise damaged
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged from error
    return classifier
