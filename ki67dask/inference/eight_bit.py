"""Convolutions in 8-bit integers, which take x86 CPUs under half the time of bfloat16.

Each channel of a layer's output has a step of its own, which the next layer folds into its weights.
So outputs can be joined, pooled and enlarged as plain bytes. The steps come from the statistics in
each batch normalisation, so a network needs no calibration.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_DEVIATIONS = 10  # above a channel's mean, at which it saturates
_LANES = 16  # output channels that the CPU computes at once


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
        self._steps = self._means = torch.ones(float_layer.out_channels)
        if norm:
            spread = norm.weight.abs().clamp(min=1e-6)
            self._steps = (norm.bias + _DEVIATIONS * spread).clamp(min=1e-6) / 255
            normal, z = torch.distributions.Normal(0, 1), norm.bias / spread
            self._means = norm.bias * normal.cdf(z) + spread * normal.log_prob(z).exp()
        self._zero, self._activated = zero, bool(norm)
        self._arguments: tuple[Any, ...] = ()
        # With few channels, two neighbouring pixels are computed as one, to fill the lanes.
        self._paired = 2 * len(self._steps) <= _LANES and float_layer.stride == (1, 1)

    def forward(self, features: Tensor) -> Tensor:
        if not self._arguments:
            self._prepare(*features[:, :, 0, 0])
            facts = torch.stack([self._steps, self._means])
            return facts[:, :, None, None].expand_as(self._float(features))
        output: Tensor = torch.ops.onednn.qconv_pointwise(features, *self._arguments)
        if not self._paired:
            return output
        count, _, height, width = output.shape
        return output.permute(0, 2, 3, 1).view(count, height, 2 * width, -1).permute(0, 3, 1, 2)

    def _prepare(self, input_steps: Tensor, input_means: Tensor) -> None:
        layer, stride = self._float, list(self._float.stride)
        assert layer.bias is not None
        weight = layer.weight * input_steps[:, None, None] / self._steps[:, None, None, None]
        bias = layer.bias / self._steps
        if self._paired:
            weight = torch.cat([nn.functional.pad(weight, sides) for sides in ((0, 1), (1, 0))])
            bias, stride = bias.repeat(2), [1, 2]
        scales = (weight.abs().amax(dim=(1, 2, 3)) / _largest_weight()).clamp(min=1e-12)
        codes = (weight / scales[:, None, None, None]).round().to(torch.int8)
        lost = weight - codes * scales[:, None, None, None]  # Its mean effect is put back.
        bias = bias + lost.sum(dim=(2, 3)) @ (input_means / input_steps)
        output = None if self._activated else torch.float32
        self._arguments = _arguments(codes, scales, bias, self._zero, stride, layer.padding, output)


def _arguments(
    codes: Tensor,
    scales: Tensor,
    bias: Tensor,
    zero: int,
    stride: Sequence[int],
    padding: Sequence[Any],
    output: torch.dtype | None,
) -> tuple[Any, ...]:
    """For `qconv_pointwise`, after its input. An `output` of bytes stops at 0, as a ReLU does."""
    geometry = list(stride), list(padding), [1, 1], 1
    packed = torch.ops.onednn.qconv_prepack(codes, scales, 1.0, zero, *geometry)
    weights = packed, scales, torch.zeros(len(scales), dtype=torch.long), bias
    return 1.0, zero, *weights, *geometry, 1.0, 0, output, "none", [], ""


@cache
def _largest_weight() -> int:
    """Without VNNI instructions, pairs of products are summed in 16 bits, and can overflow."""
    codes, ones = torch.full((_LANES, _LANES, 1, 1), 127, dtype=torch.int8), torch.ones(_LANES)
    arguments = _arguments(codes, ones, 0 * ones, 0, (1, 1), (0, 0), torch.float32)
    sums = torch.ops.onednn.qconv_pointwise(torch.full((1, _LANES, 4, 4), 255).byte(), *arguments)
    return 127 if (sums == _LANES * 127 * 255).all() else 64
