"""The spatial head's encodings of a pair: the first layers of f^ho and f^oh, and the pose map.

The first layers are factorised. The paper concatenates 5×5 crops of the features and of a coordinate
map, per pair, and applies one linear layer. Since it is linear, the appearance products can be taken per
instance, and only summed per pair. The coordinate map is a ramp, so a crop of it is fixed by four
numbers: the box's centre and size. Both forms have the same weights, outputs and gradients.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.benchmarks import SKELETON
from hoipipe.models.features import PART_CELLS
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.geometry import centre, extent
from hoipipe.models.heads.layers import rows_where
from hoipipe.models.runtime.tensors import upload

EDGE_STEP = 0.05  # the skeleton's edge j, from 1, is drawn with j times this value
THICK_FROM = 48  # lines are 3 cells thick on maps this large, and 1 on smaller ones


def _uniform(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    """Initialise a slice of a linear layer's weights as for the whole layer, with `fan_in` inputs."""
    bound = fan_in**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class Offsets(nn.Module):
    """A linear layer on K crops (2, 5, 5) of a coordinate map, computed from their boxes alone."""

    basis: Tensor  # (4, 2 · 5 · 5): from a box's centre, width and height to its crop

    def __init__(self, crops: int, outputs: int, fan_in: int) -> None:
        super().__init__()
        self.weight = _uniform((crops, 2 * PART_CELLS**2, outputs), fan_in)
        ramp = (torch.arange(PART_CELLS) + 0.5) / PART_CELLS - 0.5
        basis = torch.zeros(4, 2, PART_CELLS, PART_CELLS)
        basis[0, 0] = 1  # the centre's x is in every cell of the x channel
        basis[1, 1] = 1  # and its y in every cell of the y channel
        basis[2, 0] = ramp  # the width spreads x over the columns
        basis[3, 1] = ramp[:, None]  # and the height spreads y over the rows
        self.register_buffer("basis", basis.flatten(1), persistent=False)

    def forward(self, boxes: Tensor, origin: Tensor, unit: Tensor, weights: Tensor) -> Tensor:
        """Return the output (P, outputs) for the crops of `boxes` (P, K, 4), times `weights` (P, K).

        Each pair's coordinate map is 0 at `origin` (P, 2), and rises by 1 every `unit` (P, 1) pixels.
        """
        centre_and_size = torch.cat([centre(boxes) - origin[:, None], extent(boxes)], -1)
        weighted = centre_and_size * (weights / unit)[..., None]
        return weighted.flatten(1) @ (self.basis @ self.weight).flatten(0, 1)


class PartAppearance(nn.Module):
    """A linear layer on K attention-weighted part crops, (5, 5, C) each."""

    def __init__(self, parts: int, channels: int, outputs: int, fan_in: int) -> None:
        super().__init__()
        self.weight = _uniform((parts, PART_CELLS**2 * channels, outputs), fan_in)

    def forward(self, crops: Tensor, batch: Batch, weights: Tensor) -> Tensor:
        """Return the output (P, outputs) for the parts of each pair's person, times `weights` (P, K).

        `crops` (V, 5, 5, C) has a row per true value of the batch's `body_valid` (N, K).
        """
        assert batch.body_valid is not None
        posed = rows_where(batch.body_valid.any(1), batch.totals.posed)
        filled = rows_where(batch.body_valid[posed].flatten(), len(crops))
        parts, inputs, _ = self.weight.shape
        padded = crops.new_zeros(len(posed) * parts, inputs).index_copy(0, filled, crops.flatten(1))
        by_part = padded.view(len(posed), parts, inputs).transpose(0, 1)
        products = torch.bmm(by_part, self.weight)  # (K, people, outputs)
        is_pairs_person = batch.human[:, None] == posed  # (P, people)
        mixture = weights[..., None] * is_pairs_person[:, None]  # (P, K, people)
        return mixture.flatten(1) @ products.flatten(0, 1)


def _draw_skeletons(points: Tensor, seen: Tensor, side: int) -> Tensor:
    """Draw skeletons (P, side, side) from keypoints (P, 17, 2) in cells, of those `seen` (P, 17).

    Later edges have higher values, so drawing them over earlier ones is a maximum.
    """
    device = points.device
    edges = upload(SKELETON, device)  # (E, 2)
    both_ends_seen = seen[:, edges].all(2)
    values = EDGE_STEP * torch.arange(1, len(edges) + 1, device=device) * both_ends_seen
    starts = points[:, edges[:, 0], None]
    ends = points[:, edges[:, 1], None]
    steps = torch.linspace(0, 1, side, device=device)[:, None]
    cells = torch.lerp(starts, ends, steps).round().long()  # (P, E, side, 2) along each edge
    inside = ((cells >= 0) & (cells < side)).all(-1)
    cell_numbers = (cells[..., 1] * side + cells[..., 0]) * inside
    cell_values = values[..., None] * inside
    drawn = points.new_zeros(len(points), side * side)
    drawn.scatter_reduce_(1, cell_numbers.flatten(1), cell_values.flatten(1), "amax")
    drawn = drawn.view(-1, side, side)
    if side >= THICK_FROM:  # a 3×3 maximum, one axis at a time
        drawn = functional.pad(drawn, (1, 1, 1, 1))
        drawn = drawn[:, :-2].maximum(drawn[:, 1:-1]).maximum(drawn[:, 2:])
        drawn = drawn[..., :-2].maximum(drawn[..., 1:-1]).maximum(drawn[..., 2:])
    return drawn


def _draw_boxes(corners: Tensor, present: Tensor, side: int) -> Tensor:
    """Draw masks (P, side, side) of the `present` (P,) boxes, from corners (P, 2, 2) in cells."""
    cells = torch.arange(side, device=corners.device)
    top_left, bottom_right = corners.clamp(0, side - 1)[..., None].unbind(1)
    within = ((cells >= top_left) & (cells < bottom_right)).float()  # (P, 2, side): along x and y
    columns = within[:, :1] * present[:, None, None]
    rows = within[:, 1, :, None]
    return rows * columns


def pose_maps(batch: Batch, side: int) -> Tensor:
    """Draw each pair's spatial-pose map (P, 3, side, side): skeleton, person's box, object's box.

    With no keypoints there is no first channel.
    """
    origin = batch.union[:, None, :2]
    scale = side / extent(batch.union)[:, None]

    def in_cells(points: Tensor) -> Tensor:
        return ((points - origin) * scale).round()

    channels = []
    if batch.keypoints is not None:
        joints = batch.keypoints[batch.human]
        channels.append(_draw_skeletons(in_cells(joints[..., :2]), joints[..., 2] > 0, side))
    human = in_cells(batch.box[batch.human].view(-1, 2, 2))
    target = in_cells(batch.box[batch.target].view(-1, 2, 2))
    channels.append(_draw_boxes(human, torch.ones_like(batch.alone), side))
    channels.append(_draw_boxes(target, ~batch.alone, side))
    return torch.stack(channels, 1)
