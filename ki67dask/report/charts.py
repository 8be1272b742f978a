"""The report's charts. Figures are made without pyplot, so they need no display or global state."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ki67dask.report.pictures import data_url
from ki67dask.stains.palette import Cluster
from ki67dask.stains.patches import ENOUGH_COVER, PatchGrid

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#b8b8b8"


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


def centroid_pie(clusters: Sequence[Cluster]) -> str:
    figure, sizes = Figure((3.6, 3.6)), [sum(cluster.pixels.values()) for cluster in clusters]
    figure.add_axes((0.03, 0.03, 0.94, 0.94)).pie(
        sizes,
        # Thin slices' labels would overlap; the table beside the chart has them all.
        labels=[
            str(c.number) if n > 0.015 * sum(sizes) else ""
            for c, n in zip(clusters, sizes, strict=True)
        ],
        colors=np.divide([cluster.rgb for cluster in clusters], 255).tolist(),
        startangle=90,
        counterclock=False,
        wedgeprops={"edgecolor": "#555555", "linewidth": 0.5},
    )
    return figure_url(figure)


def patch_map(grid: PatchGrid, mpp: float) -> str:
    """The heat map of one patch size, and its histogram."""
    percent, enough = grid.percent, grid.cover >= ENOUGH_COVER
    stained = ~np.isnan(percent)
    # Patches with few cells give extreme ratios, which must not set the colour scale.
    judged = percent[enough & stained] if (enough & stained).any() else percent[stained]
    top = min(100, 5 * np.ceil(max(judged.max(initial=0), 5) / 5))
    figure = Figure((10, 3.9))
    heat = figure.add_axes((0.06, 0.14, 0.44, 0.82))
    bars = figure.add_axes((0.62, 0.14, 0.36, 0.82))
    side_mm = grid.patch_px * mpp / 1000
    extent = (0, percent.shape[1] * side_mm, percent.shape[0] * side_mm, 0)
    for shown, opacity in ((~enough, 0.25), (enough, 1.0)):
        values = np.where(shown, percent, np.nan)
        image = heat.imshow(
            values,
            "viridis",
            vmin=0,
            vmax=top,
            alpha=opacity,
            extent=extent,
            interpolation="nearest",
        )
    heat.set(xlabel="mm", xlim=(0, grid.bounds.width * mpp / 1000))
    heat.set_ylim(grid.bounds.height * mpp / 1000, 0)
    beyond = "max" if (percent[stained] > top).any() else "neither"
    figure.colorbar(image, ax=heat, extend=beyond, label="brown / (brown + blue), %")
    edges = np.linspace(0, max(top, 5 * np.ceil(percent[stained].max(initial=0) / 5)), 21)
    full, every = (np.histogram(percent[own], edges)[0] for own in (stained & enough, stained))
    bars.stairs(full, edges, fill=True, color=BLUE, label=f"cell cover {ENOUGH_COVER:.0%} or more")
    bars.stairs(every, edges, fill=True, color=GREY, label="less", zorder=0.5)
    bars.set(xlabel="brown / (brown + blue), %", ylabel="patches")
    bars.yaxis.set_major_locator(MaxNLocator(integer=True))
    bars.spines[["top", "right"]].set_visible(False)
    bars.margins(y=0.25)
    bars.legend(frameon=False, loc="upper right")
    return figure_url(figure)


def cutoff_curve(
    cutoffs: NDArray[np.floating], percent: NDArray[np.floating], index: float, chosen: float | None
) -> str:
    figure, axes = new_plot(5.6, 3.4)
    axes.plot(cutoffs, percent, color=ORANGE, label="index at this cut-off")
    axes.axhline(index, color=BLUE, linestyle="--", linewidth=1, label="reported index")
    if chosen is not None:
        axes.axvline(chosen, color="black", linewidth=1, label="your cut-off")
    axes.set(xlabel="least DAB optical density of a positive nucleus", ylabel="index, %")
    axes.set(xlim=(0, cutoffs[-1]), ylim=(0, None))
    axes.legend(frameon=False)
    return figure_url(figure)


def elbow_plot(curves: Mapping[str, Sequence[float]]) -> str:
    figure, axes = new_plot(5.6, 3.4)
    names = {"rgb": "RGB", "hsv": "HSV", "lab": "Lab"}
    for (space, left), marker in zip(curves.items(), "os^", strict=True):
        axes.plot(range(1, len(left) + 1), left, marker=marker, label=names[space])
    axes.set(xlabel="clusters (k)", ylabel="inertia, as a share of that at k = 1")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure_url(figure)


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
