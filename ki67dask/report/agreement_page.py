"""The page on how ki67dask's scores agree with a pathologist's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ki67dask.report.charts import figure_url, new_plot
from ki67dask.report.html import render
from ki67dask.report.svg import BLUE, GREY, ORANGE
from ki67dask.scoring.grades import shown

_WORST = 10
COMPARED = {"ki67_percent": "global index", "hotspot_percent": "hot spot"}


def agreement_page(
    figures: dict[str, Any], rows: list[dict[str, Any]], link: Callable[[int], str | None]
) -> str:
    """`link` gives the address of a row's report."""
    column = figures["compared"]
    ours, manual = np.array([(row[column], row["manual_percent"]) for row in rows]).T
    worst = np.argsort(-np.abs(ours - manual), kind="stable")[:_WORST].tolist()
    return render(
        "agreement.html",
        figures=figures,
        shown=shown,
        compared=COMPARED[column],
        scatter=_scatter(ours, manual, COMPARED[column]),
        bland_altman=_bland_altman(ours, manual, figures),
        worst=[rows[number] | {"link": link(number)} for number in worst],
        renamed=[row for row in rows if row["slide"] != row["manual_slide"]],
    )


def _scatter(ours: NDArray[np.float64], manual: NDArray[np.float64], compared: str) -> str:
    figure, axes = new_plot(4.8, 4.6)
    top = max(1.06 * ours.max(), 1.06 * manual.max(), 1)
    axes.plot((0, top), (0, top), color=GREY)
    axes.scatter(manual, ours, 22, BLUE, alpha=0.75, zorder=3, clip_on=False)
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="Manual (%)", ylabel=f"ki67dask, {compared} (%)")
    return figure_url(figure)


def _bland_altman(
    ours: NDArray[np.float64], manual: NDArray[np.float64], figures: dict[str, Any]
) -> str:
    figure, axes = new_plot(4.8, 4.6)
    axes.axhline(0, color=GREY)
    for key, style in (("bias", "-"), ("limit_low", "--"), ("limit_high", "--")):
        axes.axhline(figures[key], color=ORANGE, linestyle=style)
    axes.scatter((ours + manual) / 2, ours - manual, 22, BLUE, alpha=0.75, zorder=3)
    axes.set(xlabel="Mean of the two (%)", ylabel="ki67dask minus manual (points)")
    return figure_url(figure)
