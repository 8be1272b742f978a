from typing import Annotated, Literal

from typer import Argument, Context, Exit, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.forward import forward
from ki67dask.cli.output import warn
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def dataset(
    context: Context,
    pairs: Annotated[
        str, Argument(metavar="PAIRS", help="A table with the columns he, ki67 and patient.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the data set and its report.")],
    mpp: options.Mpp = None,
    patch_px: Annotated[
        int, Option(metavar="N", help="Patch side; the paper has 224 and 600.")
    ] = 224,
    min_cover: Annotated[
        float,
        Option(parser=options.decimal, metavar="SHARE", help="Minimum cell cover, from 0 to 1."),
    ] = 0.6,
    low: Annotated[
        float, Option(parser=options.decimal, metavar="PERCENT", help="Low is below this figure.")
    ] = 30,
    high: Annotated[
        float, Option(parser=options.decimal, metavar="PERCENT", help="High is above this figure.")
    ] = 60,
    split_by: Annotated[
        Literal["patient", "region"],
        Option(case_sensitive=False, help="With region, test patients are also trained on."),
    ] = "patient",
    seed: Annotated[int, Option(metavar="N", help="Random seed for the split.")] = 0,
    label_by: Annotated[
        Literal["nuclei", "pixels"],
        Option(case_sensitive=False, help="Count tumour nuclei, or take the paper's pixel ratio."),
    ] = "nuclei",
    model: options.ModelFile = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    remote: "ki67dask.Remote | None" = None,
) -> None:
    """Label H&E patches from the same place on registered Ki67 sections.

    Example: ki67dask he dataset pairs.csv --out dataset
    """
    from ki67dask.analysis.he_labels import RULES
    from ki67dask.report.dataset_page import LABELS, split_counts

    made = forward(context, ki67dask.he_dataset, client=remote)
    measured = [pair for pair in made.pairs if pair["status"] == "ok"]
    print(
        f"Kept {len(made.table):,} of {sum(pair['patches'] for pair in measured):,} patches of "
        f"{made.patch_px} px at {made.mpp:.3g} µm/px, from {len(measured)} of {len(made.pairs)} "
        f"pairs. Their labels are model-derived: {LABELS[made.label_by]}."
    )
    for rule, words in RULES.items():
        print(f"{sum(pair[f'dropped_{rule}'] for pair in measured):>9,} dropped: {words}")
    for split, counts in split_counts(made.table).items():
        print(f"{split}: " + ", ".join(f"{name} {count:,}" for name, count in counts.items()))
    print(f"Report: {out.rstrip('/')}/report.html", flush=True)
    for caution in made.cautions:
        warn(f"warning: {caution}")
    for pair in made.pairs:
        if pair["status"] == "failed":
            warn(f"error: pair {pair['pair']}: {pair['message']}")
        elif pair["message"]:
            warn(f"warning: pair {pair['pair']}: {pair['message']}")
    if len(measured) < len(made.pairs) or made.table.empty:
        raise Exit(1)
