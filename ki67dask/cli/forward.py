"""Run a workflow whose parameters have the same names as its command's."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from typer import Context

from ki67dask.cli.remote import CLUSTER_OPTIONS

Result = TypeVar("Result")


def forward(
    context: Context, workflow: Callable[..., Result], *, omit: Collection[str] = (), **more: Any
) -> Result:
    """Call `workflow` with every option but those in `omit`, and show its progress.

    An option that the workflow does not take raises a TypeError, so none is ignored by mistake.
    """
    from ki67dask.cli.terminal import terminal

    handled = {*omit, *CLUSTER_OPTIONS}
    given = {name: value for name, value in context.params.items() if name not in handled}
    with terminal() as watcher:
        return workflow(**given, **more, watcher=watcher)
