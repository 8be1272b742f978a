from dataclasses import fields
from typing import Annotated, Any, Literal

from typer import Context, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.config import Config
from ki67dask.cli.forward import forward
from ki67dask.cli.output import finish
from ki67dask.cli.remote import with_cluster_options
from ki67dask.errors import UsageError


@with_cluster_options
def score(
    context: Context,
    inputs: options.Inputs,
    out: Annotated[str, Option(metavar="DIR", help="The folder for tables and reports.")],
    mpp: options.Mpp = None,
    roi: Annotated[
        str | None, Option(metavar="GEOJSON", help="Count only in these outlines (GeoJSON or XML).")
    ] = None,
    tma: Annotated[
        str | None, Option(metavar="MAP", help="The spreadsheet of a tissue microarray's patients.")
    ] = None,
    placing: Annotated[
        str | None, Option(metavar="NAME", help="How that map lies, if several placings fit.")
    ] = None,
    model: options.ModelFile = None,
    method: Annotated[
        Literal["both", "nuclei", "pixels"],
        Option(case_sensitive=False, help="Count nuclei, measure stained pixels, or both."),
    ] = "both",
    cells: options.Cells = "tumour",
    cell_types: Annotated[
        str | None, Option(metavar="FILE", help="Cell types that were taught in the viewer.")
    ] = None,
    guideline: Annotated[
        Literal["net", "breast"] | None,
        Option(
            case_sensitive=False,
            help="net: the WHO grade by Ki67 of well-differentiated digestive neuroendocrine "
            "tumours. breast: the Working Group's category of ER-positive, HER2-negative early "
            "breast cancer.",
        ),
    ] = None,
    hotspot_cells: Annotated[
        int, Option(metavar="N", help="The most nuclei in a hot spot.")
    ] = 2000,
    dab_cutoff: options.DabCutoff = None,
    moderate_cutoff: Annotated[
        float, Option(metavar="OD", help="DAB from which a positive is moderate, for the H-score.")
    ] = 0.4,
    strong_cutoff: Annotated[
        float, Option(metavar="OD", help="DAB from which a positive is strong.")
    ] = 0.6,
    group_by: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Keep a patient's slides apart by this column of the manifest, such as a time "
            "point; may be repeated. The folder remembers it.",
        ),
    ] = None,
    k: Annotated[int, Option("--k", metavar="N", help="Colour clusters.")] = 6,
    colour_space: Annotated[
        Literal["hsv", "rgb", "lab"], Option(case_sensitive=False, help="For the clustering.")
    ] = "hsv",
    assign: Annotated[
        list[str] | None,
        Option(metavar="N=CLASS", help="Set a colour cluster's class, such as 2=positive."),
    ] = None,
    elbow: Annotated[bool, Option("--elbow", help="Add the elbow plot to the report.")] = False,
    patch_px: Annotated[
        list[int] | None,
        Option(metavar="N", help="Patch side; may be repeated. [default: 224, 600]"),
    ] = None,
    block_px: options.BlockPx = 2048,
    keep_pyramids: Annotated[
        bool, Option("--keep-pyramids", help="Keep each slide's working pyramid.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the work and the disk that it needs, and stop.")
    ] = False,
    config: Config = None,
    workers: options.Workers = None,
    remote: "ki67dask.Remote | None" = None,
    performance_report: Annotated[
        str | None, Option(metavar="FILE", help="Save Dask's performance report, as HTML.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Give each slide's Ki67 index, with a report.

    Example: ki67dask score slide.svs --out results
    """
    chosen = {field.name: context.params[field.name] for field in fields(ki67dask.Settings)}
    chosen["assign"] = dict(map(_assignment, assign or []))
    chosen["patch_px"] = tuple(patch_px or ki67dask.Settings.patch_px)
    settings = ki67dask.Settings(**chosen)
    if dry_run:
        from ki67dask.cli.dry_run import print_plan
        from ki67dask.cohort.workers import Workers

        Workers(workers, remote, None)  # Checks these options, and starts nothing.
        plan = ki67dask.plan(
            inputs,
            out,
            mpp=mpp,
            roi=roi,
            group_by=group_by,
            tma=tma,
            placing=placing,
            settings=settings,
        )
        print_plan(plan, out, workers, remote)
        return
    omit = [*chosen, "config", "dry_run"]
    scores = forward(context, ki67dask.score, omit=omit, settings=settings, client=remote)
    finish(scores, out, "scores.csv")


def _assignment(text: str) -> tuple[int, Any]:
    number, _, name = text.partition("=")
    if not number.strip().isdecimal():
        raise UsageError(f"--assign {text} names no cluster; write it as --assign 2=positive.")
    return int(number), name.strip().lower()
