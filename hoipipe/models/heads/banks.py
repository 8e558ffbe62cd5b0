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
        self.packed: dict[str, list[Product]] = {}

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get_parameter(name), self.get_parameter(f"{name}_bias")

    def pack(self, fewest_weights: int) -> None:
        for name in ("first", "second"):
            weights, biases = self._layer(name)
            if gains(weights[0], fewest_weights):
                self.packed[name] = list(map(Product, weights.mT, biases))

    def forward(self, inputs: Tensor) -> Tensor:
        """From (P, width), or one input per verb (V, P, width), to (V, P, width)."""
        each = inputs.expand(len(self.first), -1, -1)
        hidden = torch.baddbmm(self.first_bias[:, None], each, self.first)
        hidden = self.norm(hidden.flatten(0, 1)).relu().view_as(hidden)
        return torch.baddbmm(self.second_bias[:, None], hidden, self.second)

    def _products(self, name: str, inputs: Tensor, counts: dict[int, int]) -> Tensor:
        runs = zip(counts, inputs.split(list(counts.values())), strict=True)
        if packed := self.packed.get(name):
            return torch.cat([packed[verb](rows) for verb, rows in runs])
        weights, biases = self._layer(name)
        return torch.cat([torch.addmm(biases[verb], rows, weights[verb]) for verb, rows in runs])

    def by_verb(self, inputs: Tensor, counts: dict[int, int]) -> Tensor:
        """Each row of (N, width) through one verb's MLP: the verbs in turn take `counts` rows."""
        hidden = self.norm(self._products("first", inputs, counts)).relu_()
        return self._products("second", hidden, counts)


def hinge(distances: Tensor, labels: Tensor, allowed: Tensor) -> Tensor:
    """(P, V): how far a positive lies beyond its verb's nearest negative, and the reverse.

    A verb that lacks positives or negatives in the batch gives 0. Gradients flow through the
    thresholds too: as constants they are chased ever higher, and the distances grow without limit.
    """
    negatives = allowed & ~labels
    nearest = distances.masked_fill(~negatives, torch.inf).amin(0)
    farthest = distances.masked_fill(~labels, -torch.inf).amax(0)
    return (distances - nearest).relu() * labels + (farthest - distances).relu() * negatives
