"""Convolutions in 8-bit integers, which take x86 CPUs under half the time of bfloat16.

Each channel of a layer's output has a step of its own, which the next layer folds into its weights.
So outputs can be joined, pooled and enlarged as plain bytes. The steps come from the statistics in
each batch normalisation, so a network needs no calibration.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# A channel saturates this far above its mean. With more, steps are too coarse for pale nuclei, and
# with fewer, dark ones are cut off.
_DEVIATIONS = 9.25
_LANES = 16  # output channels that the CPU computes at once


@dataclass(frozen=True)
class Coding:
    """What bytes mean: (byte - zero) * step. `steps` and `means` have a value for each channel."""

    steps: Tensor
    means: Tensor
    zero: int = 0

    @classmethod
    def after_relu(cls, mean: Tensor, deviation: Tensor, reach: float = _DEVIATIONS) -> "Coding":
        """For channels that are normally distributed before it. `reach` is in deviations."""
        spread = deviation.abs().clamp(min=1e-6)
        normal, z = torch.distributions.Normal(0, 1), mean / spread
        means = mean * normal.cdf(z) + spread * normal.log_prob(z).exp()
        return cls((mean + reach * spread).clamp(min=1e-6) / 255, means)


def to_eight_bits(network: nn.Module, *, step: float, zero: int, side_px: int) -> nn.Module:
    """Convert a network in place. It then takes bytes, each of which means (byte - zero) * step.

    Each convolution must come first in a `Sequential`, with a batch normalisation and a ReLU after
    it; or else be the last, which gives float32. `side_px` is any size that the network accepts.
    """
    for layers in [one for one in network.modules() if isinstance(one, nn.Sequential)]:
        if isinstance(first := layers[0], nn.Conv2d):
            norm = next((one for one in layers if isinstance(one, nn.BatchNorm2d)), None)
            layers[0] = _Convolution(first, norm, zero if first.in_channels == 3 else 0)
            del layers[1 : 3 if norm else 1]
    for name, layer in network.named_children():
        if isinstance(layer, nn.MaxPool2d) and (layer.kernel_size, layer.stride) == (2, 2):
            setattr(network, name, _Halving())
    with torch.no_grad():
        network(torch.tensor([step, 0.0])[:, None, None, None].expand(2, 3, side_px, side_px))
    return network


class _Halving(nn.Module):
    """PyTorch's own pooling refuses bytes with channels last."""

    def forward(self, features: Tensor) -> Tensor:
        rows = torch.maximum(features[:, :, ::2], features[:, :, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])


class _Convolution(nn.Module):
    """Its first input and output are no images, but each channel's step and its mean."""

    def __init__(self, float_layer: nn.Conv2d, norm: nn.BatchNorm2d | None, zero: int) -> None:
        super().__init__()
        self._float = fuse_conv_bn_eval(float_layer, norm) if norm else float_layer
        self._output = Coding.after_relu(norm.bias, norm.weight) if norm else None
        self._zero, self._bytes = zero, list[ByteConvolution]()

    def forward(self, features: Tensor) -> Tensor:
        if self._bytes:
            return self._bytes[0](features)
        (steps, means), output = features[:, :, 0, 0], self._output
        inputs = Coding(steps, means, self._zero)
        self._bytes.append(ByteConvolution(self._float, inputs, output))
        shaped: Tensor = self._float(features)
        if not output:
            return shaped
        return torch.stack([output.steps, output.means])[:, :, None, None].expand_as(shaped)


class ByteConvolution:
    """A convolution from bytes to bytes, or with no `output`, to float32.

    Bytes stop at 0, which for a coding whose zero is 0 is a ReLU.
    """

    def __init__(self, layer: nn.Conv2d, inputs: Coding, output: Coding | None) -> None:
        assert layer.bias is not None
        steps, stride = output.steps if output else torch.ones(len(layer.bias)), layer.stride
        weight = layer.weight * inputs.steps[:, None, None] / steps[:, None, None, None]
        bias = layer.bias / steps + (output.zero if output else 0)
        # With few channels, two neighbouring pixels are computed as one, to fill the lanes.
        self._paired = 2 * len(steps) <= _LANES and stride == (1, 1)
        if self._paired:
            weight = torch.cat([nn.functional.pad(weight, sides) for sides in ((0, 1), (1, 0))])
            bias, stride = bias.repeat(2), (1, 2)
        # A CPU without VNNI sums pairs of products in 16 bits. After a ReLU, bytes are too seldom
        # large for that to overflow, but pixels are not.
        largest = 64 if layer.in_channels == 3 else 127
        scales = (weight.abs().amax(dim=(1, 2, 3)) / largest).clamp(min=1e-12)
        codes = (
            _rounded(weight / scales[:, None, None, None]).clamp(-largest, largest).to(torch.int8)
        )
        lost = weight - codes * scales[:, None, None, None]  # Its mean effect is put back.
        bias = bias + lost.sum(dim=(2, 3)) @ (inputs.means / inputs.steps)
        kind = None if output else torch.float32
        self._arguments = _arguments(codes, scales, bias, inputs.zero, stride, layer.padding, kind)

    def __call__(self, features: Tensor) -> Tensor:
        output: Tensor = torch.ops.onednn.qconv_pointwise(features, *self._arguments)
        if not self._paired:
            return output
        count, _, height, width = output.shape
        return output.permute(0, 2, 3, 1).view(count, height, 2 * width, -1).permute(0, 3, 1, 2)

    def added_to(self, total: Tensor, features: Tensor, *, scale: float, zero: int) -> Tensor:
        """The output plus (`total` - zero) * scale of its steps. It overwrites `total`."""
        before, after = self._arguments[:5], self._arguments[5:-3]
        output: Tensor = torch.ops.onednn.qconv2d_pointwise.binary(
            features, *before, total, *after, scale, zero, "sum", None, "none", [], ""
        )
        return output


def _rounded(weight: Tensor) -> Tensor:
    """Each kernel keeps its sum as nearly as it can, since neighbouring pixels are alike."""
    taps = weight.detach().flatten(2).permute(2, 0, 1).contiguous().numpy()
    rest, ranks = taps - (codes := np.floor(taps)), np.zeros(taps.shape, np.uint8)
    for tap, own in enumerate(rest):  # Sorting so many short rows is ten times as slow.
        ranks[:tap] += own > rest[:tap]
        ranks[tap + 1 :] += own >= rest[tap + 1 :]
    codes += ranks < rest.sum(axis=0).round()
    return torch.from_numpy(codes).permute(1, 2, 0).reshape(weight.shape).contiguous()


def _arguments(
    codes: Tensor,
    scales: Tensor,
    bias: Tensor,
    zero: int,
    stride: Sequence[int],
    padding: Sequence[Any],
    output: torch.dtype | None,
) -> tuple[Any, ...]:
    """For `qconv_pointwise`, after its input. With no type for the `output`, it is bytes."""
    geometry = list(stride), list(padding), [1, 1], 1
    packed = torch.ops.onednn.qconv_prepack(codes, scales, 1.0, zero, *geometry)
    weights = packed, scales, torch.zeros(len(scales), dtype=torch.long), bias
    return 1.0, zero, *weights, *geometry, 1.0, 0, output, "none", [], ""
