"""Check that a remote cluster has our version, and can see our files, before it gets work."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING
from uuid import uuid4

from ki67dask.errors import Ki67Error, UsageError
from ki67dask.storage.files import make_folder, remove, replace_text
from ki67dask.storage.locations import Location

if TYPE_CHECKING:
    from distributed import Client

_SHARE = (
    "put it on storage that all workers have under the same path, or in object storage that they "
    "have keys for"
)


def check_versions(client: Client) -> None:
    """The scheduler needs the package too, since it unpacks the tasks."""
    ours, answers = version("ki67dask"), client.run(version, "ki67dask", on_error="return")
    found = {f"The worker {address}": answer for address, answer in answers.items()}
    try:
        found["The scheduler"] = client.run_on_scheduler(version, "ki67dask")
    except ImportError as error:
        found["The scheduler"] = error
    for who, theirs in found.items():
        if theirs != ours:
            has = f"ki67dask {theirs}" if isinstance(theirs, str) else "no ki67dask"
            raise UsageError(f"{who} has {has}, and this is {ours}; install the same there.")


def check_shared_storage(client: Client, inputs: Sequence[Location], scratch: Location) -> None:
    """Every worker must find `inputs`, and write in the very folder `scratch`, not a namesake."""
    folder = scratch / uuid4().hex
    make_folder(folder)
    try:
        replace_text(folder / "client", "")
        # One file stands for its folder.
        samples = list({path.parent: path for path in inputs}.values())
        samples = samples[:: 1 + len(samples) // 100]
        faults = client.run(_look, samples, folder, on_error="return")
    finally:
        remove(folder)
    for address, fault in faults.items():
        if fault:
            why = fault if isinstance(fault, str) else f"cannot reach the files ({fault})"
            raise UsageError(f"The worker {address} {why}; {_SHARE}.")


def _look(inputs: Sequence[Location], folder: Location) -> str:
    for path in inputs:
        if not path.exists():
            return f"cannot see {path}"
    out = folder.parent.parent
    if not (folder / "client").exists():
        return f"cannot see {out}"
    try:
        replace_text(folder / uuid4().hex, "")
    except (OSError, Ki67Error) as error:
        return f"cannot write to {out} ({error})"
    return ""
