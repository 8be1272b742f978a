"""Train ResNet18 to tell low Ki67 from high on H&E patches, and test it."""

from __future__ import annotations

import math
import time
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ki67dask.cohort.watcher import Watcher
from ki67dask.errors import UsageError
from ki67dask.he.dataset import CLASSES, SPLITS, Dataset, open_dataset
from ki67dask.he.imagenet import imagenet_network
from ki67dask.he.model_file import Card, save_classifier
from ki67dask.inference.routing import DeviceChoice
from ki67dask.storage.files import make_writable_folder, replace_text
from ki67dask.storage.locations import AnyPath, locate
from ki67dask.storage.stamped import FORMAT_VERSION, versions, write_stamped

_WRITING_S = 4  # seconds to write the model and the report


def he_train(
    dataset: AnyPath,
    out: AnyPath,
    *,
    weights: AnyPath | None = None,
    epochs: int = 500,
    minutes: float | None = None,
    seed: int = 0,
    shuffle_labels: bool = False,
    device: DeviceChoice = "auto",
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Train a classifier, and write it to `out`, with `.metrics.json` and `.report.html` beside it.

    Parameters
    ----------
    dataset : The folder that `he_dataset` wrote.
    weights : An ImageNet ResNet18 as safetensors; by default timm's, from Hugging Face.
    epochs : The most to run. Training stops sooner once the validation loss has stopped falling.
    minutes : Stop training in time to finish within this. Such a run is not repeatable.
    shuffle_labels : A control. The train and validation labels are shuffled, and the test labels
        are not, so the test figures show what chance gives. `he_predict` refuses the model.

    Returns
    -------
    What the JSON file holds: the figures of `train`, `validation` and `test`, each with its
    `baseline`, and how they were made.

    Examples
    --------
    >>> figures = ki67dask.he_train("dataset", "new", weights="random.safetensors", epochs=1)
    >>> figures["labels"]
    'model-derived'
    """
    began, watcher, out = time.monotonic(), watcher or Watcher(), locate(out)
    if seed < 0 or epochs < 1 or not (minutes is None or minutes > 0):
        raise UsageError("--minutes and --epochs must be above 0, and --seed 0 or more.")
    data = open_dataset(dataset)
    rows = _labelled_rows(data)
    reports = [out.parent / f"{out.name}.{end}" for end in ("metrics.json", "report.html")]

    def refuse_to_overwrite() -> None:
        if taken := [str(path) for path in (out, *reports) if path.exists()]:
            raise UsageError(f"Give --out another name, or delete {' and '.join(taken)}.")

    refuse_to_overwrite()
    make_writable_folder(out.parent)

    from ki67dask.he.metrics import split_metrics
    from ki67dask.he.training import BATCH, Learner, Split, fit_classifier
    from ki67dask.inference.device import training_device
    from ki67dask.report.he_pages import training_page

    device_name = training_device(device)
    network, start = imagenet_network(locate(weights) if weights else None)
    learner, rng = Learner(network, data.read, device_name), np.random.default_rng(seed)
    high, patients = (data.table.label == "high").to_numpy(bool), data.table.patient.to_numpy(str)
    splits = {name: Split(own, high[own]) for name, own in rows.items()}
    if shuffle_labels:
        for name in ("train", "validation"):
            splits[name] = Split(rows[name], rng.permutation(splits[name].high))
    watcher.note(
        f"Training on {len(rows['train']):,} patches on the {device_name}, with "
        f"{len(rows['validation']):,} to choose the weights and {len(rows['test']):,} to test."
    )

    timing, sample = time.monotonic(), rows["train"][:BATCH]
    learner.logits(sample)
    patch_s = (time.monotonic() - timing) / len(sample)
    # Time reserved for the last step, its validation, and the figures.
    reserve = patch_s * (2 * BATCH + len(rows["validation"]) + sum(map(len, rows.values())))
    deadline = began + 60 * (minutes or math.inf) - reserve - _WRITING_S
    if deadline < time.monotonic():
        watcher.note("Evaluation will take all the time, leaving none to train; raise --minutes.")
    log = fit_classifier(
        learner,
        splits["train"],
        splits["validation"],
        epochs=epochs,
        deadline=deadline,
        rng=rng,
        progress=watcher.progress,
    )

    figures = {}
    for done, (name, split) in enumerate(splits.items()):
        watcher.progress("Measuring the splits", done, len(splits))
        figures[name] = split_metrics(split.high, learner.logits(split.rows), patients[split.rows])
    card = Card(
        data.patch_px,
        data.mpp,
        data.low,
        data.high,
        data.min_cover,
        data.split_by,
        shuffle_labels,
        figures["train"]["patients"],
        figures["test"]["patients"],
        figures["test"]["balanced_accuracy"],
    )
    refuse_to_overwrite()  # Another run may have taken the name since.
    result = {
        "ki67dask_format": FORMAT_VERSION,
        "labels": "model-derived",
        **figures,
        "model": asdict(card) | {"sha256": save_classifier(network, out, card).sha256},
        "dataset_fingerprint": data.fingerprint,
        "start": start,
        "seed": seed,
        "device": device_name,
        **asdict(log),
        "versions": versions(),
    }
    write_stamped(reports[0], result)
    replace_text(reports[1], training_page(out.name, result))
    return result


def _labelled_rows(data: Dataset) -> dict[str, NDArray[np.intp]]:
    """Each split's positions in the table, less the patches between the cut-offs."""
    table = data.table
    if not data.split_by:
        raise UsageError(
            f"{data.path} has too few patients to be split, so there is no test set; "
            "add patients, or see `ki67dask he dataset --help` for a split by regions."
        )
    missing = [
        f"the {split} split has no {label} patch"
        for split in SPLITS
        for label in CLASSES
        if not ((table.split == split) & (table.label == label)).any()
    ]
    if missing:
        raise UsageError(
            f"Each split needs both classes, but in {data.path} {' and '.join(missing)}. Make the "
            f"data set again with more patients, or with cut-offs that suit them: now, low is "
            f"below {data.low:g}% and high is above {data.high:g}%."
        )
    labelled = table.label.isin(CLASSES)
    return {split: np.flatnonzero(labelled & (table.split == split)) for split in SPLITS}
