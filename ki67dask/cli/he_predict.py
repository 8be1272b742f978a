from typing import Annotated

from typer import Argument, Context, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.forward import forward
from ki67dask.cli.output import finish, printable, warn
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def predict(
    context: Context,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="H&E slides, folders or manifests.")
    ],
    model: Annotated[str, Option(metavar="FILE", help="From `he train`. None is bundled.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for heat maps and tables.")],
    mpp: options.Mpp = None,
    roi: Annotated[
        str | None, Option(metavar="GEOJSON", help="Predict only in these QuPath annotations.")
    ] = None,
    block_px: options.BlockPx = 2048,
    workers: options.Workers = None,
    remote: "ki67dask.Remote | None" = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Map where Ki67 looks low or high on H&E slides alone. It gives no Ki67 index.

    Example: ki67dask he predict slide.svs --model he.safetensors --out predicted
    """
    rows = forward(context, ki67dask.he_predict, client=remote)
    from ki67dask.he.model_file import open_classifier
    from ki67dask.report.he_pages import prediction_cautions

    for row in rows.to_dict("records"):
        if row["status"] == "failed":
            warn(f"error: {row['message']}")
            continue
        found = "no prediction"
        if row["status"] == "predicted":
            found = (
                f"{row['patches_low']:,.0f} patches called low and {row['patches_high']:,.0f} "
                f"high; {row['patches_without_call']:,.0f} with no call"
            )
        print(printable(f"{row['slide']}: {found}. {row['message']}".rstrip()))
    if (rows.status == "predicted").any():
        print(*prediction_cautions(open_classifier(model).card), sep="\n")
    finish(rows, out, "predictions.csv", index="*/report.html")
