"""IDN's building blocks: a bank of one MLP per verb, its batch norm, and its hinge."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.products import Packable, Product, gains


class Norm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a batch of one."""

    def forward(self, input: Tensor) -> Tensor:
        learning = self.training and len(input) > 1
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(
            input, *statistics, self.weight, self.bias, learning, eps=self.eps
        )


def normed(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), Norm(outputs), nn.ReLU()]


class Bank(Packable):
    """An MLP per verb, with one batch norm whose statistics pool the batch and the verbs."""

    def __init__(self, verbs: int, width: int, hidden: int) -> None:
        super().__init__()
        bound = (width * hidden) ** -0.5
        self.first = nn.Parameter(torch.empty(verbs, width, hidden).uniform_(-bound, bound))
        self.first_bias = nn.Parameter(torch.zeros(verbs, hidden))
        self.norm = Norm(hidden)
        self.second = nn.Parameter(torch.empty(verbs, hidden, width).uniform_(-bound, bound))
        self.second_bias = nn.Parameter(torch.zeros(verbs, width))
        self.packed: list[tuple[Product, Product]] = []

    def pack(self, fewest_weights: int) -> None:
        if gains(self.first[0], fewest_weights):
            firsts = map(Product, self.first.mT, self.first_bias)
            seconds = map(Product, self.second.mT, self.second_bias)
            self.packed = list(zip(firsts, seconds, strict=True))

    def forward(self, inputs: Tensor, verbs: slice = slice(None)) -> Tensor:
        """From (P, width), or one input per verb (V, P, width), to (V, P, width)."""
        if packed := self.packed[verbs]:
            each = zip(packed, inputs.expand(len(packed), -1, -1), strict=True)
            return torch.stack([out(self.norm(into(rows)).relu_()) for (into, out), rows in each])
        first = self.first[verbs]
        hidden = torch.baddbmm(
            self.first_bias[verbs, None], inputs.expand(len(first), -1, -1), first
        )
        hidden = self.norm(hidden.flatten(0, 1)).relu().view_as(hidden)
        return torch.baddbmm(self.second_bias[verbs, None], hidden, self.second[verbs])


def hinge(distances: Tensor, labels: Tensor, allowed: Tensor) -> Tensor:
    """(P, V): how far a positive lies beyond its verb's nearest negative, and the reverse.

    A verb that lacks positives or negatives in the batch gives 0. Gradients flow through the
    thresholds too: as constants they are chased ever higher, and the distances grow without limit.
    """
    negatives = allowed & ~labels
    nearest = distances.masked_fill(~negatives, torch.inf).amin(0)
    farthest = distances.masked_fill(~labels, -torch.inf).amax(0)
    return (distances - nearest).relu() * labels + (farthest - distances).relu() * negatives
