"""Attention within groups of a flat list of tokens, and from pairs to their image's map."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.context.blocks import ROWS_AT_ONCE, in_blocks
from hoipipe.models.heads.layers import zero_linear

HEADS = 4
MAP_WIDTH = 64
PADDED_AT_ONCE = 4 * ROWS_AT_ONCE
STEEPNESS = 20.0  # at the start: the logit that a cell loses per image width from a head's box


class Groups:
    """Tokens with equal keys, padded into a rectangle for the attention product alone."""

    def __init__(self, keys: Tensor) -> None:
        _, self.group, counts = keys.unique(return_inverse=True, return_counts=True)
        order = self.group.argsort(stable=True)
        self.slot = order.argsort() - (counts.cumsum(0) - counts)[self.group]
        self.filled = torch.arange(int(counts.max()), device=keys.device) < counts[:, None]

    @property
    def fits_at_once(self) -> bool:
        return self.filled.numel() <= PADDED_AT_ONCE

    def blocks(self) -> Iterator[Tensor]:
        """The tokens' rows, a few whole groups at a time. Groups of like size go together."""
        counts = self.filled.sum(1)
        rows = (self.group - counts[self.group] * len(counts)).argsort(stable=True)  # largest first
        sizes = counts.sort(descending=True).values.tolist()
        while sizes:
            taken = max(ROWS_AT_ONCE // sizes[0], 1)
            count = sum(sizes[:taken])
            yield rows[:count]
            rows, sizes = rows[count:], sizes[taken:]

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

    def _attend(self, tokens: Tensor, groupings: Sequence[Groups]) -> Tensor:
        """(T, width): each grouping's heads, side by side."""
        shape = len(groupings), 3, HEADS // len(groupings), -1
        if all(groups.fits_at_once for groups in groupings):
            shares = self.project(tokens).unflatten(1, shape).unbind(1)
            return torch.cat(
                [groups.attend(share) for groups, share in zip(groupings, shares, strict=True)], 1
            )
        mixed = tokens.new_empty(len(tokens), len(groupings), tokens.shape[1] // len(groupings))
        for number, groups in enumerate(groupings):
            for rows in groups.blocks():
                share = self.project(tokens[rows]).unflatten(1, shape)[:, number]
                mixed[rows, number] = Groups(groups.group[rows]).attend(share)
        return mixed.flatten(1)

    def forward(self, tokens: Tensor, groupings: Sequence[Groups]) -> Tensor:
        mixed = self._attend(tokens, groupings)

        def update(rows: slice) -> Tensor:
            merged = tokens[rows] + self.merge(mixed[rows])
            output: Tensor = merged + self.feed(merged)
            return output

        return in_blocks(update, len(tokens), None if torch.is_grad_enabled() else mixed)


class MapAttention(nn.Module):
    """Pairs attend to the map. The heads favour the person, the object, their overlap and union."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, MAP_WIDTH))
        self.cells = nn.Linear(channels, 2 * MAP_WIDTH)
        self.steepness = nn.Parameter(torch.zeros(HEADS))
        self.merge = zero_linear(MAP_WIDTH, width)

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
