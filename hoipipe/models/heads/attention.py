"""Attention within groups of a flat list of T tokens, and from pairs to their image's map."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.heads.batch import Batch, BatchCounts, union_of
from hoipipe.models.heads.layers import ROWS_AT_ONCE, in_blocks, zero_linear
from hoipipe.models.roi_align import map_sides

HEADS = 4  # attention heads
MAP_WIDTH = 64  # of the queries, keys and values in `MapAttention`, over all its heads
PADDED_AT_ONCE = 4 * ROWS_AT_ONCE  # the most padded tokens in one attention call
STEEPNESS = 20.0  # at the start: the logit that a cell loses per image width from a head's box


class Groups:
    """A division of T tokens into groups by their `keys` (T,). A token attends only within its group.

    The tokens stay in a flat list. Only for the attention product are they padded into a rectangle, with
    a row per group.
    """

    group: Tensor  # (T,) each token's row in the rectangle
    slot: Tensor  # (T,) each token's column
    cells: Tensor  # (T,) each token's place in the flattened rectangle
    filled: Tensor  # (groups, size of the largest): where the rectangle holds a token

    def __init__(self, keys: Tensor, shape: tuple[int, int] | None = None) -> None:
        """Group the tokens. Passing the rectangle's `shape` avoids waiting for a GPU to compute it."""
        ordered, order = keys.sort(stable=True)
        begins_group = ordered.diff(prepend=ordered[:1] - 1) != 0
        rank = torch.arange(len(keys), device=keys.device)
        first_rank = (rank * begins_group).cummax(0).values
        back = order.argsort()
        self.group = (begins_group.cumsum(0) - 1)[back]
        self.slot = (rank - first_rank)[back]
        groups, largest = shape or (int(self.group.max()) + 1, int(self.slot.max()) + 1)
        self.cells = self.group * largest + self.slot
        filled = torch.zeros(groups * largest, dtype=torch.bool, device=keys.device)
        self.filled = filled.index_fill(0, self.cells, True).view(groups, largest)

    @property
    def fits_at_once(self) -> bool:
        """Whether the rectangle is small enough to attend in one go."""
        return self.filled.numel() <= PADDED_AT_ONCE

    def blocks(self) -> Iterator[Tensor]:
        """Yield the tokens' rows, a few whole groups at a time. Groups of similar size go together."""
        counts = self.filled.sum(1)
        # Sort the tokens by their group's size, largest first, and then by their group.
        rows = (self.group - counts[self.group] * len(counts)).argsort(stable=True)
        sizes = counts.sort(descending=True).values.tolist()
        while sizes:
            group_count = max(ROWS_AT_ONCE // sizes[0], 1)
            token_count = sum(sizes[:group_count])
            yield rows[:token_count]
            rows = rows[token_count:]
            sizes = sizes[group_count:]

    def attend(self, tokens: Tensor) -> Tensor:
        """Attend within groups: from queries, keys and values (T, 3, heads, D) to (T, heads · D)."""
        padded = tokens.new_zeros(self.filled.numel(), *tokens.shape[1:])
        padded = padded.index_copy(0, self.cells, tokens).unflatten(0, self.filled.shape)
        query, key, value = padded.permute(2, 0, 3, 1, 4)  # each (groups, heads, slots, D)
        attended = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=self.filled[:, None, None]
        )
        return attended.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self.cells)


def image_groups(batch: Batch) -> Groups:
    """Group a batch's instances by image."""
    return Groups(batch.image, (len(batch.instance_counts), max(batch.instance_counts)))


def rival_groups(batch: Batch, totals: BatchCounts | None) -> list[Groups]:
    """Group a batch's pairs by person, and by object. `totals` may be upper bounds.

    An image's "no object" candidates form one group, so that its people attend to each other.
    """
    object_keys = torch.where(batch.alone, -1 - batch.image[batch.human], batch.target)
    by_person, by_object = (totals.by_person, totals.by_object) if totals else (None, None)
    return [Groups(batch.human, by_person), Groups(object_keys, by_object)]


class GroupedLayer(nn.Module):
    """A pre-norm transformer layer whose heads are shared out among several groupings of its tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, groupings: Sequence[Groups]) -> Tensor:
        """Update the tokens (T, width) by attention within their groups, then a feed-forward layer."""
        attended = self._attend(tokens, groupings)

        def update(rows: slice) -> Tensor:
            merged = tokens[rows] + self.merge(attended[rows])
            return merged + self.feed(merged)

        # With no gradients to keep, each block's result can overwrite its input.
        reusable = None if torch.is_grad_enabled() else attended
        return in_blocks(update, len(tokens), out=reusable)

    def _attend(self, tokens: Tensor, groupings: Sequence[Groups]) -> Tensor:
        """Return the outputs (T, width) of each grouping's attention heads, side by side."""
        count = len(groupings)
        shape = (count, 3, HEADS // count, -1)  # grouping; query, key or value; head; D
        if all(groups.fits_at_once for groups in groupings):
            projections = self.project(tokens).unflatten(1, shape).unbind(1)
            by_grouping = zip(groupings, projections, strict=True)
            return torch.cat([groups.attend(projected) for groups, projected in by_grouping], 1)
        attended = tokens.new_empty(len(tokens), count, tokens.shape[1] // count)
        for number, groups in enumerate(groupings):
            for rows in groups.blocks():
                projected = self.project(tokens[rows]).unflatten(1, shape)[:, number]
                attended[rows, number] = (
                    Groups(groups.group[rows]).attend(projected).to(tokens.dtype)
                )
        return attended.flatten(1)


def _favoured_boxes(human: Tensor, target: Tensor) -> Tensor:
    """Return a box per attention head (4, P, 4): person, object, their overlap or gap, and union."""
    low = torch.minimum(human, target)
    high = torch.maximum(human, target)
    inner_corners = torch.stack([high[:, :2], low[:, 2:]]).sort(0).values
    between = torch.cat([inner_corners[0], inner_corners[1]], 1)
    return torch.stack([human, target, between, union_of(human, target)])


def _gaps(start: Tensor, stop: Tensor, lengths: Tensor, longest: int) -> Tensor:
    """Return how far each cell of an axis lies outside each interval (heads, P), in shares of the map.

    The result is (heads, P, longest). Only the first `lengths[p]` values count for pair p.
    """
    centres = (torch.arange(longest, device=start.device) + 0.5) / lengths[:, None]
    return (centres - centres.clamp(start[..., None], stop[..., None])).abs()


class MapAttention(nn.Module):
    """Cross-attention from each pair to the cells of its image's map.

    The four heads favour cells near the person, the object, their overlap and their union, each by a
    learned steepness.
    """

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, MAP_WIDTH))
        self.cells = nn.Linear(channels, 2 * MAP_WIDTH)  # to keys and values
        self.steepness = nn.Parameter(torch.zeros(HEADS))  # the log of a factor on `STEEPNESS`
        self.merge = zero_linear(MAP_WIDTH, width)

    def forward(self, pairs: Tensor, batch: Batch, maps: Sequence[Tensor]) -> Tensor:
        """Add to each pair's token (P, width) what it attends to in its image's map (H, W, C)."""
        queries = self.query(pairs).unflatten(1, (HEADS, -1)).split(batch.pair_counts)
        sides, longest = map_sides(maps, batch.pair_counts)
        boxes = _favoured_boxes(batch.view[batch.human], batch.view[batch.target])
        left, top, right, bottom = boxes.unbind(-1)
        downs = _gaps(top, bottom, sides[:, 0], longest).split(batch.pair_counts, 1)
        acrosses = _gaps(left, right, sides[:, 1], longest).split(batch.pair_counts, 1)
        slope = -STEEPNESS * self.steepness.exp()[:, None, None]
        by_image = []
        for query, down, across, image_map in zip(queries, downs, acrosses, maps, strict=True):
            height, width, _ = image_map.shape
            projected = self.cells(image_map.flatten(0, 1)).unflatten(1, (2, HEADS, -1))
            key, value = projected.permute(1, 2, 0, 3)  # each (heads, H · W, D)
            distance = (down[..., :height, None] + across[..., None, :width]).flatten(2)
            attended = functional.scaled_dot_product_attention(
                query.transpose(0, 1), key, value, attn_mask=slope * distance
            )
            by_image.append(attended.transpose(0, 1).flatten(1))
        return pairs + self.merge(torch.cat(by_image))
