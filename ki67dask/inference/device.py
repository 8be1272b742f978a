"""The device and precision that this process runs networks in."""

from dataclasses import dataclass
from typing import Literal

import torch

from ki67dask.errors import UsageError

Precision = Literal["auto", "float32"]


@dataclass(frozen=True)
class Device:
    name: str
    dtype: torch.dtype
    batch_size: int

    def __str__(self) -> str:
        return f"{self.name} {str(self.dtype).removeprefix('torch.')}"


def has_fast_bfloat16() -> bool:
    """Whether the CPU has bfloat16 instructions. Emulating them is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def training_device(device: str) -> str:
    """Where this process trains, for the user's `auto`, `cpu` or `gpu`."""
    on = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
    if device == "gpu" and on == "cpu":
        raise UsageError("A GPU was asked for, but PyTorch finds none; leave out --device.")
    return on


def local_device(*, gpu: bool, precision: Precision = "auto") -> Device:
    """The GPU if one is asked for and this process has one, and else the CPU."""
    full = precision == "float32"
    if gpu and torch.cuda.is_available():
        return Device("cuda", torch.float32 if full else torch.float16, batch_size=16)
    half = has_fast_bfloat16() and not full
    return Device("cpu", torch.bfloat16 if half else torch.float32, batch_size=2)
