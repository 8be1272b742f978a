from typing import Annotated

from typer import Argument, Context, Option

import ki67dask
from ki67dask.cli.forward import forward
from ki67dask.cli.options import Mpp, Workers


def convert(
    context: Context,
    slide: Annotated[str, Argument(metavar="SLIDE")],
    out: Annotated[str, Argument(metavar="OUT.ome.zarr")],
    mpp: Mpp = None,
    zarr_format: Annotated[
        int, Option(metavar="2|3", help="3 is OME-Zarr 0.5 with shards; 2 is 0.4, for QuPath.")
    ] = 3,
    workers: Workers = None,
) -> None:
    """Write a slide as a lossless OME-Zarr pyramid. Run it again to resume.

    Either may be a URL, such as s3://bucket/slide.svs.

    Example: ki67dask convert slide.svs slide.ome.zarr
    """
    pyramid = forward(context, ki67dask.convert)
    bounds = pyramid.bounds
    print(f"{out}: {bounds.width:,} × {bounds.height:,} px in {pyramid.level_count} levels")
