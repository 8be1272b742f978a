"""What a cluster with GPUs is given: a test of each card, and the routing of tasks to them."""

import asyncio
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin

from ki67dask.cluster.resources import GPU, TESTED_GPU


class GpuTest(WorkerPlugin):
    """A worker whose GPU passes feeds it from all its threads. Later workers are tested too."""

    name, idempotent, fault = "ki67dask-gpu-test", True, ""

    async def setup(self, worker: Worker) -> None:
        if worker.state.total_resources.get(GPU, 0) >= 1:
            self.fault = await asyncio.to_thread(_test_gpu)
            if not self.fault:
                await worker.set_resources(**{TESTED_GPU: worker.state.nthreads})


def _test_gpu() -> str:
    from ki67dask.inference import device

    return device.gpu_fault()


def tested_fault(dask_worker: Any) -> str:
    return str(getattr(dask_worker.plugins.get(GpuTest.name), "fault", ""))


class GpuRouting(SchedulerPlugin):
    """Apply the resources in tasks' keys. A Dask DataFrame would drop them as annotations."""

    name, idempotent = "ki67dask-gpu-routing", True

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        for key in tasks:
            routed = isinstance(key, tuple) and len(key) == 3 and key[1] in (GPU, TESTED_GPU)
            if routed and (task := scheduler.tasks[key]).state == "released" and task.priority:
                task.resource_restrictions = {key[1]: 1}
                # A GPU's worker does other work only while none of these waits.
                task.priority = (task.priority[0] - 10**9, *task.priority[1:])
