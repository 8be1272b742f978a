"""Charts by Matplotlib, made without pyplot, so that they need no display or global state."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ki67dask.report.pictures import data_url
from ki67dask.report.svg import BLUE, ORANGE


def figure_png(figure: Figure, **options: int) -> bytes:
    """`options` are those of Pillow's PNG writer."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, pil_kwargs=options)
    return png.getvalue()


def figure_url(figure: Figure) -> str:
    return data_url(figure_png(figure, compress_level=3), "png")


def new_plot(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    axes = figure.add_axes((0.14, 0.16, 0.82, 0.8))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def write_training_curves(
    path: Path, history: Sequence[Mapping[str, float]], *, kept_step: float
) -> None:
    figure = Figure((10, 3.6), layout="constrained")
    loss, f1 = figure.subplots(1, 2)
    steps = [entry["step"] for entry in history]
    for name, colour in (("training", BLUE), ("validation", ORANGE)):
        values = [entry.get(f"{name}_loss", np.nan) for entry in history]
        loss.plot(steps, values, color=colour, marker="o", label=name)
    f1.plot(steps, [entry["f1"] for entry in history], color=ORANGE, marker="o")
    for axes, label in ((loss, "Huber loss"), (f1, "validation F1, mean of both classes")):
        axes.axvline(kept_step, color="black", linewidth=1, linestyle="--", label="weights kept")
        axes.set(xlabel="step", ylabel=label)
    loss.legend(frameon=False)
    figure.savefig(path, dpi=110)
