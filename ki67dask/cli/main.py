"""The `ki67dask` program, and its exit statuses."""

import io
import logging
import sys
from typing import Annotated

import typer

from ki67dask.cli import (
    agree,
    carry,
    convert,
    demo,
    evaluate,
    export,
    he_dataset,
    he_predict,
    he_train,
    info,
    regions,
    register,
    score,
    train,
    view,
    warp,
)
from ki67dask.cluster.signals import unwinding_on_termination
from ki67dask.errors import Ki67Error, UsageError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    score.score,
    view.view,
    export.export,
    agree.agree,
    demo.demo,
    info.info,
    convert.convert,
    evaluate.evaluate,
    train.train,
    register.register,
    carry.carry,
    warp.warp,
    regions.regions,
):
    app.command()(command)
he = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Learn Ki67 from H&E: a research method."
)
for step in (he_dataset.dataset, he_train.train, he_predict.predict):
    he.command()(step)
app.add_typer(he, name="he")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("ki67dask"))
        raise typer.Exit


@app.callback()
def ki67dask(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Ki67 proliferation index from whole-slide images. Start with: ki67dask demo --out demo"""


def main() -> None:
    """Exits with 0 when done, 1 if a slide failed, and 2 if the command is wrong."""
    # These would log a damaged file's metadata. We report the damage as an error instead.
    for library in ("tifffile", "wsidicom", "pydicom", "bs4"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # An unprintable name must not stop a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # A batch system or `kill` ends a run as Ctrl-C does, closing all that it started.
        with unwinding_on_termination():
            app()
    except Ki67Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        print(f"error: {error}; fix that and run the command again.", file=sys.stderr)
        sys.exit(1)
