"""The text head's appearance inputs, and their layers: a backbone's mean features, and close-ups."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.heads.appearance import Appearance
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.geometry import extent
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.heads.layers import zero_linear

# How much faster appearance is learned before the attention layers than after them.
TOKEN_GAIN = 3.0
# The IoU with a pair's union from which a window counts wholly as showing that pair.
FULL_VIEW = 0.4


@dataclass(frozen=True)
class BackboneMeans:
    """A batch's mean feature per instance and summary per image, each scaled to a length of about 1."""

    instances: Tensor  # (N, C)
    summary: Tensor  # (B, S)

    @classmethod
    def of(cls, appearance: Appearance) -> Self:
        features = appearance.pooled(), appearance.summary
        return cls(*(values / values.shape[1] ** 0.5 for values in features))


class BackboneReader(nn.Module):
    """Linear layers that add a backbone's features to the instances' tokens and the pairs' final ones."""

    def __init__(self, width: int, inputs: InputSizes, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.token = zero_linear(inputs.channels, width)
        self.roles = zero_linear(inputs.channels, 2 * width)
        self.image = zero_linear(inputs.summary, width)

    def instance_term(self, means: BackboneMeans) -> Tensor:
        """Return the term (N, width) to add to the instances' tokens."""
        appearance: Tensor = self.token(self.dropout(means.instances))
        return TOKEN_GAIN * appearance

    def pair_term(self, batch: Batch, means: BackboneMeans) -> Tensor:
        """Return the term (Q, width) to add to the pairs' tokens, projected per instance and image."""
        as_human, as_object = self.roles(self.dropout(means.instances)).chunk(2, 1)
        as_human = as_human + self.image(self.dropout(means.summary))[batch.image]
        appearance: Tensor = as_human[batch.human] + as_object[batch.target] * ~batch.alone[:, None]
        return appearance


@dataclass(frozen=True)
class PairCloseUps:
    """The close-up that best shows each of Q pairs, among a batch's V close-ups."""

    embeddings: Tensor  # (V, D) minus the training images' mean
    row: Tensor  # (Q,) each pair's row of `embeddings`
    weight: Tensor  # (Q, 1) how well that close-up shows the pair, from 0 to 1

    @classmethod
    def of(cls, batch: Batch, mean: Tensor) -> Self:
        """Choose for each pair the window of its image that has the highest IoU with its union box."""
        assert batch.window is not None and batch.close_up is not None
        image = batch.image[batch.human]
        windows = batch.window[image]
        unions = batch.union_view[:, None]
        inner = torch.minimum(windows[..., 2:], unions[..., 2:])
        shared = (inner - torch.maximum(windows[..., :2], unions[..., :2])).relu().prod(-1)
        joint = extent(windows).prod(-1) + extent(unions).prod(-1) - shared
        overlap, best = (shared / joint.clamp(min=1e-9)).max(1)
        return cls(
            embeddings=batch.close_up.flatten(0, 1) - mean,
            row=image * batch.window.shape[1] + best,
            weight=(overlap[:, None] / FULL_VIEW).clamp(max=1),
        )

    def per_pair(self, values: Tensor) -> Tensor:
        """Gather values per close-up (V, ...) into weighted values per pair (Q, ...)."""
        return values.index_select(0, self.row) * self.weight


class CloseUpReader(nn.Module):
    """A linear layer that adds a pair's close-up to its token, before attention and after it."""

    def __init__(self, width: int, text: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.project = zero_linear(text, 2 * width)

    def forward(self, close_ups: PairCloseUps) -> tuple[Tensor, Tensor]:
        """Return the terms (Q, width) to add before attention and after it."""
        embeddings = functional.dropout(close_ups.embeddings, self.dropout, self.training)
        before, after = close_ups.per_pair(self.project(embeddings)).chunk(2, 1)
        return TOKEN_GAIN * before, after


def mean_close_up(batches: Iterable[Batch]) -> Tensor | None:
    """Return the mean embedding (D,) of these batches' close-ups, or None if they have none."""
    padded = [batch.close_up.flatten(0, 1) for batch in batches if batch.close_up is not None]
    if not padded:
        return None
    embeddings = torch.cat(padded)
    return embeddings[embeddings.any(1)].mean(0)
