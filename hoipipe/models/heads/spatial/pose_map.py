"""The spatial-pose map: a skeleton and two box masks, drawn in the pair's union box."""

import torch
from torch import Tensor
from torch.nn import functional

from hoipipe.data.skeleton import SKELETON
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.geometry import extent

EDGE_STEP = 0.05
THICK_FROM = 48  # lines are 3 cells thick on maps this large, and 1 on smaller ones


def _skeleton(points: Tensor, seen: Tensor, side: int) -> Tensor:
    """Later edges have higher values, so drawing them over earlier ones is a maximum."""
    edges = torch.tensor(SKELETON, device=points.device)
    values = (
        EDGE_STEP * torch.arange(1, len(edges) + 1, device=points.device) * seen[:, edges].all(2)
    )
    steps = torch.linspace(0, 1, side, device=points.device)[:, None]
    cells = (
        torch.lerp(points[:, edges[:, 0], None], points[:, edges[:, 1], None], steps).round().long()
    )
    inside = ((cells >= 0) & (cells < side)).all(-1)
    flat = (cells[..., 1] * side + cells[..., 0]) * inside
    drawn = points.new_zeros(len(points), side * side)
    drawn.scatter_reduce_(1, flat.flatten(1), (values[..., None] * inside).flatten(1), "amax")
    drawn = drawn.view(-1, side, side)
    if side >= THICK_FROM:  # a 3×3 maximum, one axis at a time
        drawn = functional.pad(drawn, (1, 1, 1, 1))
        drawn = drawn[:, :-2].maximum(drawn[:, 1:-1]).maximum(drawn[:, 2:])
        drawn = drawn[..., :-2].maximum(drawn[..., 1:-1]).maximum(drawn[..., 2:])
    return drawn


def pose_maps(batch: Batch, side: int) -> Tensor:
    """(P, 3, side, side): skeleton, person, object. With no keypoints there is no first channel."""
    origin, scale = batch.union[:, None, :2], side / extent(batch.union)[:, None]
    cells = torch.arange(side, device=origin.device)
    channels = []
    if batch.keypoints is not None:
        joints = batch.keypoints[batch.human]
        points = ((joints[..., :2] - origin) * scale).round()
        channels.append(_skeleton(points, joints[..., 2] > 0, side))
    for rows, drawn in ((batch.human, torch.ones_like(batch.alone)), (batch.target, ~batch.alone)):
        corners = ((batch.box[rows].view(-1, 2, 2) - origin) * scale).round().clamp(0, side - 1)
        within = ((cells >= corners[:, 0, :, None]) & (cells < corners[:, 1, :, None])).float()
        channels.append(within[:, 1, :, None] * (within[:, :1] * drawn[:, None, None]))
    return torch.stack(channels, 1)
