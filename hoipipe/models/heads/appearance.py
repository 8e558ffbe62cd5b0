"""Turning stored features into standardised ones. Nothing here is trained."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.heads.batch import Batch, QuantisedFeatures
from hoipipe.models.heads.inputs import InputSizes
from hoipipe.models.roi_align import crop, sampling

POOLING_SAMPLES = 14


class Appearance(nn.Module):
    """Gives each channel mean 0 and variance 1 over training images, whatever the backbone."""

    mean: Tensor
    spread: Tensor

    def __init__(self, inputs: InputSizes) -> None:
        super().__init__()
        self.channels = inputs.channels
        self.register_buffer("mean", torch.zeros(inputs.channels + inputs.summary))
        self.register_buffer("spread", torch.ones(inputs.channels + inputs.summary))

    def calibrate(self, batches: Iterable[Batch]) -> None:
        moments = []
        for batch in batches:
            assert batch.maps and batch.summary is not None
            for levels, summary in zip(batch.maps, batch.summary, strict=True):
                cells = levels.values.float().flatten(0, 2) * levels.scale + levels.offset
                first = torch.cat([cells.mean(0), summary])
                moments.append(
                    torch.stack([first, torch.cat([cells.square().mean(0), summary**2])])
                )
        mean, square = torch.stack(moments).double().mean(0)
        variance = (square - mean**2).clamp(min=0)
        self.mean.copy_(mean)
        self.spread.copy_((variance + 0.01 * square.mean() + 1e-12).sqrt())

    def _standard(self, values: Tensor, levels: QuantisedFeatures) -> Tensor:
        mean, spread = self.mean[: self.channels], self.spread[: self.channels]
        scale, offset = levels.scale / spread, (levels.offset - mean) / spread
        return values.mul_(scale[:, None, None]).add_(offset[:, None, None])

    def read(self, levels: QuantisedFeatures) -> Tensor:
        """(M, rows, columns, C)."""
        return self._standard(levels.values.float(), levels)

    def pooled(self, levels: QuantisedFeatures, cells: int = 1) -> Tensor:
        """(M, cells² · C): crops, averaged down to `cells` a side."""
        side = levels.values.shape[1]
        edges = levels.scale.new_tensor([[0], [side]])
        weights = sampling(edges[0], edges[1], side, cells, POOLING_SAMPLES)[0]
        means = torch.kron(weights, weights) @ levels.values.flatten(1, 2).float()
        return self._standard(means[:, None], levels).flatten(1)

    def maps(self, batch: Batch) -> list[Tensor]:
        """Per image, (H, W, C)."""
        return [self.read(levels)[0] for levels in batch.maps or ()]

    def summary(self, batch: Batch) -> Tensor:
        """(B, S)."""
        assert batch.summary is not None
        return (batch.summary - self.mean[self.channels :]) / self.spread[self.channels :]


def union_crops(
    batch: Batch, maps: list[Tensor], rows: int, columns: int, samples: int = POOLING_SAMPLES
) -> Tensor:
    """(P, rows · columns · C), cut from each image's map."""
    views = zip(maps, batch.union_views, strict=True)
    return torch.cat(
        [crop(values, view, rows, columns, samples) for values, view in views]
    ).flatten(1)


def drop_channels(values: Tensor, share: float, training: bool) -> Tensor:
    """Dropout with one draw per channel (the last axis) and row (the first)."""
    if not (training and share):
        return values
    keep = values.new_ones(len(values), *[1] * (values.dim() - 2), values.shape[-1])
    return values * functional.dropout(keep, share)
