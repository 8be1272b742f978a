import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.figures import accuracy, number, print_table, warn_of_missing


def evaluate(
    manifest: options.Manifest,
    points: options.PointsFile,
    model: options.ModelFile = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save the figures, and pictures of the mistakes.")
    ] = None,
    as_json: options.AsJson = False,
    mpp: options.Mpp = None,
    cells: options.Cells = "tumour",
    dab_cutoff: options.DabCutoff = None,
    workers: options.Workers = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Measure a model against nuclei that you have marked.

    Example: ki67dask evaluate manifest.csv points.csv --out evaluation
    """
    from ki67dask.cli.terminal import terminal

    settings = ki67dask.Settings(
        model=model, cells=cells, dab_cutoff=dab_cutoff, device=device, precision=precision
    )
    with terminal() as watcher:
        result = ki67dask.evaluate(
            manifest, points, out=out, mpp=mpp, settings=settings, workers=workers, watcher=watcher
        )
    if as_json:
        print(json.dumps(result, indent=1))
        return

    def line(figures: dict[str, Any]) -> str:
        error, bias = figures["pixel_error"], figures["pixel_bias"]
        pixels = number(error, ".1f", 8) + number(bias, "+.1f", 7)
        return f"{accuracy(figures)}{pixels}  {figures.get('message', '')}"

    rows = [(image["slide"], line(image)) for image in result["images"]]
    print_table([*rows, ("pooled", line(result["pooled"]))], (" pixel ratio", "   error   bias"))
    warn_of_missing(result["pooled"])
    print(
        f"Mistakes: {out / 'overlays'}" if out else "For pictures of the mistakes, add --out DIR."
    )
