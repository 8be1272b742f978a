from typing import Annotated, Literal

from typer import Context, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.forward import forward
from ki67dask.cli.output import finish
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def regions(
    context: Context,
    inputs: options.Inputs,
    out: Annotated[str, Option(metavar="DIR", help="The folder for tables and review pages.")],
    window_px: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Window side, in the slide's own pixels. [default: 64 µm; with no pixel size, 32]",
        ),
    ] = None,
    truth: Annotated[
        str | None, Option(metavar="GEOJSON", help="Evaluate against this outline of the tumour.")
    ] = None,
    threshold: Annotated[
        float,
        Option(
            parser=options.decimal,
            metavar="OD",
            help="A difference in DAB optical density up to this counts as no difference.",
        ),
    ] = 0.05,
    nuclei: Annotated[
        Literal["absorbance", "yiq"],
        Option(case_sensitive=False, help="How nuclei are found; yiq is the paper's way."),
    ] = "absorbance",
    mpp: options.Mpp = None,
    roi: Annotated[
        str | None, Option(metavar="GEOJSON", help="Use only the windows in these annotations.")
    ] = None,
    block_px: options.BlockPx = 2048,
    workers: options.Workers = None,
    remote: "ki67dask.Remote | None" = None,
) -> None:
    """Find tumour and normal regions by nuclear density, and compare a marker between them.

    Example: ki67dask regions liver.svs --out regions
    """
    from ki67dask.report.regions_page import DENSE_IS_NOT_TUMOUR

    rows = forward(context, ki67dask.compare_regions, client=remote)
    if (rows.status == "scored").any():
        print(DENSE_IS_NOT_TUMOUR)
    finish(rows, out, "regions.csv", title="Review")
