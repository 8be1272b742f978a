"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, BadParameter, Option


def decimal(text: str) -> float:
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        raise BadParameter(f"{text!r} is not a number; write it as 0.25, for example.") from None


Mpp = Annotated[
    float | None,
    Option(parser=decimal, metavar="UM", help="Pixel size in µm, in place of the file's."),
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Worker processes. [default: as cores and memory allow]")
]
BlockPx = Annotated[
    int, Option(metavar="N", help="Largest side of one task's block. It changes no result.")
]
ModelFile = Annotated[
    str | None, Option(metavar="FILE", help="A model from `train`. [default: the bundled one]")
]
Cells = Annotated[
    Literal["tumour", "all"],
    Option(case_sensitive=False, help="The nuclei that count; all is for lymphomas."),
]
DabCutoff = Annotated[
    float | None,
    Option(
        parser=decimal,
        metavar="OD",
        help="Call nuclei positive from this optical density of DAB. [default: the model decides]",
    ),
]
Device = Annotated[
    Literal["auto", "cpu", "gpu"],
    Option(case_sensitive=False, help="Where the network runs; auto takes GPUs if there are any."),
]
Precision = Annotated[
    Literal["auto", "float32"], Option(help="auto is 8 or 16 bits, where that is fast.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Slides, folders or manifests.")]
Manifest = Annotated[
    str,
    Argument(
        metavar="MANIFEST",
        help="The slides, with their roi if any. Or, with no POINTS, a folder of results with "
        "fields that were marked as fully corrected in `view`.",
    ),
]
PointsFile = Annotated[
    str | None,
    Argument(
        metavar="POINTS",
        help="A table of slide,x,y,label, or points from QuPath or Cell Counter.",
    ),
]
MovedSlides = Annotated[
    list[str] | None,
    Option(
        metavar="INPUT",
        help="A slide, folder or manifest in which to find slides that have moved since they were "
        "scored. May be given more than once.",
    ),
]
