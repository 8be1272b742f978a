from typing import Annotated, Literal

from typer import Argument, Context, Option

import ki67dask
from ki67dask.cli.forward import forward
from ki67dask.cli.options import Workers


def warp(
    context: Context,
    folder: Annotated[str, Argument(metavar="DIR", help="What `register` wrote.")],
    image: Annotated[
        str, Argument(metavar="IMAGE", help="Either slide, or its stain_classes.ome.zarr.")
    ],
    out: Annotated[str, Argument(metavar="OUT.ome.zarr")],
    to: Annotated[
        Literal["fixed", "moving"] | None,
        Option(case_sensitive=False, help="[default: the slide that IMAGE is not from]"),
    ] = None,
    zarr_format: Annotated[int, Option(metavar="2|3", help="2 is for QuPath.")] = 3,
    workers: Workers = None,
) -> None:
    """Warp a slide or its class map on to the other slide of its pair. Run it again to resume.

    Example: ki67dask warp pair ki67.svs ki67-on-he.ome.zarr
    """
    warped = forward(context, ki67dask.warp)
    width, height = warped.bounds.width, warped.bounds.height
    print(f"{out}: {width:,} × {height:,} px, blank outside the registered section")
