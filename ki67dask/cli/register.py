from typing import Annotated

from typer import Argument, Context, Exit, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.forward import forward
from ki67dask.cli.output import finish, printable, warn
from ki67dask.cli.remote import with_cluster_options
from ki67dask.errors import UsageError

_OF_ONE_PAIR = ("points", "section", "moving_section", "landmarks")


@with_cluster_options
def register(
    context: Context,
    fixed: Annotated[
        str, Argument(metavar="FIXED", help="Usually the H&E slide; or a table of pairs.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the transform and report.")],
    moving: Annotated[
        str | None, Argument(metavar="[MOVING]", help="Usually the Ki67 slide.")
    ] = None,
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

    From a table with the columns fixed and moving: ki67dask register pairs.csv --out DIR
    """
    if moving is None:
        return _register_table(context, fixed, out, remote)
    result = forward(context, ki67dask.register, client=remote)
    facts, out = result.record, out.rstrip("/")
    if result.transform:
        print(
            f"ok, with quality {result.quality:.2f}: section {facts['section']} of the fixed slide "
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


def _register_table(
    context: Context, table: str, out: str, remote: "ki67dask.Remote | None"
) -> None:
    if given := next((name for name in _OF_ONE_PAIR if context.params[name] is not None), None):
        remedy = "use `ki67dask carry`" if given == "points" else f"add the column {given}"
        raise UsageError(f"--{given.replace('_', '-')} needs two slides; with a table, {remedy}.")
    omit = ("fixed", "moving", *_OF_ONE_PAIR)
    rows = forward(context, ki67dask.register_pairs, omit=omit, pairs=table, client=remote)
    for row in rows.to_dict("records"):
        if row["status"] == "ok":
            share = row["registered_share"]
            part = f", on {share:.0%} of the fixed slide's tissue" if share else ""
            line = f"{row['pair']}: ok, with quality {row['quality']:.2f}{part}. {row['message']}"
            print(printable(line.rstrip()), flush=True)
        else:
            warn(f"error: pair {row['pair']}: {row['message']}")
    finish(rows, out, "registrations.csv")
