from pathlib import Path
from typing import Annotated, Any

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
    points: options.PointsFile = None,
    *,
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
    seed: Annotated[int, Option(metavar="N", help="Random seed for the split and batches.")] = 0,
    mpp: options.Mpp = None,
    slides: options.MovedSlides = None,
    device: options.Device = "auto",
) -> None:
    """Fine-tune the model on nuclei that you have marked or corrected. Run it again to resume.

    Example: ki67dask train manifest.csv points.csv --out lab.safetensors --minutes 5
    """
    if (model and from_scratch) or (shape and not from_scratch):
        raise UsageError("--shape needs --from-scratch, and --model rules it out.")
    try:
        start = Shape(*shape or ()) if from_scratch else model
    except ValueError as error:
        raise UsageError(f"--shape is wrong: {error}.") from error
    result = forward(context, ki67dask.train, omit=["model", "from_scratch", "shape"], start=start)
    print(
        f"On {result['held_out_marks']:,} marks held out by {result['split_by']} "
        f"({', '.join(result['held_out'])}):"
    )
    old = "starting model" if model else "bundled model"
    print_table([(old, accuracy(result["before"])), ("new model", accuracy(result["trained"]))])
    warn_of_missing(result["trained"])
    if result["improved"]:
        print(f"The new model is better on these marks{_range_of(result['held_out_percents'])}.")
        print("They chose its weights and threshold, so test it on other slides with `evaluate`.")
    else:
        print(f"The new model is not shown to beat the {old}: {result['doubt']}.")
    if advice := _advice(result):
        print(advice)
    print(f"Curves: {result['curves']} ({result['steps']:,} steps)")
    unchanged = "" if result["improved"] or from_scratch else f" (a copy of the {old}, unchanged)"
    print(f"Model: {out}{unchanged}")


def _range_of(percents: list[float | None]) -> str:
    known = sorted(percent for percent in percents if percent is not None)
    ends = dict.fromkeys(f"{percent:.1f}%" for percent in known[:1] + known[-1:])
    return f", which show nothing of an index far from {' to '.join(ends)}" if ends else ""


def _advice(result: dict[str, Any]) -> str:
    if result["limit"] == "minutes":
        return (
            f"The clock, not the marks, was the limit: --minutes allowed {result['steps']:,} of "
            f"{result['planned_steps']:,} steps. Give more minutes, or leave the option out."
        )
    if result["improved"]:
        return ""
    steps = ", or try another number of --steps" if result["limit"] == "steps" else ""
    return f"Mark more patients' slides, with low and high indices{steps}."
