"""Send a network's work to GPU workers where there are any, and the rest to the other workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from ki67dask.cluster.pool import Pool, Stage, run_stages, workers_of
from ki67dask.cluster.resources import GPU
from ki67dask.errors import UsageError

DeviceChoice = Literal["auto", "cpu", "gpu"]


def require_gpu(pool: Pool) -> None:
    """Fail now: a task that asks for a resource that no worker has would wait for ever."""
    gpus = workers_of(pool.client).gpus
    if not (pool.client and gpus):
        raise UsageError(
            "A GPU was asked for, but no worker has one; leave out --device, or start workers "
            f"with --resources {GPU}=1."
        )
    if blind := [
        name for name, sees in pool.client.run(_sees_cuda, workers=gpus).items() if not sees
    ]:
        raise UsageError(
            f"The worker {blind[0]} declares a GPU that its PyTorch cannot use; install a CUDA "
            "build of PyTorch there, or leave out --device."
        )


def _sees_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def goes_to_gpus(pool: Pool, choice: DeviceChoice) -> bool:
    return choice == "gpu" or (choice == "auto" and bool(workers_of(pool.client, age_s=1).gpus))


def map_through_network(
    pool: Pool,
    step: str,
    items: Sequence[Any],
    *,
    prepare: Callable[..., Any],
    predict: Callable[..., Any],
    finish: Callable[..., Any],
    choice: DeviceChoice,
) -> Iterator[Any]:
    """`finish(item, inputs, predict(item, inputs, gpu=...))` with `inputs = prepare(item)`."""
    if not goes_to_gpus(pool, choice):
        # One task does all three, so no pixels pass between workers.
        stages = [Stage(prepare), Stage(partial(predict, gpu=False)), Stage(finish)]
        return pool.map(step, partial(run_network, stages), items)
    stages = [
        Stage(prepare),
        Stage(partial(predict, gpu=True), resources={GPU: 1}),
        Stage(finish),
    ]
    # Prepared tiles wait in memory for a GPU, so few are prepared ahead.
    workers = workers_of(pool.client, age_s=1)
    count = max(len(workers.gpus), 1)  # The only GPU worker may be between two jobs.
    return pool.chain(step, stages, items, window=2 * count + min(len(workers.others), 8 * count))


def run_network(stages: Sequence[Stage], item: Any) -> Any:
    """Named for the dashboard."""
    return run_stages(stages, item)
