import json
from typing import Annotated, Any

from typer import Context, Exit, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.figures import accuracy, number, print_table, warn_of_missing
from ki67dask.cli.forward import forward
from ki67dask.cli.output import warn
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def evaluate(
    context: Context,
    manifest: options.Manifest,
    points: options.PointsFile = None,
    model: options.ModelFile = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Save the figures, and pictures of the mistakes.")
    ] = None,
    as_json: options.AsJson = False,
    mpp: options.Mpp = None,
    slides: options.MovedSlides = None,
    cells: options.Cells = "tumour",
    dab_cutoff: options.DabCutoff = None,
    workers: options.Workers = None,
    remote: "ki67dask.Remote | None" = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Measure a model against nuclei that you have marked or corrected.

    Example: ki67dask evaluate manifest.csv points.csv --out evaluation
    """
    chosen = "model", "cells", "dab_cutoff", "device", "precision"
    settings = ki67dask.Settings(**{name: context.params[name] for name in chosen})
    omit = [*chosen, "as_json"]
    result = forward(context, ki67dask.evaluate, omit=omit, settings=settings, client=remote)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        _print(result, out)
    if points is None:
        warn("warning: Corrected fields flatter the model that they were corrected from.")
    for name, message in result["failed"].items():
        warn(f"error: {name} is in none of the figures. {message}")
    if result["failed"]:
        raise Exit(1)


def _print(result: dict[str, Any], out: str | None) -> None:
    def line(figures: dict[str, Any]) -> str:
        error, bias = figures["pixel_error"], figures["pixel_bias"]
        pixels = number(error, ".1f", 8) + number(bias, "+.1f", 7)
        return f"{accuracy(figures)}{pixels}  {figures.get('message', '')}"

    rows = [(image["slide"], line(image)) for image in result["images"]]
    print_table([*rows, ("pooled", line(result["pooled"]))], (" pixel ratio", "   error   bias"))
    warn_of_missing(result["pooled"])
    print(
        f"Mistakes: {out.rstrip('/')}/overlays"
        if out
        else "For pictures of the mistakes, add --out DIR."
    )
