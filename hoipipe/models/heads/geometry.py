"""Fixed features of boxes, poses and their relations. All are of about unit size."""

import torch
from torch import Tensor

from hoipipe.data.skeleton import KEYPOINTS
from hoipipe.models.heads.batch import Batch

BOX_FEATURES, PAIR_FEATURES = 10, 46
POSE_FEATURES, JOINT_FEATURES, PART_FEATURES = 3 * KEYPOINTS, 4 * KEYPOINTS, 3


def centre(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def extent(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def unit(boxes: Tensor) -> Tensor:
    """The side of a square of the same area, (N, 1)."""
    return extent(boxes).prod(-1, keepdim=True).sqrt()


def squash(values: Tensor) -> Tensor:
    """Linear near 0, and logarithmic far from it."""
    return torch.asinh(3 * values) / 1.5


def box_features(boxes: Tensor, size: Tensor) -> Tensor:
    shares, sides = boxes / size.repeat(1, 2), extent(boxes)
    aspect = (sides[:, :1] / sides[:, 1:]).log()
    scale = (unit(boxes) / size.prod(1, keepdim=True).sqrt()).log() + 1.5
    return torch.cat(
        [4 * shares - 2, 4 * extent(shares) - 1, 4 * centre(shares) - 2, aspect, scale], 1
    )


def pair_features(batch: Batch) -> Tensor:
    """(P, 46). What describes the object is zero for "no object"."""
    human, target = batch.box[batch.human], batch.box[batch.target]
    own = box_features(batch.box, batch.size)
    sides, other = extent(human), extent(target)
    overlap = torch.minimum(human[:, 2:], target[:, 2:]) - torch.maximum(
        human[:, :2], target[:, :2]
    )
    shared, areas = overlap.relu().prod(1, keepdim=True), torch.stack([sides, other], 1).prod(2)
    offset = centre(target) - centre(human)
    relation = [
        own[batch.target],
        squash(offset / sides),
        squash(offset / other),
        squash(offset.abs() / unit(human)),
        squash((target - human) / sides.repeat(1, 2)),
        squash((target - human) / other.repeat(1, 2)),
        squash((target - human.roll(2, 1)) / unit(human)),
        squash(overlap / unit(human)),
        (other / sides).log(),
        3 * shared / areas - 1,
        4 * shared / (areas.sum(1, keepdim=True) - shared) - 0.5,
    ]
    described = torch.cat(relation, 1) * ~batch.alone[:, None]
    return torch.cat([own[batch.human], described, batch.alone[:, None]], 1)


def pose_features(batch: Batch) -> Tensor:
    """(N, 51): each joint's place in its box, and whether it is seen."""
    assert batch.keypoints is not None
    seen = batch.keypoints[..., 2:] > 0
    places = (batch.keypoints[..., :2] - centre(batch.box)[:, None]) / extent(batch.box)[:, None]
    return torch.cat([3 * places.clamp(-1, 1) * seen, seen], -1).flatten(1)


def joints_to_object(batch: Batch) -> Tensor:
    """(P, 68): from each joint, the way to the object's centre and how near its box is."""
    assert batch.keypoints is not None
    joints, target = batch.keypoints[batch.human], batch.box[batch.target, None]
    points, scale = joints[..., :2], unit(batch.box[batch.human])[:, None]
    gap = (points - points.clamp(target[..., :2], target[..., 2:])).norm(
        dim=-1, keepdim=True
    ) / scale
    features = [squash((centre(target) - points) / scale), 2 * (-12 * gap).exp(), 1 - squash(gap)]
    seen = (joints[..., 2:] > 0) & ~batch.alone[:, None, None]
    return (torch.cat(features, -1) * seen).flatten(1)


def parts_to_person(batch: Batch) -> Tensor:
    """(P, 3·R²): from each object part, the way to the person's centre, and whether it is valid."""
    assert batch.part_box is not None and batch.part_valid is not None
    human = batch.box[batch.human]
    offsets = (centre(human)[:, None] - centre(batch.part_box[batch.target])) / unit(human)[:, None]
    valid = (batch.part_valid[batch.target] & ~batch.alone[:, None])[..., None]
    return torch.cat([squash(offsets) * valid, valid], -1).flatten(1)
