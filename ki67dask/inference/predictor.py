"""A network made ready for one device, and fed 8-bit tiles in batches of a fixed shape."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NoReturn, Protocol

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ki67dask.errors import SlideError
from ki67dask.inference.device import Device


class Loadable(Hashable, Protocol):
    """A small description of a model, from which a worker can load it."""

    def network(self) -> nn.Module: ...


class Predictor:
    def __init__(self, network: nn.Module, device: Device) -> None:
        self.device, self.batch_size = device, device.batch_size
        self._network = _fold_batch_norms(network.eval()).requires_grad_(False)
        if device.name == "cuda" and device.dtype == torch.float32:
            torch.backends.cudnn.allow_tf32 = False  # which has only half precision's digits
        try:
            self._network.to(device.name, device.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            _explain(error)

    def __call__(self, tiles: NDArray[np.uint8], table: NDArray[np.float32]) -> NDArray[np.float16]:
        """The network's (n, channel, y, x) output for (n, y, x, 3) tiles.

        `table` is (256, 3): the network's input for each level of each channel. A GPU applies it
        itself, so only 8-bit pixels cross to it.
        """
        run = self._on_cuda if self.device.name == "cuda" else self._on_cpu
        while True:
            try:
                with torch.inference_mode():
                    return run(tiles, table)
            except RuntimeError as error:
                if self.batch_size == 1 or not _out_of_memory(error):
                    _explain(error)
                self.batch_size //= 2
            torch.cuda.empty_cache()

    def _on_cpu(self, tiles: NDArray[np.uint8], table: NDArray[np.float32]) -> NDArray[np.float16]:
        size, outputs = self.batch_size, []
        # The last batch is padded: another shape would take other kernels, which round otherwise.
        batch = torch.zeros((size, *tiles.shape[1:]), dtype=self.device.dtype)
        for start in range(0, len(tiles), size):
            part = tiles[start : start + size]
            for slot, tile in zip(batch, part, strict=False):
                slot.copy_(torch.from_numpy(cv2.LUT(tile, table[:, None])))
            output = self._network(batch.permute(0, 3, 1, 2))[: len(part)]
            outputs.append(output.to(torch.float16, memory_format=torch.contiguous_format))
        return torch.cat(outputs).numpy()

    def _on_cuda(self, tiles: NDArray[np.uint8], table: NDArray[np.float32]) -> NDArray[np.float16]:
        """Uploads, the network and downloads each have a stream, so that they overlap."""
        size, count = self.batch_size, len(tiles)
        compute, upload, download = (
            torch.cuda.current_stream(),
            *(torch.cuda.Stream() for _ in "ud"),
        )
        pinned = torch.empty(
            (count + -count % size, *tiles.shape[1:]), dtype=torch.uint8, pin_memory=True
        )
        pinned.numpy()[:count], pinned[count:] = tiles, 255
        levels = torch.tensor(table.ravel()).to("cuda", self.device.dtype)
        channels = torch.arange(3, dtype=torch.int32, device="cuda")
        result: Tensor | None = None
        for start in range(0, count, size):
            with torch.cuda.stream(upload):
                batch = pinned[start : start + size].to("cuda", non_blocking=True)
            compute.wait_stream(upload)
            batch.record_stream(compute)
            output = self._network(levels[batch.int() * 3 + channels].permute(0, 3, 1, 2))
            output = output.to(torch.float16).contiguous()
            if result is None:
                shape = (len(pinned), *output.shape[1:])
                result = torch.empty(shape, dtype=torch.float16, pin_memory=True)
            download.wait_stream(compute)
            with torch.cuda.stream(download):
                result[start : start + size].copy_(output, non_blocking=True)
            output.record_stream(download)
        download.synchronize()
        assert result is not None
        return result[:count].numpy()


def _out_of_memory(error: RuntimeError) -> bool:
    """CUDA and cuDNN have errors of their own for it."""
    words = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


def _explain(error: RuntimeError) -> NoReturn:
    if _out_of_memory(error):
        raise SlideError(
            "The GPU has no room for even one tile; free it, or use --device cpu."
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
