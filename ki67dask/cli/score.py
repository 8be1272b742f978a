from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

import ki67dask
from ki67dask.cli.options import DabCutoff, Device, ModelFile, Mpp, Precision, Workers
from ki67dask.errors import UsageError


def score(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Slides, folders or manifests.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for tables and reports.")],
    mpp: Mpp = None,
    roi: Annotated[
        Path | None, Option(metavar="GEOJSON", help="Count only in these QuPath annotations.")
    ] = None,
    model: ModelFile = None,
    method: Annotated[
        Literal["both", "nuclei", "pixels"],
        Option(case_sensitive=False, help="Count nuclei, measure stained pixels, or both."),
    ] = "both",
    dab_cutoff: DabCutoff = None,
    k: Annotated[int, Option("--k", metavar="N", help="Colour clusters.")] = 6,
    colour_space: Annotated[
        Literal["hsv", "rgb", "lab"], Option(case_sensitive=False, help="Of the clusters.")
    ] = "hsv",
    assign: Annotated[
        list[str] | None,
        Option(metavar="N=CLASS", help="Class a cluster of the report yourself: 2=positive."),
    ] = None,
    elbow: Annotated[bool, Option("--elbow", help="Add the elbow plot to the report.")] = False,
    patch_px: Annotated[
        list[int] | None,
        Option(metavar="N", help="Patch side; may be repeated. [default: 224, 600]"),
    ] = None,
    block_px: Annotated[
        int, Option(metavar="N", help="Side of one task's block. It changes no result.")
    ] = 4096,
    workers: Workers = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Give each slide's Ki67 index, with a report.

    Example: ki67dask score slide.svs --out results
    """
    settings = ki67dask.Settings(
        method=method,
        model=model,
        dab_cutoff=dab_cutoff,
        k=k,
        colour_space=colour_space,
        assign=dict(map(_assignment, assign or [])),
        elbow=elbow,
        patch_px=tuple(patch_px or ki67dask.Settings.patch_px),
        block_px=block_px,
        device=device,
        precision=precision,
    )
    from ki67dask.cli.terminal import terminal

    with terminal() as watcher:
        scores = ki67dask.score(
            inputs, out, mpp=mpp, roi=roi, settings=settings, workers=workers, watcher=watcher
        )
    folders = scores.folder[scores.status != "failed"].tolist()
    if folders:
        print(f"Table: {out / 'scores.csv'}")
        print(f"Report: {out / (folders[0] if len(folders) == 1 else '<slide>') / 'report.html'}")
    if len(folders) < len(scores):
        raise Exit(1)


def _assignment(text: str) -> tuple[int, str]:
    number, _, name = text.partition("=")
    if not number.strip().isdecimal():
        raise UsageError(f"--assign {text} names no cluster; write it as --assign 2=positive.")
    return int(number), name.strip().lower()
