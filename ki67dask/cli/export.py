from typing import Annotated

from typer import Argument, Exit

import ki67dask
from ki67dask.cli.output import printable, warn


def export(
    results: Annotated[str, Argument(metavar="DIR", help="The --out folder of `score`.")],
    slides: Annotated[
        list[str] | None, Argument(metavar="[SLIDE]...", help="Names in scores.csv. [default: all]")
    ] = None,
) -> None:
    """Write nuclei, hot spots and regions as GeoJSON for QuPath.

    Example: ki67dask export results
    """
    table = ki67dask.export(results, slides or ())
    for row in table.to_dict("records"):
        if row["status"] == "failed":
            warn(f"error: {row['slide']}: {row['message']}")
            continue
        made = "skipped"
        if row["status"] == "exported":
            made = (
                f"{row['nuclei']:,} nuclei and {row['annotations']:,} annotations in {row['path']}"
            )
        print(printable(f"{row['slide']}: {made}. {row['message']}".rstrip()))
    if (table.status == "exported").any():
        print("In QuPath, open the slide, and use File > Import objects from file.")
    if (table.status == "failed").any():
        raise Exit(1)
