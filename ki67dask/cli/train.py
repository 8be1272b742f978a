from pathlib import Path
from typing import Annotated

from typer import Context, Option

import ki67dask
from ki67dask.cli import options
from ki67dask.cli.figures import accuracy, print_table, warn_of_missing
from ki67dask.cli.forward import forward
from ki67dask.errors import UsageError
from ki67dask.nuclei.shape import Shape


def train(
    context: Context,
    manifest: options.Manifest,
    points: options.PointsFile,
    out: Annotated[Path, Option(metavar="FILE", help="The new model, such as lab.safetensors.")],
    minutes: Annotated[
        float | None, Option(parser=options.decimal, metavar="N", help="Take no longer than this.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="[default: chosen from the number of marks]")
    ] = None,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="The model to start from. [default: the bundled one]"),
    ] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Start from random weights.")
    ] = False,
    shape: Annotated[
        tuple[int, int, int] | None,
        Option(metavar="DEPTH WIDTH STEM", help="With --from-scratch. The paper's is 4 16 1."),
    ] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    mpp: options.Mpp = None,
    device: options.Device = "auto",
) -> None:
    """Fine-tune the model on nuclei that you have marked. Run it again to resume.

    Example: ki67dask train manifest.csv points.csv --out lab.safetensors --minutes 5
    """
    if (model and from_scratch) or (shape and not from_scratch):
        raise UsageError("--shape needs --from-scratch, and --model rules it out.")
    try:
        start = Shape(*shape or ()) if from_scratch else model
    except ValueError as error:
        raise UsageError(f"--shape is wrong: {error}.") from error
    result = forward(context, ki67dask.train, omit=["model", "from_scratch", "shape"], start=start)
    print(f"On the fields held out by {result['split_by']} ({', '.join(result['held_out'])}):")
    old = "starting model" if model else "bundled model"
    print_table([(old, accuracy(result["before"])), ("new model", accuracy(result["after"]))])
    warn_of_missing(result["after"])
    print("These fields chose the weights and the threshold, so test on others with `evaluate`.")
    if not result["kept_step"]:
        print("Training did not beat the starting weights, so they were kept. Mark more fields.")
    print(f"Curves: {result['curves']} ({result['steps']:,} steps)")
    print(f"Model: {out}")
