"""Box geometry. A box is continuous `x1, y1, x2, y2` pixels, in an array's last axis."""

import numpy as np

MATCH_IOU = 0.5  # from which two boxes count as the same instance


def area(boxes: np.ndarray, pad: int = 0) -> np.ndarray:
    """Return the area of each box: (..., 4) to (...). `pad=1` reads them as pixel-inclusive."""
    return (boxes[..., 2] - boxes[..., 0] + pad) * (boxes[..., 3] - boxes[..., 1] + pad)


def intersection(a: np.ndarray, b: np.ndarray, pad: int = 0) -> np.ndarray:
    """Return the intersection area of broadcast boxes. `pad=1` reads them as pixel-inclusive."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0]) + pad
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1]) + pad
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray, pad: int = 0) -> np.ndarray:
    """Return the IoU of broadcast boxes; 0 where one is NaN. `pad=1` reads them as pixel-inclusive."""
    shared = intersection(a, b, pad)
    union = area(a, pad) + area(b, pad) - shared
    return np.divide(shared, union, out=np.zeros_like(union), where=union > 0)


def iou_matrix(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU (N, M) of each box of `a` (N, 4) with each of `b` (M, 4)."""
    return iou(a[:, None], b[None])


def from_xywh(boxes: np.ndarray) -> np.ndarray:
    """Convert COCO's `x, y, width, height` to `x1, y1, x2, y2`."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Convert `x1, y1, x2, y2` to COCO's `x, y, width, height`."""
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], axis=-1)


def to_inclusive(boxes: np.ndarray) -> np.ndarray:
    """Convert to the 0-based, pixel-inclusive boxes that both official evaluators take."""
    return boxes - np.array([0, 0, 1, 1], boxes.dtype)


def from_inclusive(boxes: np.ndarray, base: int = 0) -> np.ndarray:
    """Convert pixel-inclusive boxes, whose first pixel is numbered `base`, to continuous ones."""
    return np.asarray(boxes, np.float64) + np.array([0, 0, 1, 1]) - base


def clip(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Clip boxes to an image of this size."""
    return np.clip(boxes, 0, np.array([width, height, width, height], boxes.dtype))


def group_overlaps(boxes: np.ndarray, categories: np.ndarray, threshold: float) -> np.ndarray:
    """Group overlapping boxes of one category, and return the row (N,) of each box's leader.

    A box's leader is the first earlier leader of its category that it overlaps, or else itself.
    On boxes sorted by falling score, the leaders are those that class-wise NMS keeps.
    """
    close = (iou_matrix(boxes, boxes) >= threshold) & (categories[:, None] == categories[None])
    leader = np.full(len(boxes), -1)
    for row in range(len(boxes)):
        if leader[row] < 0:
            leader[close[row] & (leader < 0)] = row
            leader[row] = row
    return leader


def merge_repeats(boxes: np.ndarray, categories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average the boxes that were drawn for one instance. Return the boxes and their categories."""
    order = np.lexsort((*boxes.T, -area(boxes)))
    boxes = boxes[order]
    categories = categories[order]
    leader = group_overlaps(boxes, categories, MATCH_IOU)
    leaders = np.unique(leader)
    members = leaders[:, None] == leader[None]
    return members @ boxes / members.sum(1, keepdims=True), categories[leaders]
