from typing import Annotated

from typer import Argument, Context, Exit, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.forward import forward
from ki67dask.cli.output import printable, warn
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def register(
    context: Context,
    fixed: Annotated[str, Argument(metavar="FIXED", help="Usually the H&E slide.")],
    moving: Annotated[str, Argument(metavar="MOVING", help="Usually the Ki67 slide.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the transform and report.")],
    points: Annotated[
        str | None, Option(metavar="CSV", help="x,y on MOVING, to carry on to FIXED.")
    ] = None,
    section: Annotated[
        int | None, Option(metavar="N", help="The piece of FIXED, by its number in the report.")
    ] = None,
    moving_section: Annotated[int | None, Option(metavar="N", help="The piece of MOVING.")] = None,
    landmarks: Annotated[
        str | None, Option(metavar="CSV", help="fixed_x,fixed_y,moving_x,moving_y to start from.")
    ] = None,
    fixed_mpp: options.Mpp = None,
    moving_mpp: options.Mpp = None,
    workers: options.Workers = None,
    remote: "ki67dask.Remote | None" = None,
) -> None:
    """Align two sections of one block, at any angle, mirroring and scale.

    Example: ki67dask register he.svs ki67.svs --out pair
    """
    result = forward(context, ki67dask.register, client=remote)
    facts, out = result.record, out.rstrip("/")
    if result.transform:
        print(
            f"ok, with quality {result.quality:.2f}: {result.summary}. Section "
            f"{facts['section']} of the fixed slide "
            f"is section {facts['moving_section']} of the moving one, "
            f"{'mirrored, ' if facts['mirrored'] else ''}"
            f"turned {facts['rotation_degrees']:.1f}°, at "
            f"{facts['scale']:.3g} times the pixels. {printable(result.message)}".rstrip()
        )
        if points:
            print(f"Points: {out}/points.csv")
    else:
        warn(f"error: failed, with quality {result.quality:.2f}. {result.message}")
    print(f"Report: {out}/report.html")
    if not result.transform:
        raise Exit(1)
