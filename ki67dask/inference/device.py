"""The device and precision that this process runs networks in."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch

from ki67dask.errors import UsageError

Precision = Literal["auto", "float32"]


@dataclass(frozen=True)
class Device:
    name: str
    dtype: torch.dtype
    batch_size: int

    @property
    def eight_bit(self) -> bool:
        return self.dtype == torch.uint8

    def __str__(self) -> str:
        return f"{self.name} {str(self.dtype).removeprefix('torch.')}"


def has_fast_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions. Emulating them is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_fast_eight_bit() -> bool:
    """Whether PyTorch has oneDNN's integer convolutions, and the CPU the instructions for them."""
    able = torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available()
    return bool(able) and hasattr(torch.ops.onednn, "qconv_pointwise")


@cache
def gpu_fault() -> str:
    """Why this process cannot use a GPU, or "". PyTorch lists cards that it has no kernels for."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones((8, 8, 3, 3), dtype=torch.float16, device="cuda")
            total = torch.nn.functional.conv2d(ones, ones)[0, 0].item()
    except (RuntimeError, AssertionError) as error:  # The second is from a build without CUDA.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return "" if total == 72 else "a test convolution gave a wrong sum"


def gpu_chosen(device: str) -> bool:
    """Whether this process uses a GPU, for the user's `auto`, `cpu` or `gpu`."""
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return False
    if (fault := gpu_fault()) and device == "gpu":
        raise UsageError(
            f"A GPU was asked for, but PyTorch finds none that it can use ({fault}); leave out "
            "--device."
        )
    if fault:
        warnings.warn(f"PyTorch cannot use the GPU ({fault}), so the CPU is used.", stacklevel=2)
    return not fault


def training_device(device: str) -> str:
    return "cuda" if gpu_chosen(device) else "cpu"


def local_device(*, gpu: bool, precision: Precision = "auto", eight_bit: bool = False) -> Device:
    """The GPU if one is asked for and this process has one, and else the CPU.

    `eight_bit` says that the network can run in 8 bits.
    """
    full = precision == "float32"
    if gpu and torch.cuda.is_available():
        return Device("cuda", torch.float32 if full else torch.float16, batch_size=16)
    if eight_bit and not full and has_fast_eight_bit():
        return Device("cpu", torch.uint8, batch_size=2)
    half = has_fast_bfloat16() and not full
    return Device("cpu", torch.bfloat16 if half else torch.float32, batch_size=2)
