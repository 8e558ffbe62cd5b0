"""Small layers and reductions that the heads share."""

from itertools import pairwise

from torch import Tensor, nn

RARE_LOGIT = -3.0  # where the actions' logits start, since few pairs have any one action


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask`, of the same shape, is true; 0 if it is nowhere true."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def rows_where(mask: Tensor, count: int) -> Tensor:
    """The positions of the `count` true values of a mask (N,). On a GPU, `nonzero` would wait."""
    if not mask.is_cuda:
        return mask.nonzero()[:, 0]
    return (~mask).byte().argsort(stable=True)[:count]


def mlp(*sizes: int, last_relu: bool = True) -> nn.Sequential:
    """Linear layers from each size to the next, each with a ReLU; the last only if `last_relu`."""
    stack: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        stack += [nn.Linear(inputs, outputs), nn.ReLU()]
    if not last_relu:
        stack.pop()
    return nn.Sequential(*stack)


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts at zero, so that it at first changes nothing in a trained model."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
