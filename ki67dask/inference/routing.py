"""Send a network's work to GPU workers where there are any, and the rest to the other workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from ki67dask.cluster.local import GPU
from ki67dask.cluster.pool import Pool, Stage, run_stages
from ki67dask.errors import UsageError

DeviceChoice = Literal["auto", "cpu", "gpu"]


def workers_by_kind(pool: Pool, choice: DeviceChoice) -> tuple[list[str], list[str]]:
    """The addresses of the workers that will run networks on a GPU, and of the others."""
    workers = pool.client.scheduler_info(n_workers=-1)["workers"] if pool.client else {}
    gpus = [name for name, worker in workers.items() if worker["resources"].get(GPU, 0) >= 1]
    if choice == "gpu" and not gpus:
        # A task that asks for a resource that no worker has would wait for ever.
        raise UsageError(
            "A GPU was asked for, but no worker has one; leave out --device, or start workers "
            f"with --resources {GPU}=1."
        )
    gpus = [] if choice == "cpu" else gpus
    return gpus, [name for name in workers if name not in gpus]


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
    gpus, others = workers_by_kind(pool, choice)
    if not gpus:  # One task does all three, so that no pixels pass between workers.
        stages = [Stage(prepare), Stage(partial(predict, gpu=False)), Stage(finish)]
        return pool.map(step, partial(run_network, stages), items)
    stages = [
        Stage(prepare, workers=tuple(others)),
        Stage(partial(predict, gpu=True), resources={GPU: 1}),
        Stage(finish, workers=tuple(others)),
    ]
    # Prepared tiles wait in memory for a GPU, so few are prepared ahead.
    return pool.chain(step, stages, items, window=2 * len(gpus) + min(len(others), 8 * len(gpus)))


def run_network(stages: Sequence[Stage], item: Any) -> Any:
    """Named for the dashboard."""
    return run_stages(stages, item)
