"""Small layers and reductions that the heads share."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor, nn

RARE_LOGIT = -3.0  # where the actions' logits start, since few pairs have any one action
ROWS_AT_ONCE = 32_768  # no ordinary image or training batch has more pairs


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask`, of the same shape, is true; 0 if it is nowhere true."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def rows_where(mask: Tensor, count: int) -> Tensor:
    """Return the positions of the `count` true values of a mask (N,). `nonzero` would wait for a GPU."""
    if not mask.is_cuda:
        return mask.nonzero()[:, 0]
    return (~mask).byte().argsort(stable=True)[:count]


def mlp(*sizes: int, last_relu: bool = True) -> nn.Sequential:
    """Build linear layers from each size to the next, each with a ReLU; the last only if `last_relu`."""
    stack: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        stack += [nn.Linear(inputs, outputs), nn.ReLU()]
    if not last_relu:
        stack.pop()
    return nn.Sequential(*stack)


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Build a linear layer with zero weights, which at first adds nothing to a trained model."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def in_blocks(compute: Callable[[slice], Tensor], count: int, out: Tensor | None = None) -> Tensor:
    """Return `compute(rows)` for all `count` rows, computed a block at a time to bound the memory.

    If there are several blocks, they are written into `out`, where that is given.
    """
    if count <= ROWS_AT_ONCE:
        return compute(slice(0, count))
    size = ROWS_AT_ONCE // 4  # smaller, to leave room for the tensors that hold every row
    for start in range(0, count, size):
        rows = slice(start, min(start + size, count))
        block = compute(rows)
        if out is None:
            out = block.new_empty(count, *block.shape[1:])
        out[rows] = block
    assert out is not None
    return out
