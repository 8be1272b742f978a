from typing import Annotated, Literal

from typer import Argument, Exit, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def regions(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Slides, folders or manifests.")
    ],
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
            help="Regions whose DAB differs by no more optical density than this are alike.",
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
    from ki67dask.cli.terminal import printable, terminal
    from ki67dask.report.regions_page import DENSE_IS_NOT_TUMOUR

    with terminal() as watcher:
        rows = ki67dask.compare_regions(
            inputs,
            out,
            window_px=window_px,
            truth=truth,
            threshold=threshold,
            nuclei=nuclei,
            mpp=mpp,
            roi=roi,
            block_px=block_px,
            workers=workers,
            client=remote,
            watcher=watcher,
        )
    out, failed = out.rstrip("/"), (rows.status == "failed").any()
    if (rows.status == "scored").any():
        print(DENSE_IS_NOT_TUMOUR)
    print(f"Table: {out}/regions.csv")
    if len(rows) > 1:
        print(f"Review: {out}/index.html")
    elif not failed:
        print(printable(f"Review: {out}/{rows.folder[0]}/report.html"))
    if failed:
        raise Exit(1)
