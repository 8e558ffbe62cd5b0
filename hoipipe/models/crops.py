"""RoIAlign, as two matrix products.

Bilinear sampling is separable, so a crop is `rows @ map @ columns.T`. The tests hold it to
torchvision's `roi_align`, which works one channel at a time. On a large map nearly all of those
weights are zero, so there a crop that needs no gradient gathers its few cells instead.
"""

import torch
from torch.nn import functional

STRIP_VALUES = 2**21  # between the two products, few enough to stay in the processor's cache
GATHER_COST = 10  # a gathered value takes as long as this many in a matrix product


def sampling(
    start: torch.Tensor, stop: torch.Tensor, length: int, cells: int, samples: int
) -> torch.Tensor:
    """(N, cells, length): each cell's weights along one axis, for edges given in map cells."""
    steps = (torch.arange(cells * samples, device=start.device) + 0.5) / (cells * samples)
    points = (start[:, None] + steps * (stop - start)[:, None] - 0.5).clamp(0, length - 1)
    weights = (1 - (points[..., None] - torch.arange(length, device=start.device)).abs()).relu()
    return weights.unflatten(1, (cells, samples)).mean(2)


def _gathered(
    values: torch.Tensor, down: torch.Tensor, across: torch.Tensor, taps: int
) -> torch.Tensor:
    """For weights that have at most `taps` above zero along each axis."""
    (by_y, y), (by_x, x) = (w.topk(min(taps, w.shape[2])) for w in (down, across))
    cells = y[:, :, None, :, None] * values.shape[1] + x[:, None, :, None]
    weights = by_y[:, :, None, :, None] * by_x[:, None, :, None]
    summed = functional.embedding_bag(
        cells.flatten(3).flatten(0, 2),
        values.flatten(0, 1).contiguous(),
        mode="sum",
        per_sample_weights=weights.flatten(3).flatten(0, 2),
    )
    return summed.view(*cells.shape[:3], values.shape[2])


def crop(
    values: torch.Tensor, boxes: torch.Tensor, rows: int, columns: int, samples: int = 2
) -> torch.Tensor:
    """From a map (H, W, C) and boxes (N, 4) as shares of the image, to (N, rows, columns, C)."""
    height, width, channels = values.shape
    down = sampling(boxes[:, 1] * height, boxes[:, 3] * height, height, rows, samples)
    across = sampling(boxes[:, 0] * width, boxes[:, 2] * width, width, columns, samples)
    taps = 2 * samples
    if not values.requires_grad and GATHER_COST * taps**2 * columns < height * width:
        return _gathered(values, down, across, taps)
    count = max(STRIP_VALUES // (rows * width * channels), 1)
    crops = []
    for some_down, some_across in zip(down.split(count), across.split(count), strict=True):
        strips = some_down.flatten(0, 1) @ values.reshape(height, -1)
        crops.append(some_across[:, None] @ strips.view(len(some_down), rows, width, channels))
    return torch.cat(crops)
