import json
from typing import Annotated

from typer import Argument

import ki67dask
from ki67dask.cli.options import AsJson


def info(slide: Annotated[str, Argument(metavar="SLIDE")], as_json: AsJson = False) -> None:
    """Show a slide's size, levels, reader and pixel size.

    Example: ki67dask info slide.svs
    """
    facts = ki67dask.open_slide(slide).describe()
    if as_json:
        print(json.dumps(facts, indent=1))
        return
    if facts["mpp"]:
        sides = dict.fromkeys(f"{facts[side]:.4g}" for side in ("mpp_x", "mpp_y"))
        pixel = f"{' × '.join(sides)} µm, from {facts['mpp_source']}"
    elif facts["mpp_fault"]:
        pixel = f"false: {facts['mpp_fault']} (from {facts['mpp_source']}); score needs --mpp"
    else:
        pixel = "not stated; score needs --mpp"
    levels = ", ".join(f"{width} × {height}" for width, height in facts["level_sizes"])
    print(f"Size:       {facts['width']:,} × {facts['height']:,} px")
    print(f"Levels:     {facts['levels']} ({levels})")
    print(f"Pixels:     {facts['colour']}, {facts['channels']} × {facts['dtype']}")
    print(f"Reader:     {facts['reader']} ({facts['format']})")
    print(f"Pixel size: {pixel}")
    if facts["caution"]:
        print(facts["caution"])
