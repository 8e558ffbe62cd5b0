"""RoIAlign, as two matrix products.

Bilinear sampling is separable, so a crop is `rows @ map @ columns.T`. The tests hold it to
torchvision's `roi_align`, which works one channel at a time.
"""

import torch

STRIP_VALUES = 2**21  # between the two products, few enough to stay in the processor's cache


def sampling(
    start: torch.Tensor, stop: torch.Tensor, length: int, cells: int, samples: int
) -> torch.Tensor:
    """(N, cells, length): each cell's weights along one axis, for edges given in map cells."""
    steps = (torch.arange(cells * samples, device=start.device) + 0.5) / (cells * samples)
    points = (start[:, None] + steps * (stop - start)[:, None] - 0.5).clamp(0, length - 1)
    weights = (1 - (points[..., None] - torch.arange(length, device=start.device)).abs()).relu()
    return weights.unflatten(1, (cells, samples)).mean(2)


def crop(
    values: torch.Tensor, boxes: torch.Tensor, rows: int, columns: int, samples: int = 2
) -> torch.Tensor:
    """From a map (H, W, C) and boxes (N, 4) as shares of the image, to (N, rows, columns, C)."""
    height, width, channels = values.shape
    down = sampling(boxes[:, 1] * height, boxes[:, 3] * height, height, rows, samples)
    across = sampling(boxes[:, 0] * width, boxes[:, 2] * width, width, columns, samples)
    count = max(STRIP_VALUES // (rows * width * channels), 1)
    crops = []
    for some_down, some_across in zip(down.split(count), across.split(count), strict=True):
        strips = some_down.flatten(0, 1) @ values.reshape(height, -1)
        crops.append(some_across[:, None] @ strips.view(len(some_down), rows, width, channels))
    return torch.cat(crops)
