"""Train UV-Net on a lab's own marked nuclei."""

import hashlib
import time
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ki67dask.analysis.marked_slides import MarkedSlide, marked_slide, read_fields
from ki67dask.analysis.model_comparison import doubt_of_gain
from ki67dask.cluster.tasks import computing_on
from ki67dask.cohort.inputs import Input, Inputs
from ki67dask.cohort.marked import gather_marked
from ki67dask.cohort.watcher import Watcher
from ki67dask.errors import SlideError, UsageError
from ki67dask.inference.routing import DeviceChoice
from ki67dask.nuclei.levels import Restaining
from ki67dask.nuclei.marked_examples import MarkedField
from ki67dask.nuclei.model_file import open_model, save_model
from ki67dask.nuclei.shape import Shape
from ki67dask.scoring.patients import NOBODY
from ki67dask.slides.opener import open_slide
from ki67dask.slides.region import read_region
from ki67dask.slides.resampling import ANALYSIS_MPP
from ki67dask.storage.files import make_writable_folder, replace_bytes, replace_text
from ki67dask.storage.locations import AnyPath
from ki67dask.storage.tables import csv_text

SCRATCH_STEPS = 20_000
_HISTORY = ("step", "training_loss", "validation_loss", "f1", "threshold")


def train(
    manifest: Input,
    points: AnyPath | None = None,
    out: str | PathLike[str] | None = None,
    *,
    slides: "Inputs | None" = None,
    start: str | PathLike[str] | Shape | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    mpp: float | None = None,
    device: DeviceChoice = "auto",
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Train a model on marked fields, and write it to `out`, with its curves beside it.

    Unless held-out marks show that fine-tuning helped, `out` is a copy of the starting model.
    A training that was interrupted goes on from its checkpoint when called again.

    Parameters
    ----------
    manifest, points : The slides and their marks. Or, with no `points`, the output folder of
        `score`: its fields that were marked as fully corrected in the viewer are the marks.
    slides : With such a folder, where to find slides that have moved since they were scored.
    start : A model file to fine-tune (the bundled one by default), or a `Shape` to train afresh.
    minutes : The most that the call may take. A run that the clock cuts short is not repeatable.

    Returns
    -------
    The figures on the held-out fields `before` (of the starting model, or of the bundled one if
    there is none), `trained` (of the new model) and `after` (of the one in `out`). `improved` says
    whether the new model is shown to be better, and `doubt` why not. `limit` is what ended the
    training: "minutes", "steps" or "marks". Also `held_out`, `held_out_marks`, `held_out_percents`,
    `split_by`, `steps`, `planned_steps`, `kept_step`, `threshold` and `curves`.

    Examples
    --------
    >>> ki67dask.train("manifest.csv", "points.csv", "lab.safetensors", steps=2)["steps"]
    2
    """
    if out is None:
        raise UsageError('Name the new model, as in train("results", out="lab.safetensors").')
    began, watcher, out = time.monotonic(), watcher or Watcher(), Path(out)
    from_scratch = isinstance(start, Shape)
    if seed < 0 or not all(limit is None or limit > 0 for limit in (steps, minutes)):
        raise UsageError("--minutes and --steps must be above 0, and --seed 0 or more.")
    if out.exists():
        raise UsageError(f"{out} exists; give --out another name, or delete it.")
    old = open_model(None if start is None or isinstance(start, Shape) else Path(start))
    marked = _with_patients(open_marked(manifest, points, mpp=mpp, slides=slides))
    make_writable_folder(out.parent)

    import torch

    from ki67dask.analysis.fitting import (
        MIN_HELD_OUT,
        Fitting,
        compare_network,
        counted_marks,
        figures_of,
        split_fields,
    )
    from ki67dask.inference.device import training_device
    from ki67dask.nuclei.training import FINE_TUNING, FROM_SCRATCH, Trainer
    from ki67dask.nuclei.uvnet import UVNet
    from ki67dask.report.charts import write_training_curves

    device_name = training_device(device)
    scale = ANALYSIS_MPP if from_scratch else old.mpp
    typed = old.typed and not from_scratch
    with computing_on(None):
        fields = [one for slide in marked for one in read_fields(slide, mpp=scale, typed=typed)]
    training, validation, split_by = split_fields(fields, seed=seed, least=MIN_HELD_OUT)
    held_out = list(dict.fromkeys(field.slide for field in validation))
    marks = sum(len(counted_marks(field)) for field in training)
    held_out_marks = sum(len(counted_marks(field)) for field in validation)
    if from_scratch and all(np.isnan(counted_marks(field)["positive"]).all() for field in training):
        raise UsageError(
            "A new network cannot learn positive from negative, since no mark is labelled as "
            "either; label the marks, or leave out --from-scratch."
        )
    limit = "steps" if steps or from_scratch else "marks"
    steps = steps or (SCRATCH_STEPS if from_scratch else fine_tuning_steps(marks))
    watcher.note(
        f"Training on {marks:,} marks, on the {device_name}; "
        f"{held_out_marks:,} are held out, by {split_by}."
    )

    measuring = time.monotonic()
    for_old = fields
    if old.typed != typed:  # The two kinds of network scale their input differently.
        for_old = [replace(field, how=Restaining(field.stains)) for field in fields]
    by_old = compare_network(old.network(), old.threshold, for_old, device_name, mpp=scale)
    # Time reserved for the lessons, the last validation, the comparison and the curves.
    reserve = 3 * (time.monotonic() - measuring) + 6
    seconds = minutes and max(60 * minutes - (time.monotonic() - began) - reserve, 1)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = UVNet(start) if isinstance(start, Shape) else old.network()
    teacher = old.network() if typed else None
    recipe = FROM_SCRATCH if from_scratch else FINE_TUNING
    trainer = Trainer(network, recipe, device_name, teacher=teacher)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    settings = [asdict(network.shape), from_scratch or old.sha256, steps, minutes, seed]
    key = _checkpoint_key(fields, settings)
    state = Fitting(trainer, training, validation, scale, seed, (checkpoint, key)).run(
        steps=steps,
        seconds=seconds,
        on_step=lambda _, progress: watcher.progress("Training, %", int(100 * progress), 100),
    )
    threshold = state.best["threshold"]
    by_new = compare_network(network, threshold, fields, device_name, mpp=scale)
    before, trained = (figures_of(model[name] for name in held_out) for model in (by_old, by_new))
    doubt = doubt_of_gain(by_old, by_new, held_out)
    keeps_new = from_scratch or not doubt
    kept_step = state.best["step"] if keeps_new else 0
    replace_text(out.with_name(f"{out.name}.history.csv"), csv_text(_HISTORY, state.history))
    curves = out.with_name(f"{out.name}.curves.png")
    write_training_curves(curves, state.history, kept_step=kept_step)
    source = f"{marks:,} marked nuclei"
    trained_on = source if from_scratch else f"{old.trained_on}, then {source}"
    if keeps_new:
        save_model(network.cpu(), out, mpp=scale, threshold=threshold, trained_on=trained_on)
    else:
        replace_bytes(out, old.path.read_bytes())
    checkpoint.unlink()
    return {
        "before": before,
        "trained": trained,
        "after": trained if keeps_new else before,
        "improved": not doubt,
        "doubt": doubt,
        "held_out": held_out,
        "held_out_marks": held_out_marks,
        "held_out_percents": [by_old[name].marked.percent for name in held_out],
        "split_by": split_by,
        "limit": "minutes" if state.step < steps else limit,
        "steps": state.step,
        "planned_steps": steps,
        "kept_step": kept_step,
        "threshold": threshold if keeps_new else old.threshold,
        "curves": curves,
    }


def open_marked(
    manifest: Input, points: AnyPath | None, *, mpp: float | None, slides: "Inputs | None" = None
) -> list[MarkedSlide]:
    given, marked = gather_marked(manifest, points, mpp=mpp, slides=slides), []
    try:
        for entry in given.entries:
            slide = open_slide(entry.path, mpp=entry.mpp)
            region = read_region(entry.roi).on(slide) if entry.roi else None
            marks = given.marks[entry.name]
            marked.append(
                marked_slide(entry.name, entry.patient, slide, region, marks, given.source)
            )
    except SlideError as error:
        raise UsageError(str(error)) from error
    return marked


def _with_patients(slides: list[MarkedSlide]) -> list[MarkedSlide]:
    """Rows that share an image get one patient, so that the split cannot part them."""
    by_image: dict[str, list[MarkedSlide]] = {}
    for one in slides:
        by_image.setdefault(one.slide.content_hash, []).append(one)
    patients = {}
    for image, rows in by_image.items():
        named = {one.patient.casefold() for one in rows} - NOBODY
        if len(named) > 1:
            raise UsageError(
                f"{', '.join(one.name for one in rows)} are one image under different patients, so "
                "it could be both learnt from and tested on; give them one patient."
            )
        patients[image] = max(named, default=image if len(rows) > 1 else "")
    return [replace(one, patient=patients[one.slide.content_hash]) for one in slides]


def fine_tuning_steps(marks: int) -> int:
    """A long run overfits a few fields, and a small validation set is too noisy to stop it."""
    return min(max(marks // 2, 300), 4000)


def _checkpoint_key(fields: list[MarkedField], settings: list[Any]) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for field in fields:
        digest.update(repr((field.slide, field.patient)).encode())
        for array in (field.rgb, field.marked, field.marks):
            digest.update(array.tobytes())
    return digest.hexdigest()
