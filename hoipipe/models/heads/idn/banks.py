"""IDN's building blocks: a bank of one MLP per verb, its batch norm, and its hinge."""

import torch
from torch import Tensor, nn
from torch.nn import functional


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


class Bank(nn.Module):
    """An MLP per verb, with one batch norm whose statistics pool the batch and the verbs."""

    def __init__(self, verbs: int, width: int, hidden: int) -> None:
        super().__init__()
        bound = (width * hidden) ** -0.5
        self.first = nn.Parameter(torch.empty(verbs, width, hidden).uniform_(-bound, bound))
        self.first_bias = nn.Parameter(torch.zeros(verbs, hidden))
        self.norm = Norm(hidden)
        self.second = nn.Parameter(torch.empty(verbs, hidden, width).uniform_(-bound, bound))
        self.second_bias = nn.Parameter(torch.zeros(verbs, width))

    def forward(self, inputs: Tensor) -> Tensor:
        """From (P, width), or one input per verb (V, P, width), to (V, P, width)."""
        each = inputs.expand(len(self.first), -1, -1)
        hidden = torch.baddbmm(self.first_bias[:, None], each, self.first)
        hidden = self.norm(hidden.flatten(0, 1)).relu().view_as(hidden)
        return torch.baddbmm(self.second_bias[:, None], hidden, self.second)

    def by_verb(self, inputs: Tensor, counts: dict[int, int]) -> Tensor:
        """Each row of (N, width) through one verb's MLP: the verbs in turn take `counts` rows."""
        hidden = _linear_by_verb(inputs, self.first, self.first_bias, counts)
        return _linear_by_verb(self.norm(hidden).relu_(), self.second, self.second_bias, counts)


def _linear_by_verb(
    inputs: Tensor, weights: Tensor, biases: Tensor, counts: dict[int, int]
) -> Tensor:
    runs = zip(counts, inputs.split(list(counts.values())), strict=True)
    return torch.cat([torch.addmm(biases[verb], rows, weights[verb]) for verb, rows in runs])


def hinge(distances: Tensor, labels: Tensor, allowed: Tensor) -> Tensor:
    """(P, V): how far a positive lies beyond its verb's nearest negative, and the reverse.

    A verb that lacks positives or negatives in the batch gives 0. Gradients flow through the
    thresholds too: as constants they are chased ever higher, and the distances grow without limit.
    """
    negatives = allowed & ~labels
    nearest = distances.masked_fill(~negatives, torch.inf).amin(0)
    farthest = distances.masked_fill(~labels, -torch.inf).amax(0)
    return (distances - nearest).relu() * labels + (farthest - distances).relu() * negatives
