"""Object parts from a mask, and body parts from keypoints (the spatial paper's section 3.3)."""

import numpy as np

from hoipipe.settings.stage_settings import PartsSettings


def part_boxes(points: np.ndarray, valid: np.ndarray, boxes: np.ndarray, size: float) -> np.ndarray:
    """Squares around points (N, K, 2), clipped to their instances' boxes. Invalid ones are 0."""
    half = size / 2 * (boxes[:, 2:] - boxes[:, :2]).max(1, initial=0)[:, None, None]
    squares = np.concatenate([points - half, points + half], -1)
    low, high = np.tile(boxes[:, None, :2], 2), np.tile(boxes[:, None, 2:], 2)
    return np.where(valid[..., None], squares.clip(low, high), 0).astype(np.float32)


def box_points(boxes: np.ndarray, grid: int) -> np.ndarray:
    """(N, R², 2): the part points of masks that fill their boxes, in row-major order."""
    centres = (np.arange(grid) + 0.5) / grid
    shares = np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2)
    return boxes[:, None, :2] + shares * (boxes[:, None, 2:] - boxes[:, None, :2])


def mask_points(
    mask: np.ndarray, box: np.ndarray, settings: PartsSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The mask's centroid in each bin of the box (R², 2), and which of them are valid.

    A part is valid if the mask fills more than r of its bin, and holds the centroid itself.
    """
    grid = settings.grid
    left, top = np.floor(box[:2]).astype(int).clip(0)
    right, bottom = np.ceil(box[2:]).astype(int).clip(0)
    inside = mask[top:bottom, left:right]
    if not inside.size:
        return np.zeros((grid**2, 2)), np.zeros(grid**2, bool)
    ys, xs = (np.arange(length) + 0.5 for length in inside.shape)
    rows, columns = ((c * grid // len(c) == np.arange(grid)[:, None]) * 1.0 for c in (ys, xs))
    by_row, by_row_y = np.split(np.concatenate([rows, rows * ys]) @ inside, 2)
    count = by_row @ columns.T
    sums = np.stack([by_row @ (columns * xs).T, by_row_y @ columns.T], -1)
    points = (sums / np.maximum(count, 1)[..., None]).reshape(-1, 2)
    filled = count > settings.min_fill * np.outer(rows.sum(1), columns.sum(1))
    valid = filled.ravel() & (inside[points[:, 1].astype(int), points[:, 0].astype(int)] > 0)
    return np.where(valid[:, None], points + np.array([left, top]), 0), valid
