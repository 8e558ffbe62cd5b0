"""RoIAlign, as two matrix products.

Bilinear sampling is separable, so a crop is `rows @ map @ columns.T`. The tests hold it to
torchvision's `roi_align`, which works one channel at a time. Boxes are x1, y1, x2, y2 in shares of
the map, from 0 to 1.
"""

import torch
from torch import Tensor

STRIP_VALUES = 2**21  # between the two products, few enough to stay in the processor's cache
CROP_SAMPLES = 2  # points per cell and axis, as in Mask R-CNN
POOLING_SAMPLES = 14  # for large cells, whose mean two points would miss


def _axis_weights(start: Tensor, stop: Tensor, length: int, cells: int, samples: int) -> Tensor:
    """(N, cells, length): each cell's weights along one axis, between edges (N,) in shares of it."""
    start = start * length
    stop = stop * length
    steps = (torch.arange(cells * samples, device=start.device) + 0.5) / (cells * samples)
    points = (start[:, None] + steps * (stop - start)[:, None] - 0.5).clamp(0, length - 1)
    distances = (points[..., None] - torch.arange(length, device=start.device)).abs()
    return (1 - distances).relu().unflatten(1, (cells, samples)).mean(2)


def _weighted(values: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """From a map (H, W, C) and weights (N, rows, H) and (N, columns, W), to (N, rows, columns, C)."""
    height, width, channels = values.shape
    rows = down.shape[1]
    at_once = max(STRIP_VALUES // (rows * width * channels), 1)
    crops = []
    for some_down, some_across in zip(down.split(at_once), across.split(at_once), strict=True):
        strips = some_down.flatten(0, 1) @ values.reshape(height, -1)
        crops.append(some_across[:, None] @ strips.view(len(some_down), rows, width, channels))
    return torch.cat(crops)


def crop(
    values: Tensor, boxes: Tensor, rows: int, columns: int, samples: int = CROP_SAMPLES
) -> Tensor:
    """From a map (H, W, C) and boxes (N, 4), to (N, rows, columns, C)."""
    height, width, _ = values.shape
    down = _axis_weights(boxes[:, 1], boxes[:, 3], height, rows, samples)
    across = _axis_weights(boxes[:, 0], boxes[:, 2], width, columns, samples)
    return _weighted(values, down, across)


def _pooling_weights(side: int, cells: int, device: torch.device) -> Tensor:
    """(cells, side): averages an axis of `side` cells down to `cells`."""
    start = torch.zeros(1, device=device)
    return _axis_weights(start, start + 1, side, cells, POOLING_SAMPLES)[0]


def pool(crops: Tensor, cells: int) -> Tensor:
    """From square crops (N, side, side, C), to their means (N, cells², C)."""
    weights = _pooling_weights(crops.shape[1], cells, crops.device)
    return torch.kron(weights, weights) @ crops.flatten(1, 2)


def pooled_crop(values: Tensor, boxes: Tensor, side: int, cells: int) -> Tensor:
    """(N, cells², C): `pool` of the crops of `side` cells, without ever making those."""
    height, width, _ = values.shape
    pooling = _pooling_weights(side, cells, values.device)
    down = pooling @ _axis_weights(boxes[:, 1], boxes[:, 3], height, side, CROP_SAMPLES)
    across = pooling @ _axis_weights(boxes[:, 0], boxes[:, 2], width, side, CROP_SAMPLES)
    return _weighted(values, down, across).flatten(1, 2)
