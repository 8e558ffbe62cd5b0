"""A batch's appearance as a head reads it: standardised maps, and crops of them. Nothing is trained."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.models.features import INSTANCE_CELLS, PART_CELLS
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.inputs import FeatureSizes
from hoipipe.models.heads.layers import rows_where
from hoipipe.models.roi_align import POOLING_SAMPLES, crop_each, pool, pooled_crops

CALIBRATION_IMAGES = 256  # training images from which a `Standardiser` takes its statistics


@dataclass(frozen=True)
class Appearance:
    """A batch's standardised features in one feature set, in float32: its maps, and crops of them.

    The methods give the same crops whether those were stored or must be cut from the maps.
    """

    batch: Batch
    maps: list[Tensor]  # per image, (H, W, C)
    summary: Tensor  # (B, S)
    _cropped: Tensor  # (K,) the instances whose crops are given
    _crops: Tensor | None  # (K, 7, 7, C)
    _part_crops: Tensor | None  # (V, 5, 5, C)

    def projected(self, layer: Callable[[Tensor], Tensor]) -> "Appearance":
        """Return the features with a linear `layer` applied to every cell, to reduce the channels."""
        return replace(
            self,
            maps=[layer(values) for values in self.maps],
            _crops=None if self._crops is None else layer(self._crops),
            _part_crops=None if self._part_crops is None else layer(self._part_crops),
        )

    def _per_instance(self, cut: Callable[..., Tensor], given: Tensor | None) -> Tensor:
        """Return a row per instance (N, ...): from `given` (K, ...), or else `cut` from the maps."""
        if given is not None and len(given) == len(self.batch.view):
            return given[self._cropped.argsort()]
        from_maps = cut(self.maps, self.batch.view, self.batch.instance_counts)
        if given is None:
            return from_maps
        return from_maps.index_copy(0, self._cropped, given.to(from_maps.dtype))

    def instance_crops(self) -> Tensor:
        """Return each instance's crop (N, 7, 7, C)."""
        cut = partial(crop_each, rows=INSTANCE_CELLS, columns=INSTANCE_CELLS)
        return self._per_instance(cut, self._crops)

    def pooled(self, cells: int = 1) -> Tensor:
        """Return each instance's crop, averaged to `cells` a side and flattened: (N, cells² · C)."""
        cut = partial(pooled_crops, side=INSTANCE_CELLS, cells=cells)
        given = None if self._crops is None else pool(self._crops, cells)
        return self._per_instance(cut, given).flatten(1)

    def part_crops(self) -> Tensor:
        """Return the body parts' crops (V, 5, 5, C): one per true value of the batch's `body_valid`."""
        if self._part_crops is not None:
            return self._part_crops
        batch = self.batch
        assert batch.body_box is not None and batch.body_valid is not None
        relative = batch.body_box / batch.size.repeat(1, 2)[:, None]
        valid = rows_where(batch.body_valid.flatten(), sum(batch.body_part_counts))
        boxes = relative.flatten(0, 1)[valid]
        return crop_each(self.maps, boxes, batch.body_part_counts, PART_CELLS, PART_CELLS)


class Standardiser(nn.Module):
    """A module that gives each channel of a feature set mean 0 and variance 1 over training images."""

    mean: Tensor  # (C + S,): the map's channels, then the summary's
    spread: Tensor  # (C + S,): their standard deviations

    def __init__(self, sizes: FeatureSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("mean", torch.zeros(sizes.channels + sizes.summary))
        self.register_buffer("spread", torch.ones(sizes.channels + sizes.summary))

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Set `mean` and `spread` from the images of these batches."""
        means = []
        squares = []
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
        # The added terms keep a channel that hardly varies from being magnified.
        self.spread.copy_((variance + 0.01 * square.mean() + 1e-12).sqrt())

    def forward(self, batch: Batch) -> Appearance:
        """Decode and standardise the batch's features in this feature set."""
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
    """Return the flattened crop (P, rows · columns · C) of each pair's union box, from maps (H, W, C)."""
    return crop_each(maps, batch.union_view, batch.pair_counts, rows, columns, samples).flatten(1)


def drop_channels(values: Tensor, share: float, training: bool) -> Tensor:
    """Apply dropout to whole channels of (rows, ..., C): one draw per row and channel."""
    if not (training and share):
        return values
    cell_axes = [1] * (values.dim() - 2)
    keep = values.new_ones(len(values), *cell_axes, values.shape[-1])
    return values * functional.dropout(keep, share)
