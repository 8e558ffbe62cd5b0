"""Attention within groups of a flat list of tokens, and from pairs to their image's map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.heads.base import silent
from hoipipe.models.heads.batch import Batch

HEADS = 4
MAP_WIDTH = 64
STEEPNESS = 20.0  # at the start: the logit that a cell loses per image width from a head's box


class Groups:
    """Tokens with equal keys, padded into a rectangle for the attention product alone."""

    def __init__(self, keys: Tensor) -> None:
        _, self.group, counts = keys.unique(return_inverse=True, return_counts=True)
        order = self.group.argsort(stable=True)
        self.slot = order.argsort() - (counts.cumsum(0) - counts)[self.group]
        self.filled = torch.arange(int(counts.max()), device=keys.device) < counts[:, None]

    def attend(self, tokens: Tensor) -> Tensor:
        """From queries, keys and values (T, 3, heads, D) to (T, heads · D)."""
        flat = self.group * self.filled.shape[1] + self.slot
        padded = tokens.new_zeros(self.filled.numel(), *tokens.shape[1:]).index_copy(
            0, flat, tokens
        )
        query, key, value = padded.unflatten(0, self.filled.shape).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, self.filled[:, None, None]
        )
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, flat)


class GroupedLayer(nn.Module):
    """A transformer layer whose heads are shared out among several groupings of its tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, groupings: Sequence[Groups]) -> Tensor:
        shares = self.project(tokens).view(
            len(tokens), len(groupings), 3, HEADS // len(groupings), -1
        )
        mixed = [
            groups.attend(share) for groups, share in zip(groupings, shares.unbind(1), strict=True)
        ]
        tokens = tokens + self.merge(torch.cat(mixed, 1))
        output: Tensor = tokens + self.feed(tokens)
        return output


class MapAttention(nn.Module):
    """Pairs attend to the map. The heads favour the person, the object, their overlap and union."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, MAP_WIDTH))
        self.cells = nn.Linear(channels, 2 * MAP_WIDTH)
        self.steepness = nn.Parameter(torch.zeros(HEADS))
        self.merge = silent(MAP_WIDTH, width)

    def _bias(self, human: Tensor, target: Tensor, height: int, width: int) -> Tensor:
        low, high = torch.minimum(human, target), torch.maximum(human, target)
        inner = torch.stack([high[:, :2], low[:, 2:]]).sort(0).values  # their overlap, or their gap
        boxes = torch.stack(
            [human, target, torch.cat([*inner], 1), torch.cat([low[:, :2], high[:, 2:]], 1)]
        )
        gaps = []
        for axis, length in enumerate((width, height)):
            centres = (torch.arange(length, device=human.device) + 0.5) / length
            gaps.append(
                (centres - centres.clamp(boxes[..., axis, None], boxes[..., axis + 2, None])).abs()
            )
        distance = (gaps[1][..., None] + gaps[0][..., None, :]).flatten(2)
        return -STEEPNESS * self.steepness.exp()[:, None, None] * distance

    def forward(self, pairs: Tensor, batch: Batch, maps: Sequence[Tensor]) -> Tensor:
        queries = self.query(pairs).unflatten(1, (HEADS, -1)).split(batch.pair_counts)
        humans, targets = (
            batch.view[rows].split(batch.pair_counts) for rows in (batch.human, batch.target)
        )
        mixed = []
        for query, human, target, values in zip(queries, humans, targets, maps, strict=True):
            key, value = (
                self.cells(values.flatten(0, 1)).unflatten(1, (2, HEADS, -1)).permute(1, 2, 0, 3)
            )
            bias = self._bias(human, target, *values.shape[:2])
            found = functional.scaled_dot_product_attention(query.transpose(0, 1), key, value, bias)
            mixed.append(found.transpose(0, 1).flatten(1))
        output: Tensor = pairs + self.merge(torch.cat(mixed))
        return output
