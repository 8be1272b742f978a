from typing import Annotated, Literal

from typer import Argument, Option

import ki67dask
from ki67dask.cli.output import printable
from ki67dask.wording import first_few


def agree(
    scores: Annotated[str, Argument(metavar="SCORES", help="scores.csv, or its folder.")],
    manual: Annotated[
        str, Argument(metavar="MANUAL", help="CSV or xlsx, with slide and ki67_percent.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the figures and the page.")],
    hotspot: Annotated[
        bool | None,
        Option(help="Compare the hot spot, or the global index. [default: the one that is graded]"),
    ] = None,
    guideline: Annotated[
        Literal["net", "breast"] | None,
        Option(
            case_sensitive=False,
            help="The categories for kappa. [default: the scores' own, or both]",
        ),
    ] = None,
) -> None:
    """Compare the scores with a pathologist's.

    Example: ki67dask agree results/scores.csv manual.xlsx --out agreement
    """
    from ki67dask.report.agreement_page import COMPARED

    found = ki67dask.agree(scores, manual, out, hotspot=hotspot, guideline=guideline)
    compared = f"the {COMPARED[found['compared']]} of {found['n']:,} slides"
    print(printable(f"Compared {compared} with the manual column {found['manual_column']!r}."))
    if found["icc"] is not None:
        print(f"ICC(2,1) {found['icc']:.3f} ({found['icc_low']:.3f} to {found['icc_high']:.3f})")
    print(
        f"Bias {found['bias']:+z.1f} points; mean absolute error {found['mean_absolute_error']:.1f}"
    )
    for name, categories in found["categories"].items():
        if (kappa := categories["kappa_quadratic"]) is not None:
            print(f"Quadratic weighted kappa at the {name} cut-offs: {kappa:.2f}")
    for why, names in (
        (f"only in {manual}", found["only_in_manual"]),
        (f"only in {scores}", found["only_in_scores"]),
        ("with no score in one table", [row["slide"] for row in found["without_a_score"]]),
    ):
        if names:
            print(printable(f"Left out, {why}: {first_few(names, 20)}"))
    print(*found["cautions"], f"Report: {out.rstrip('/')}/agreement.html", sep="\n")
