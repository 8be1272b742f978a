"""UV-Net as it counts: with a small output, and in 8 bits where that is faster."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ki67dask.inference.eight_bit import to_eight_bits
from ki67dask.nuclei import details
from ki67dask.nuclei.levels import CODE_STEP, ZERO_CODE
from ki67dask.nuclei.model_file import Model


@dataclass(frozen=True)
class CountingModel:
    """Its network gives (n, values, y / 4, x / 4): the `details.squares_of` UV-Net's output."""

    model: Model
    eight_bit: bool = False  # Only for a typed model. It then takes the codes of `Restaining`.

    def network(self) -> nn.Module:
        network, shape = self.model.network().requires_grad_(False), self.model.shape
        if shape.stem != details.STEP_PX:
            return nn.Sequential(network, _Squares())
        # The squares are linear in the last convolution's channels, so it can give them itself.
        last, shuffle = network.head
        assert isinstance(last, nn.Conv2d)
        assert last.bias is not None
        count = last.out_channels
        mixing = details.squares_of(shuffle(torch.eye(count)[:, :, None, None]))[:, :, 0, 0].T
        last.weight.data = torch.einsum("ab,bcyx->acyx", mixing, last.weight)
        last.bias.data, last.out_channels = mixing @ last.bias, len(mixing)
        network.head = nn.Sequential(last)
        if not self.eight_bit:
            return network
        side_px = 2 * shape.stem * 2**shape.depth
        return to_eight_bits(network, step=CODE_STEP, zero=ZERO_CODE, side_px=side_px)


class _Squares(nn.Module):
    def forward(self, output: Tensor) -> Tensor:
        return details.squares_of(output)
