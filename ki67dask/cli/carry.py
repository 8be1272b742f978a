from typing import Annotated, Literal

from typer import Argument, Option

import ki67dask


def carry(
    folder: Annotated[str, Argument(metavar="DIR", help="What `register` wrote.")],
    file: Annotated[str, Argument(metavar="FILE", help="A table of x,y, or QuPath GeoJSON.")],
    to: Annotated[
        Literal["fixed", "moving"],
        Option(case_sensitive=False, help="The slide to carry it to; FILE is from the other."),
    ],
    out: Annotated[str, Option(metavar="FILE", help="A new .csv or .geojson file.")],
) -> None:
    """Carry points or outlines from one slide of a registered pair to the other.

    Example: ki67dask carry pair tumour.geojson --to moving --out roi.geojson
    """
    carried = ki67dask.carry(folder, file, out, to=to)
    is_table = out.lower().endswith(".csv")
    unit = ("point" if is_table else "shape") + ("s" if carried.shapes > 1 else "")
    print(
        f"{out}: {carried.shapes:,} {unit} on the {to} slide. Of what lies on the registered "
        f"section, {carried.confident:.0%} is in confidently registered tissue."
    )
    if carried.off_section:
        fate = "so their positions are unreliable" if is_table else "and left out"
        print(f"Off the registered section, {fate}: {carried.off_section:,}.")
    if carried.trimmed:
        print(f"Cut back from tissue that is not registered: {carried.trimmed:,}.")
