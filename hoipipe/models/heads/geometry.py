"""Fixed features of boxes, poses and their relations. All are scaled to be of the order of 1."""

import torch
from torch import Tensor

from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.models.heads.batch import Batch

BOX_FEATURES = 10
PAIR_FEATURES = 46
POSE_FEATURES = 3 * KEYPOINTS
JOINT_FEATURES = 4 * KEYPOINTS
PART_FEATURES = 3  # per object part


def centre(boxes: Tensor) -> Tensor:
    """Return the centres (..., 2) of boxes (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def extent(boxes: Tensor) -> Tensor:
    """Return the widths and heights (..., 2) of boxes (..., 4)."""
    return boxes[..., 2:] - boxes[..., :2]


def mean_side(boxes: Tensor) -> Tensor:
    """Return the side (..., 1) of a square with the same area as each box (..., 4)."""
    return extent(boxes).prod(-1, keepdim=True).sqrt()


def signed_log(values: Tensor) -> Tensor:
    """Compress large values: the function is linear near 0, and logarithmic far from it."""
    return torch.asinh(3 * values) / 1.5


def box_features(boxes: Tensor, size: Tensor) -> Tensor:
    """Encode the position, shape and scale of boxes (N, 4) in images of `size` (N, 2), as (N, 10)."""
    relative = boxes / size.repeat(1, 2)
    sides = extent(boxes)
    aspect = (sides[:, :1] / sides[:, 1:]).log()
    image_side = size.prod(1, keepdim=True).sqrt()
    scale = (mean_side(boxes) / image_side).log() + 1.5
    return torch.cat(
        [4 * relative - 2, 4 * extent(relative) - 1, 4 * centre(relative) - 2, aspect, scale], 1
    )


def pair_features(batch: Batch) -> Tensor:
    """Encode each pair's two boxes, their relative layout, and whether it has no object, as (P, 46).

    The values that describe the object are zero for a "no object" candidate.
    """
    boxes = box_features(batch.box, batch.size)
    human = batch.box[batch.human]
    target = batch.box[batch.target]
    human_sides = extent(human)
    target_sides = extent(target)
    human_scale = mean_side(human)
    offset = centre(target) - centre(human)

    inner_top_left = torch.maximum(human[:, :2], target[:, :2])
    inner_bottom_right = torch.minimum(human[:, 2:], target[:, 2:])
    overlap = inner_bottom_right - inner_top_left  # along each axis; negative where there is a gap
    intersection = overlap.relu().prod(1, keepdim=True)
    areas = torch.stack([human_sides, target_sides], 1).prod(2)  # (P, 2)
    union = areas.sum(1, keepdim=True) - intersection

    relation = [
        boxes[batch.target],
        # From centre to centre.
        signed_log(offset / human_sides),
        signed_log(offset / target_sides),
        signed_log(offset.abs() / human_scale),
        # From each of the person's edges to the object's same edge, and to its opposite one.
        signed_log((target - human) / human_sides.repeat(1, 2)),
        signed_log((target - human) / target_sides.repeat(1, 2)),
        signed_log((target - human.roll(2, 1)) / human_scale),
        # Overlap, relative size, the covered share of each box, and IoU.
        signed_log(overlap / human_scale),
        (target_sides / human_sides).log(),
        3 * intersection / areas - 1,
        4 * intersection / union - 0.5,
    ]
    alone = batch.alone[:, None]
    return torch.cat([boxes[batch.human], torch.cat(relation, 1) * ~alone, alone], 1)


def pose_features(batch: Batch) -> Tensor:
    """Encode each keypoint's position in its instance's box, and whether it is seen, as (N, 17 · 3)."""
    assert batch.keypoints is not None
    points = batch.keypoints[..., :2]
    seen = batch.keypoints[..., 2:] > 0
    in_box = (points - centre(batch.box)[:, None]) / extent(batch.box)[:, None]
    return torch.cat([3 * in_box.clamp(-1, 1) * seen, seen], -1).flatten(1)


def joints_to_object(batch: Batch) -> Tensor:
    """Encode each keypoint's offset to the object's centre and nearness to its box, as (P, 17 · 4)."""
    assert batch.keypoints is not None
    joints = batch.keypoints[batch.human]
    points = joints[..., :2]
    target = batch.box[batch.target, None]
    scale = mean_side(batch.box[batch.human])[:, None]
    offsets = (centre(target) - points) / scale
    nearest_in_box = points.clamp(target[..., :2], target[..., 2:])
    gap = (points - nearest_in_box).norm(dim=-1, keepdim=True) / scale
    touching = 2 * (-12 * gap).exp()
    nearness = 1 - signed_log(gap)
    seen = (joints[..., 2:] > 0) & ~batch.alone[:, None, None]
    return (torch.cat([signed_log(offsets), touching, nearness], -1) * seen).flatten(1)


def parts_to_person(batch: Batch) -> Tensor:
    """Encode each object part's offset to the person's centre, and its validity, as (P, R² · 3)."""
    assert batch.part_box is not None and batch.part_valid is not None
    human = batch.box[batch.human]
    part_centres = centre(batch.part_box[batch.target])
    offsets = (centre(human)[:, None] - part_centres) / mean_side(human)[:, None]
    valid = (batch.part_valid[batch.target] & ~batch.alone[:, None])[..., None]
    return torch.cat([signed_log(offsets) * valid, valid], -1).flatten(1)
