"""UV-Net: a U-Net of V-blocks ("Preserving Dense Features for Ki67 Nuclei Detection")."""

import torch
from torch import Tensor, nn

from ki67dask.nuclei.shape import STAGES, Shape


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _joined(*parts: Tensor) -> Tensor:
    """By their channels. Bytes go eight at a time, which is twice as fast."""
    if any(part.dtype != torch.uint8 or part.shape[1] % 8 for part in parts):
        return torch.cat(parts, dim=1)
    words = [part.permute(0, 2, 3, 1).contiguous().view(torch.int64) for part in parts]
    return torch.cat(words, dim=3).view(torch.uint8).permute(0, 3, 1, 2)


class VBlock(nn.Module):
    """Takes n channels to 2n in four stages, each of which appends n / 4 to what it was given."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        growth = channels // STAGES
        self.stages = nn.ModuleList(
            nn.Sequential(
                _convolution(channels + stage * growth, channels, 1),
                _convolution(channels, growth, 3),
            )
            for stage in range(STAGES)
        )

    def forward(self, features: Tensor) -> Tensor:
        for stage in self.stages:
            features = _joined(features, stage(features))
        return features


class _PixelShuffle(nn.PixelShuffle):
    """PyTorch's own is slow with channels last."""

    def forward(self, features: Tensor) -> Tensor:
        (count, _, height, width), side = features.shape, self.upscale_factor
        squares: Tensor = features.unflatten(1, (-1, side, side)).permute(0, 1, 4, 2, 5, 3)
        return squares.reshape(count, -1, height * side, width * side)


class UVNet(nn.Module):
    """Maps (n, 3, y, x) absorbances to (n, 2, y, x) heat maps: negative and positive centres.

    A plain one finds tumour nuclei alone. A `typed` one finds every nucleus, and has a third plane
    for `details`; its stem must be 4.
    """

    def __init__(self, shape: Shape, *, typed: bool = False) -> None:
        super().__init__()
        self.shape, self.typed = shape, typed
        widths = [shape.width * 2**level for level in range(shape.depth + 1)]
        self.stem = _convolution(3, shape.width, shape.stem + 2, shape.stem)
        self.pool = nn.MaxPool2d(2)
        self.down = nn.ModuleList(VBlock(n) for n in widths)
        self.lift = nn.ModuleList(_convolution(4 * n, n, 1) for n in widths[:-1])
        self.merge = nn.ModuleList(_convolution(3 * n, n, 1) for n in widths[:-1])
        self.up = nn.ModuleList(VBlock(n) for n in widths[:-1])
        head = nn.Conv2d(2 * shape.width, (3 if typed else 2) * shape.stem**2, 3, padding=1)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)  # Start from "no nuclei", which is nearly everywhere true.
        self.head = nn.Sequential(head, _PixelShuffle(shape.stem))

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.down[0](self.stem(image))]
        for level in range(1, self.shape.depth + 1):
            skips.append(self.down[level](self.pool(skips[-1])))
        features = skips.pop()
        for level in reversed(range(self.shape.depth)):
            lifted = nn.functional.interpolate(self.lift[level](features), scale_factor=2)
            features = self.up[level](self.merge[level](_joined(skips.pop(), lifted)))
        heat: Tensor = self.head(features)
        return heat
