"""ResNet18 as it calls patches: in 8 bits where that is faster."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ki67dask.he.imagenet import DEVIATION, MEAN
from ki67dask.he.model_file import Classifier
from ki67dask.he.resnet import Block, ResNet18, fold_norms
from ki67dask.inference.eight_bit import ByteConvolution, Coding

# A projected shortcut may be negative, so its bytes have their zero in the middle and double steps.
_SIGNED_ZERO, _SIGNED_SCALE = 128, 2.0
_DEVIATIONS = 7  # On H&E, more would lose more in rounding than it saves in rare peaks.


@dataclass(frozen=True)
class CallingModel:
    classifier: Classifier
    eight_bit: bool = False  # It then takes the pixels as they are.

    def network(self) -> nn.Module:
        network = self.classifier.network().requires_grad_(False)
        return ByteResNet(network) if self.eight_bit else fold_norms(network)


class ByteResNet(nn.Module):
    """From (n, 3, y, x) 8-bit RGB to (n, outputs) logits. A patch's batch changes nothing."""

    def __init__(self, network: ResNet18) -> None:
        super().__init__()
        stages = network.layer1, network.layer2, network.layer3, network.layer4
        codings = [_stage_coding(stage, network.bn1) for stage in stages]
        # The stem is given its padding, which is ImageNet's mean colour.
        stem, steps = fuse_conv_bn_eval(network.conv1, network.bn1), 1 / torch.tensor(DEVIATION)
        colour = torch.tensor(MEAN)
        assert stem.bias is not None
        stem.bias.data -= stem.weight.sum(dim=(2, 3)) @ (colour * steps)
        self._margin, stem.padding = int(stem.padding[0]), (0, 0)
        self._padding = (255 * colour).round().byte()
        self._stem = ByteConvolution(stem, Coding(steps / 255, colour * steps), codings[0])
        self._blocks, inputs = [], codings[0]
        for stage, coding in zip(stages, codings, strict=True):
            for block in stage:
                assert isinstance(block, Block)
                self._blocks.append(_ByteBlock(block, inputs, coding))
                inputs = coding
        self._weight, self._bias = network.fc.weight * inputs.steps, network.fc.bias

    def forward(self, pixels: Tensor) -> Tensor:
        (count, _, height, width), margin = pixels.shape, self._margin
        padded = self._padding.repeat(width + 2 * margin, 1).repeat(
            count, height + 2 * margin, 1, 1
        )
        padded = padded.permute(0, 3, 1, 2)
        padded[:, :, margin:-margin, margin:-margin] = pixels
        features = _pooled(_pooled(self._stem(padded), 2), 3)
        for block in self._blocks:
            features = block(features)
        return (features.double().mean((2, 3)) @ self._weight.double().T + self._bias).float()


class _ByteBlock:
    def __init__(self, block: Block, inputs: Coding, output: Coding) -> None:
        inner = Coding.after_relu(block.bn1.bias, block.bn1.weight, _DEVIATIONS)
        last, self._projection = fuse_conv_bn_eval(block.conv2, block.bn2), None
        if isinstance(block.downsample, nn.Sequential):
            conv, norm = block.downsample
            assert isinstance(conv, nn.Conv2d)
            assert isinstance(norm, nn.BatchNorm2d)
            projection = fuse_conv_bn_eval(conv, norm)
            assert projection.bias is not None
            assert last.bias is not None
            projection.bias.data -= norm.bias  # which centres it on its zero
            last.bias.data += norm.bias
            signed = replace(output, steps=_SIGNED_SCALE * output.steps, zero=_SIGNED_ZERO)
            self._projection = ByteConvolution(projection, inputs, signed)
        self._first = ByteConvolution(fuse_conv_bn_eval(block.conv1, block.bn1), inputs, inner)
        self._last = ByteConvolution(last, inner, output)

    def __call__(self, features: Tensor) -> Tensor:
        inner = self._first(features)
        if not self._projection:
            return self._last.added_to(features, inner, scale=1.0, zero=0)
        shortcut = self._projection(features)
        return self._last.added_to(shortcut, inner, scale=_SIGNED_SCALE, zero=_SIGNED_ZERO)


def _stage_coding(stage: nn.Sequential, stem: nn.BatchNorm2d) -> Coding:
    """One for all that a stage's shortcuts carry: a sum of normalised outputs, cut off at 0."""
    norms = [
        norm
        for name, norm in stage.named_modules()
        if isinstance(norm, nn.BatchNorm2d) and not name.endswith("bn1")
    ]
    norms += [stem] if len(norms) == len(stage) else []  # Its first shortcut has no projection.
    means, deviations = torch.stack([torch.stack([n.bias, n.weight]) for n in norms], dim=1)
    return Coding.after_relu(means.clamp(min=0).sum(dim=0), deviations.norm(dim=0), _DEVIATIONS)


def _pooled(features: Tensor, axis: int) -> Tensor:
    """The greatest of three neighbours, at every second place. PyTorch's pooling refuses these."""
    lines = features.transpose(0, axis)
    greatest, odd = lines[::2].clone(), lines[1::2]
    for own in (greatest[: len(odd)], greatest[1:]):
        torch.maximum(own, odd[: len(own)], out=own)
    return greatest.transpose(0, axis)
