from typing import Annotated

from typer import Argument, Exit, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.remote import with_cluster_options


@with_cluster_options
def predict(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="H&E slides, folders or manifests.")
    ],
    model: Annotated[str, Option(metavar="FILE", help="From `he train`. None is bundled.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for heat maps and tables.")],
    mpp: options.Mpp = None,
    roi: Annotated[
        str | None, Option(metavar="GEOJSON", help="Call only in these QuPath annotations.")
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
    from ki67dask.cli.terminal import printable, terminal

    with terminal() as watcher:
        rows = ki67dask.he_predict(
            inputs,
            out,
            model=model,
            mpp=mpp,
            roi=roi,
            block_px=block_px,
            device=device,
            precision=precision,
            workers=workers,
            client=remote,
            watcher=watcher,
        )
    from ki67dask.he.model_file import open_classifier
    from ki67dask.report.he_pages import prediction_cautions

    for row in rows.to_dict("records"):
        if row["status"] == "failed":
            watcher.note(f"error: {printable(row['message'])}")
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
    out, failed = out.rstrip("/"), (rows.status == "failed").any()
    print(f"Table: {out}/predictions.csv")
    if len(rows) > 1:
        print(f"Reports: {out}/*/report.html")
    elif not failed:
        print(f"Report: {out}/{rows.folder[0]}/report.html")
    if failed:
        raise Exit(1)
