"""The parts stage: R×R parts of each instance's mask, and a body part around each keypoint.

This is the spatial paper's section 3.3.
"""

from functools import partial
from typing import Any

import numpy as np

from hoipipe.settings.stage_settings import PartsSettings
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.select import SELECTION


def part_boxes(points: np.ndarray, valid: np.ndarray, boxes: np.ndarray, size: float) -> np.ndarray:
    """Return the parts' boxes (N, K, 4): squares around `points` (N, K, 2), clipped to `boxes` (N, 4).

    A square's side is `size` times its instance's longer side. It is all 0 unless `valid` (N, K).
    """
    longer_side = (boxes[:, 2:] - boxes[:, :2]).max(1, initial=0)
    half = size / 2 * longer_side[:, None, None]
    squares = np.concatenate([points - half, points + half], -1)
    low = np.tile(boxes[:, None, :2], 2)
    high = np.tile(boxes[:, None, 2:], 2)
    return np.where(valid[..., None], squares.clip(low, high), 0).astype(np.float32)


def box_points(boxes: np.ndarray, grid: int) -> np.ndarray:
    """Return the part points (N, R², 2) of masks that fill their boxes (N, 4), in row-major order."""
    centres = (np.arange(grid) + 0.5) / grid
    shares = np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2)
    return boxes[:, None, :2] + shares * (boxes[:, None, 2:] - boxes[:, None, :2])


def _bin_members(centres: np.ndarray, grid: int) -> np.ndarray:
    """Return a 0/1 matrix (R, pixels) of which of an axis's pixels lie in each of R equal bins."""
    bins = centres * grid // len(centres)
    return (bins == np.arange(grid)[:, None]).astype(float)


def mask_points(
    mask: np.ndarray, box: np.ndarray, settings: PartsSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroids (R², 2) of an image-sized mask in its box's bins, and which are valid (R²,).

    A part is valid if the mask fills more than r of its bin, and holds the centroid itself.
    """
    grid = settings.grid
    left, top = np.floor(box[:2]).astype(int).clip(0)
    right, bottom = np.ceil(box[2:]).astype(int).clip(0)
    inside = mask[top:bottom, left:right]
    if not inside.size:
        return np.zeros((grid**2, 2)), np.zeros(grid**2, bool)
    height, width = inside.shape
    ys = np.arange(height) + 0.5
    xs = np.arange(width) + 0.5
    rows = _bin_members(ys, grid)
    columns = _bin_members(xs, grid)

    # Sums over each bin's mask pixels, as matrix products: first down the rows, then across.
    count_by_row, y_sum_by_row = np.split(np.concatenate([rows, rows * ys]) @ inside, 2)
    count = count_by_row @ columns.T  # (R, R)
    x_sum = count_by_row @ (columns * xs).T
    y_sum = y_sum_by_row @ columns.T
    centroids = (np.stack([x_sum, y_sum], -1) / np.maximum(count, 1)[..., None]).reshape(-1, 2)

    bin_areas = np.outer(rows.sum(1), columns.sum(1))
    filled = (count > settings.min_fill * bin_areas).ravel()
    pixel_x, pixel_y = centroids.astype(int).T
    valid = filled & (inside[pixel_y, pixel_x] > 0)
    return np.where(valid[:, None], centroids + np.array([left, top]), 0), valid


def _cut_objects(settings: PartsSettings, masked: bool, shard: ShardInputs) -> Results:
    from hoipipe.data.masks import decode

    for row in range(len(shard)):
        boxes = shard.reader.read(SELECTION, row)["box"]
        masks = shard.reader.read("masks", row)["counts"] if masked else ()
        points = box_points(boxes, settings.grid)
        valid = np.ones(points.shape[:2], bool)
        for instance, counts in enumerate(masks):
            if counts:
                mask = decode(counts, *shard.image(row).size)
                points[instance], valid[instance] = mask_points(mask, boxes[instance], settings)
        parts = part_boxes(points, valid, boxes, settings.size)
        record = {"point": points.astype(np.float32), "box": parts, "valid": valid}
        yield row, {ObjectPartsNode.kind: record}


def _cut_people(size: float, shard: ShardInputs) -> Results:
    for row in range(len(shard)):
        poses = shard.reader.read("keypoints", row)["keypoints"]
        people = shard.reader.read(SELECTION, row)["box"][: len(poses)]
        valid = poses[..., 2] > 0
        parts = part_boxes(poses[..., :2], valid, people, size)
        yield row, {BodyPartsNode.kind: {"box": parts, "valid": valid}}


class ObjectPartsNode(ImageNode):
    """The node of each instance's R² parts. An instance with no mask is taken to fill its box."""

    stage = "parts"
    kind = "object_parts"
    suffix = ".parquet"

    def __init__(self, parts: PartsSettings, selection: ImageNode, masks: ImageNode | None) -> None:
        super().__init__(selection.cache, [selection, masks] if masks else [selection])
        self.parts = parts
        self.masked = masks is not None

    def settings(self) -> dict[str, Any]:
        return self.parts.keyed()

    def computation(self) -> Computation:
        return partial(_cut_objects, self.parts, self.masked)


class BodyPartsNode(ImageNode):
    """The node of each person's body parts: a square around each keypoint, clipped to their box."""

    stage = "parts"
    kind = "body_parts"
    suffix = ".parquet"

    def __init__(self, parts: PartsSettings, selection: ImageNode, keypoints: ImageNode) -> None:
        super().__init__(selection.cache, [selection, keypoints])
        self.parts = parts

    def settings(self) -> dict[str, Any]:
        return self.parts.pick("size")

    def computation(self) -> Computation:
        return partial(_cut_people, self.parts.size)
