"""IDN's building blocks: a bank of one MLP per verb, its batch norm, and its hinge."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a batch of one, where torch's would raise."""

    def forward(self, input: Tensor) -> Tensor:
        """Normalise each column of (rows, width)."""
        return functional.batch_norm(
            input,
            running_mean=self.running_mean,
            running_var=self.running_var,
            weight=self.weight,
            bias=self.bias,
            training=self.training and len(input) > 1,
            eps=self.eps,
        )


def linear_norm_relu(inputs: int, outputs: int) -> list[nn.Module]:
    """One of IDN's hidden layers, as the three modules to put in a `Sequential`."""
    return [nn.Linear(inputs, outputs), BatchNorm(outputs), nn.ReLU()]


class Bank(nn.Module):
    """A two-layer MLP for each of A verbs: the paper's T_I or T_D.

    They share one batch norm, whose statistics pool the batch and the verbs.
    """

    def __init__(self, verbs: int, width: int, hidden: int) -> None:
        super().__init__()
        bound = (width * hidden) ** -0.5
        self.first = nn.Parameter(torch.empty(verbs, width, hidden).uniform_(-bound, bound))
        self.first_bias = nn.Parameter(torch.zeros(verbs, hidden))
        self.norm = BatchNorm(hidden)
        self.second = nn.Parameter(torch.empty(verbs, hidden, width).uniform_(-bound, bound))
        self.second_bias = nn.Parameter(torch.zeros(verbs, width))

    def forward(self, inputs: Tensor) -> Tensor:
        """Every verb's output (A, P, width), from one input (P, width) or one per verb (A, P, width)."""
        per_verb = inputs.expand(len(self.first), -1, -1)
        hidden = torch.baddbmm(self.first_bias[:, None], per_verb, self.first)
        hidden = self.norm(hidden.flatten(0, 1)).relu().view_as(hidden)
        return torch.baddbmm(self.second_bias[:, None], hidden, self.second)

    def by_verb(self, inputs: Tensor, counts: dict[int, int]) -> Tensor:
        """Each row of (rows, width) through one verb's MLP only, to (rows, width).

        `counts` says how many consecutive rows each verb takes, in turn.
        """
        hidden = _linear_by_verb(inputs, self.first, self.first_bias, counts)
        return _linear_by_verb(self.norm(hidden).relu_(), self.second, self.second_bias, counts)


def _linear_by_verb(
    inputs: Tensor, weights: Tensor, biases: Tensor, counts: dict[int, int]
) -> Tensor:
    runs = zip(counts, inputs.split(list(counts.values())), strict=True)
    return torch.cat([torch.addmm(biases[verb], rows, weights[verb]) for verb, rows in runs])


def hinge(distances: Tensor, labels: Tensor, allowed: Tensor) -> Tensor:
    """The hinge loss (P, A) of each pair and verb, from three tensors of that shape.

    A positive pays for how far it lies beyond its verb's nearest negative, and a negative for how far
    it lies within the farthest positive. A verb that lacks positives or negatives in the batch gives 0.
    Gradients flow through the thresholds too: as constants they are chased ever higher, and the
    distances grow without limit.
    """
    negatives = allowed & ~labels
    nearest_negative = distances.masked_fill(~negatives, torch.inf).amin(0)
    farthest_positive = distances.masked_fill(~labels, -torch.inf).amax(0)
    too_far = (distances - nearest_negative).relu() * labels
    too_near = (farthest_positive - distances).relu() * negatives
    return too_far + too_near
