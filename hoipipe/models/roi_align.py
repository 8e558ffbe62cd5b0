"""RoIAlign, as two matrix products.

Bilinear sampling is separable, so a crop is `rows @ map @ columns.T`. The tests hold it to
torchvision's `roi_align`, which works one channel at a time. Boxes are x1, y1, x2, y2 in shares of
the map, from 0 to 1.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hoipipe.models.runtime.tensors import upload

# How many intermediate values are held between the two products. On a CPU they fit in its cache.
STRIP_VALUES = {"cpu": 2**21, "cuda": 2**27}
CROP_SAMPLES = 2  # points per cell and axis, as in Mask R-CNN
POOLING_SAMPLES = 14  # for large cells, whose mean two points would miss


def map_sides(maps: Sequence[Tensor], counts: Sequence[int]) -> tuple[Tensor, int]:
    """Return the height and width (N, 2) of each box's map, and the longest side of any map.

    Map i has `counts[i]` of the boxes.
    """
    sides = np.array([values.shape[:2] for values in maps], np.float32)
    return upload(np.repeat(sides, counts, 0), maps[0].device), int(sides.max())


def _axis_weights(
    start: Tensor, stop: Tensor, lengths: Tensor, longest: int, cells: int, samples: int
) -> Tensor:
    """Return each cell's bilinear weights (N, cells, longest) along an axis of `lengths` (N,)."""
    start = start * lengths
    stop = stop * lengths
    steps = (torch.arange(cells * samples, device=start.device) + 0.5) / (cells * samples)
    points = start[:, None] + steps * (stop - start)[:, None] - 0.5
    points = points.clamp(min=0).minimum(lengths[:, None] - 1)
    distances = (points[..., None] - torch.arange(longest, device=start.device)).abs()
    return (1 - distances).relu().unflatten(1, (cells, samples)).mean(2)


def _box_weights(
    maps: Sequence[Tensor],
    boxes: Tensor,
    counts: Sequence[int],
    cells: tuple[int, int],
    samples: int,
) -> tuple[Tensor, Tensor]:
    """Return the weights down (N, rows, longest) and across (N, columns, longest), for all maps."""
    sides, longest = map_sides(maps, counts)
    down = _axis_weights(boxes[:, 1], boxes[:, 3], sides[:, 0], longest, cells[0], samples)
    across = _axis_weights(boxes[:, 0], boxes[:, 2], sides[:, 1], longest, cells[1], samples)
    return down, across


def _apply_weights(
    maps: Sequence[Tensor], counts: Sequence[int], down: Tensor, across: Tensor
) -> Tensor:
    """Apply the weights of `counts` boxes each to maps (H, W, C), giving (N, rows, columns, C)."""
    rows = down.shape[1]
    budget = STRIP_VALUES["cuda" if down.is_cuda else "cpu"]
    crops = []
    by_map = zip(maps, down.split(list(counts)), across.split(list(counts)), strict=True)
    for values, map_down, map_across in by_map:
        height, width, channels = values.shape
        # The same product for a single column, without the `bmm` that a GPU would have to compile.
        product = torch.mul if width == 1 else torch.matmul
        at_once = max(budget // (rows * width * channels), 1)
        downs = map_down[..., :height].split(at_once)
        acrosses = map_across[..., :width].split(at_once)
        for block_down, block_across in zip(downs, acrosses, strict=True):
            strips = block_down.flatten(0, 1) @ values.reshape(height, -1)
            strips = strips.view(len(block_down), rows, width, channels)
            crops.append(product(block_across[:, None], strips))
    return torch.cat(crops)


def crop_each(
    maps: Sequence[Tensor],
    boxes: Tensor,
    counts: Sequence[int],
    rows: int,
    columns: int,
    samples: int = CROP_SAMPLES,
) -> Tensor:
    """Crop boxes (N, 4) from maps (H, W, C), `counts[i]` from map i, giving (N, rows, columns, C)."""
    return _apply_weights(
        maps, counts, *_box_weights(maps, boxes, counts, (rows, columns), samples)
    )


def crop(
    values: Tensor, boxes: Tensor, rows: int, columns: int, samples: int = CROP_SAMPLES
) -> Tensor:
    """Crop boxes (N, 4) from one map (H, W, C), giving (N, rows, columns, C)."""
    return crop_each([values], boxes, [len(boxes)], rows, columns, samples)


def _pooling_weights(side: int, cells: int, device: torch.device) -> Tensor:
    """Return the matrix (cells, side) that averages an axis of `side` cells down to `cells`."""
    start = torch.zeros(1, device=device)
    return _axis_weights(start, start + 1, start + side, side, cells, POOLING_SAMPLES)[0]


def pool(crops: Tensor, cells: int) -> Tensor:
    """Average-pool square crops (N, side, side, C) to (N, cells², C)."""
    weights = _pooling_weights(crops.shape[1], cells, crops.device)
    return torch.kron(weights, weights) @ crops.flatten(1, 2)


def pooled_crops(
    maps: Sequence[Tensor], boxes: Tensor, counts: Sequence[int], side: int, cells: int
) -> Tensor:
    """Return `pool` of `crop_each`'s crops of `side` cells, (N, cells², C), without making the crops."""
    pooling = _pooling_weights(side, cells, boxes.device)
    down, across = _box_weights(maps, boxes, counts, (side, side), CROP_SAMPLES)
    return _apply_weights(maps, counts, pooling @ down, pooling @ across).flatten(1, 2)
