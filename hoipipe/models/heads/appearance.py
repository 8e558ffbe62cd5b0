"""A batch's appearance as a head reads it: standardised maps, and crops of them. Nothing is trained."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.features import INSTANCE_CELLS, PART_CELLS
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.inputs import FeatureSizes
from hoipipe.models.roi_align import POOLING_SAMPLES, crop, pool, pooled_crop


@dataclass(frozen=True)
class Appearance:
    """One feature set of a batch, in float32. Crops come alike whether they were stored or not."""

    batch: Batch
    maps: list[Tensor]  # per image, (H, W, C)
    summary: Tensor  # (B, S)
    _cropped: Tensor  # (K,) the instances whose crops are given
    _crops: Tensor | None
    _part_crops: Tensor | None

    def projected(self, layer: Callable[[Tensor], Tensor]) -> "Appearance":
        """With a linear `layer` applied to every cell. Crops are then cut from fewer channels."""
        return replace(
            self,
            maps=[layer(values) for values in self.maps],
            _crops=None if self._crops is None else layer(self._crops),
            _part_crops=None if self._part_crops is None else layer(self._part_crops),
        )

    def _per_instance(
        self, cut: Callable[[Tensor, Tensor], Tensor], given: Tensor | None
    ) -> Tensor:
        """`cut(map, boxes)` for each image's instances, except those whose rows are `given`."""
        if given is not None and len(given) == len(self.batch.view):
            return given[self._cropped.argsort()]
        boxes = self.batch.view.split(self.batch.instance_counts)
        found = torch.cat([cut(*image) for image in zip(self.maps, boxes, strict=True)])
        return found if given is None else found.index_copy(0, self._cropped, given)

    def instance_crops(self) -> Tensor:
        """(N, 7, 7, C)."""
        return self._per_instance(
            lambda values, boxes: crop(values, boxes, INSTANCE_CELLS, INSTANCE_CELLS), self._crops
        )

    def pooled(self, cells: int = 1) -> Tensor:
        """(N, cells² · C): the instances' crops, averaged down to `cells` a side."""
        given = None if self._crops is None else pool(self._crops, cells)
        means = self._per_instance(
            lambda values, boxes: pooled_crop(values, boxes, INSTANCE_CELLS, cells), given
        )
        return means.flatten(1)

    def part_crops(self) -> Tensor:
        """(V, 5, 5, C): a crop per true value of the batch's `body_valid`."""
        if self._part_crops is not None:
            return self._part_crops
        batch = self.batch
        assert batch.body_box is not None and batch.body_valid is not None
        shares = batch.body_box / batch.size.repeat(1, 2)[:, None]
        boxes = shares[batch.body_valid].split(batch.body_part_counts)
        images = zip(self.maps, boxes, strict=True)
        return torch.cat([crop(values, own, PART_CELLS, PART_CELLS) for values, own in images])


class Standardiser(nn.Module):
    """Gives each channel of a feature set mean 0 and variance 1 over training images."""

    mean: Tensor  # (C + S,): the map's channels, then the summary's
    spread: Tensor

    def __init__(self, sizes: FeatureSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("mean", torch.zeros(sizes.channels + sizes.summary))
        self.register_buffer("spread", torch.ones(sizes.channels + sizes.summary))

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Take the means and spreads from these batches' images."""
        means, squares = [], []
        for batch in batches:
            encoded = batch.features[self.sizes.name]
            for values, summary in zip(encoded.maps, encoded.summary, strict=True):
                cells = values.decoded().flatten(0, 2)
                means.append(torch.cat([cells.mean(0), summary]))
                squares.append(torch.cat([cells.square().mean(0), summary**2]))
        mean = torch.stack(means).double().mean(0)
        square = torch.stack(squares).double().mean(0)
        variance = (square - mean**2).clamp(min=0)
        self.mean.copy_(mean)
        self.spread.copy_((variance + 0.01 * square.mean() + 1e-12).sqrt())

    def forward(self, batch: Batch) -> Appearance:
        """The batch's images in this feature set."""
        encoded = batch.features[self.sizes.name]
        lengths = [self.sizes.channels, self.sizes.summary]
        mean, summary_mean = self.mean.split(lengths)
        spread, summary_spread = self.spread.split(lengths)
        return Appearance(
            batch=batch,
            maps=[values.decoded(mean, spread)[0] for values in encoded.maps],
            summary=(encoded.summary - summary_mean) / summary_spread,
            _cropped=encoded.cropped,
            _crops=encoded.crops.decoded(mean, spread) if encoded.crops else None,
            _part_crops=encoded.part_crops.decoded(mean, spread) if encoded.part_crops else None,
        )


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
