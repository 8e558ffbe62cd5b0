"""The spatial-pose map: a skeleton and two box masks, drawn in the pair's union box."""

import torch
from torch import Tensor
from torch.nn import functional

from hoipipe.data.skeleton import SKELETON
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.geometry import extent
from hoipipe.models.transfers import upload

EDGE_STEP = 0.05  # the skeleton's edge j, from 1, is drawn with j times this value
THICK_FROM = 48  # lines are 3 cells thick on maps this large, and 1 on smaller ones


def _draw_skeletons(points: Tensor, seen: Tensor, side: int) -> Tensor:
    """Skeletons (P, side, side), from keypoints (P, 17, 2) in cells, and which are seen (P, 17).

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
    """Masks (P, side, side) of the boxes that are `present` (P,), from corners (P, 2, 2) in cells."""
    cells = torch.arange(side, device=corners.device)
    top_left, bottom_right = corners.clamp(0, side - 1)[..., None].unbind(1)
    within = ((cells >= top_left) & (cells < bottom_right)).float()  # (P, 2, side): along x and y
    columns = within[:, :1] * present[:, None, None]
    rows = within[:, 1, :, None]
    return rows * columns


def pose_maps(batch: Batch, side: int) -> Tensor:
    """Each pair's spatial-pose map (P, 3, side, side): the skeleton, the person's box, the object's.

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
