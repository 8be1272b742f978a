from typing import Annotated

from typer import Argument, Context, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.forward import forward


def train(
    context: Context,
    dataset: Annotated[str, Argument(metavar="DATASET", help="The folder from `he dataset`.")],
    out: Annotated[str, Option(metavar="FILE", help="The new model, such as he.safetensors.")],
    weights: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="ImageNet ResNet18 as safetensors. [default: download timm/resnet18.a1_in1k]",
        ),
    ] = None,
    epochs: Annotated[int, Option(metavar="N", help="Maximum; training may stop earlier.")] = 500,
    minutes: Annotated[
        float | None,
        Option(parser=options.decimal, metavar="N", help="Time limit for training."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Random seed for order and rotation.")] = 0,
    shuffle_labels: Annotated[
        bool, Option("--shuffle-labels", help="A control: see what chance gives on the test split.")
    ] = False,
    device: options.Device = "auto",
) -> None:
    """Train ResNet18 to call H&E patches low or high in Ki67, and test it.

    Example: ki67dask he train dataset --out he.safetensors
    """
    from ki67dask.report.he_pages import training_cautions

    result = forward(context, ki67dask.he_train)
    print(f"{'':15} patients  patches  accuracy  balanced    AUC")
    for name in ("train", "validation", "test"):
        split = result[name]
        counts = f"{split['patients']:9,}{split['patches']:9,}"
        baseline = f"  always {split['baseline']['answer']}"
        for title, row in ((f"{name:15}{counts}", split), (baseline, split["baseline"])):
            print(
                f"{title:33}{row['accuracy']:10.3f}{row['balanced_accuracy']:10.3f}"
                f"{row['auc']:7.3f}"
            )
    for label, calls in result["test"]["confusion"].items():
        print(
            f"Test patches labelled {label}: {calls['called_low']:,} called low, "
            f"{calls['called_high']:,} called high."
        )
    print(*training_cautions(result), sep="\n")
    print(f"Report: {out}.report.html")
    print(f"Model: {out} (epoch {result['kept_epoch']} of {len(result['history'])})")
