"""The first layers of f^ho and f^oh, in factorised form.

The paper concatenates 5×5 crops of the features and of a coordinate map, per pair, and applies one
linear layer. Linear means that the appearance products can be taken per instance, and only summed
per pair. The coordinate map is a ramp, so a crop of it is fixed by four numbers: the box's centre
and size. Both forms have the same weights, outputs and gradients.
"""

import torch
from torch import Tensor, nn

from hoipipe.models.heads.geometry import centre, extent

CELLS = 5


def _uniform(fan_in: int, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


class Offsets(nn.Module):
    """A linear layer on K crops (2, 5, 5) of a coordinate map."""

    basis: Tensor

    def __init__(self, crops: int, outputs: int, fan_in: int) -> None:
        super().__init__()
        self.weight = _uniform(fan_in, crops, 2 * CELLS**2, outputs)
        ramp = (torch.arange(CELLS) + 0.5) / CELLS - 0.5
        basis = torch.zeros(4, 2, CELLS, CELLS)
        basis[0, 0], basis[1, 1], basis[2, 0], basis[3, 1] = 1, 1, ramp, ramp[:, None]
        self.register_buffer("basis", basis.flatten(1), persistent=False)

    def forward(self, boxes: Tensor, origin: Tensor, unit: Tensor, weights: Tensor) -> Tensor:
        """Boxes (P, K, 4), with the map's origin (P, 2) and unit (P, 1), and a weight per crop."""
        numbers = torch.cat([centre(boxes) - origin[:, None], extent(boxes)], -1)
        numbers = numbers * (weights / unit)[..., None]
        return numbers.flatten(1) @ (self.basis @ self.weight).flatten(0, 1)


class PartAppearance(nn.Module):
    """A linear layer on K attention-weighted part crops, (5, 5, C) each."""

    def __init__(self, parts: int, channels: int, outputs: int, fan_in: int) -> None:
        super().__init__()
        self.weight = _uniform(fan_in, parts, CELLS**2 * channels, outputs)

    def forward(self, crops: Tensor, valid: Tensor, human: Tensor, weights: Tensor) -> Tensor:
        """`crops` has a row per true value of `valid` (N, K). `human` (P,) picks each pair's row."""
        posed = valid.any(1)
        dense = crops.new_zeros(int(posed.sum()), *self.weight.shape[:2])
        dense[valid[posed]] = crops.flatten(1)
        products = torch.bmm(dense.transpose(0, 1), self.weight)  # (K, people, outputs)
        owner = human[:, None] == posed.nonzero().T
        return (weights[..., None] * owner[:, None]).flatten(1) @ products.flatten(0, 1)
