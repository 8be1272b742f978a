"""A network made ready for one device, and fed 8-bit tiles in batches of a fixed shape."""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any, NoReturn, Protocol, TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ki67dask.errors import SlideError
from ki67dask.inference.device import Device

T = TypeVar("T")


class Loadable(Hashable, Protocol):
    """A small description of a model, from which a worker can load it."""

    def network(self) -> nn.Module: ...


class Predictor:
    def __init__(self, network: nn.Module, device: Device) -> None:
        self.device, self.batch_size = device, device.batch_size
        self._turn = threading.Lock()
        self._network = _fold_batch_norms(network.eval()).requires_grad_(False)
        if device.name == "cuda" and device.dtype == torch.float32:
            torch.backends.cudnn.allow_tf32 = False  # which has only half precision's digits
        if device.eight_bit:
            return
        try:
            self._network.to(device.name, device.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            _explain(error)

    def __call__(self, tiles: NDArray[np.uint8], table: NDArray[np.float32]) -> NDArray[np.float16]:
        """The network's (n, channel, y, x) output for (n, y, x, 3) tiles.

        `table` is (256, 3): the network's input for each level of each channel. A GPU applies it
        itself, so only 8-bit pixels cross to it.
        """
        return np.stack(self.map(tiles, table, lambda output: list(output.half().cpu().numpy())))

    def map(
        self,
        tiles: NDArray[np.uint8],
        table: NDArray[np.float32],
        reduce: Callable[[Tensor], list[T]],
        most: int | None = None,
    ) -> list[T]:
        """A value for each tile. `reduce` is given each batch's output, still on the device.

        A batch has at `most` so many tiles.
        """
        run, results = self._on_cuda if self.device.name == "cuda" else self._on_cpu, list[T]()
        while len(results) < len(tiles):
            size = min(self.batch_size, most or self.batch_size)
            try:
                with torch.inference_mode():
                    results += run(tiles[len(results) :][:size], size, table, reduce)
            except RuntimeError as error:
                if size == 1 or not _out_of_memory(error):
                    _explain(error)
                self.batch_size = size // 2
                torch.cuda.empty_cache()
        return results

    def _on_cpu(
        self,
        part: NDArray[Any],
        size: int,
        table: NDArray[Any],
        reduce: Callable[[Tensor], list[T]],
    ) -> list[T]:
        """The last batch is padded: each shape needs its own kernels, and floats round by them."""
        if self.device.eight_bit:  # Such a network has its table built in.
            size = min(size, 1 << (len(part) - 1).bit_length())
            codes = part if len(part) == size else np.resize(part, (size, *part.shape[1:]))
            with _one_thread():
                return reduce(self._run(torch.from_numpy(codes), len(part)))
        batch = torch.empty((size, *part.shape[1:]), dtype=self.device.dtype)
        batch[len(part) :] = 0
        for slot, tile in zip(batch, part, strict=False):
            slot.copy_(torch.from_numpy(cv2.LUT(tile, table[:, None])))
        return reduce(self._run(batch, len(part)))

    def _on_cuda(
        self,
        part: NDArray[Any],
        size: int,
        table: NDArray[Any],
        reduce: Callable[[Tensor], list[T]],
    ) -> list[T]:
        """Each thread pins one batch, which it fills while another thread has the GPU."""
        pinned = torch.empty((size, *part.shape[1:]), dtype=torch.uint8, pin_memory=True)
        pinned.numpy()[: len(part)], pinned[len(part) :] = part, 255
        with self._turn:
            levels = torch.tensor(table.ravel()).to("cuda", self.device.dtype)
            codes = pinned.to("cuda", non_blocking=True).int() * 3
            codes += torch.arange(3, dtype=torch.int32, device="cuda")
            return reduce(self._run(levels[codes], len(part)))

    def _run(self, batch: Tensor, count: int) -> Tensor:
        output: Tensor = self._network(batch.permute(0, 3, 1, 2))[:count]
        return output


_thread_pools = cache(ThreadpoolController)


def _one_thread() -> AbstractContextManager[object]:
    """For the calling thread. In layers so short, more would mostly wait for each other."""
    torch.get_num_threads()  # PyTorch sets a new thread's number when it is first asked.
    limited: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="openmp")
    return limited


def _out_of_memory(error: RuntimeError) -> bool:
    """CUDA has errors of its own for it, and cuDNN may find no engine that it has room for."""
    words = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED", "unable to find an engine")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


def _explain(error: RuntimeError) -> NoReturn:
    if _out_of_memory(error):
        raise SlideError(
            "The GPU has no room for even one tile, or cannot run the network; free it, or use "
            "--device cpu."
        ) from error
    raise error


def _fold_batch_norms(network: nn.Module) -> nn.Module:
    """Merge each batch normalisation into the convolution before it, in place."""
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index in range(len(layers) - 1):
            first, second = layers[index], layers[index + 1]
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                layers[index], layers[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
    return network


_loading = threading.Lock()
_load: Callable[[Loadable, Device], Predictor] = lru_cache(maxsize=2)(
    lambda model, device: Predictor(model.network(), device)
)


def cached_predictor(model: Loadable, device: Device) -> Predictor:
    """This process's predictor for `model`. However many tasks ask, it is loaded once."""
    with _loading:
        return _load(model, device)
