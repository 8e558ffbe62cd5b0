"""Small layers and reductions that the heads share."""

from itertools import pairwise

from torch import Tensor, nn


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """0 where the mask is empty."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def mlp(*sizes: int, last: bool = True) -> nn.Sequential:
    """Linear layers with a ReLU after each, the last one included if `last`."""
    stack: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        stack += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*stack[: None if last else -1])


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts at zero, so that adding it to a trained model changes nothing at first."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
