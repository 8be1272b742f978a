"""Send a network's tasks to the workers that have a GPU, where there are any."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ki67dask.cluster.local import has_gpu_driver
from ki67dask.cluster.resources import GPU, TESTED_GPU
from ki67dask.cluster.tasks import checked_gpu_resource, current_client, dask_decides, list_workers
from ki67dask.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client

DeviceChoice = Literal["auto", "cpu", "gpu"]
NO_GPU = (
    "A GPU was asked for, but no worker has one; leave out --device, or start workers with "
    f"--resources {GPU}=1."
)


@dataclass(frozen=True)
class Route:
    gpu: bool = False
    resource: str = ""  # that a task's worker must have


def gpu_resource(*, pytorch: bool) -> str:
    """A user's own detector may drive a card that PyTorch cannot, and takes it a task at a time."""
    return TESTED_GPU if pytorch else GPU


def check_gpus(
    client: Client, device: DeviceChoice, note: Callable[[str], None], *, pytorch: bool = True
) -> bool:
    """Set a cluster up for `choose_route`, and say whether a GPU will be used.

    A task that asked for a resource that no worker has would wait for ever.
    """
    if device == "cpu":
        return False
    workers = list_workers(client)
    declared = [name for name, worker in workers.items() if worker["resources"].get(GPU, 0) >= 1]
    if not declared:
        if device == "gpu":
            raise UsageError(NO_GPU)
        return False
    from ki67dask.inference.plugins import GpuRouting, GpuTest, tested_fault

    client.register_plugin(GpuRouting())
    if not pytorch:
        return True
    client.register_plugin(GpuTest())
    faults = {name: why for name, why in client.run(tested_fault, workers=declared).items() if why}
    for name, why in list(faults.items())[:1]:
        said = f"The worker {name} has a GPU that its PyTorch cannot use ({why})"
        if device == "gpu":
            raise UsageError(f"{said}; install a build that suits the card, or leave out --device.")
        others = "other GPUs" if len(faults) < len(declared) else "CPUs"
        note(f"{said}, so the network runs on the {others}.")
    return len(faults) < len(declared)


def choose_route(device: DeviceChoice, *, pytorch: bool = True) -> Route:
    """Where the network of a step that is being built now will run."""
    if device == "cpu":
        return Route()
    if resource := checked_gpu_resource():
        return Route(True, resource)
    if dask_decides() and (client := current_client()):
        usable = check_gpus(client, device, warnings.warn, pytorch=pytorch)
        return Route(True, gpu_resource(pytorch=pytorch)) if usable else Route()
    if device == "auto" and not (dask_decides() and has_gpu_driver()):
        return Route()
    from ki67dask.inference.device import gpu_chosen

    return Route(pytorch and gpu_chosen(device))
