"""How a backbone's features are encoded for the cache, and decoded for a head.

A stored value stands for `value * scale + offset`, with both given per image and channel. An image
always has its map. It has crops too only if the backbone's map is finer than the stored one; otherwise
a head cuts them from the map, which is linear, and so gives the same features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from hoipipe.data.arrays import Record
from hoipipe.errors import HoipipeError
from hoipipe.models.roi_align import crop
from hoipipe.models.runtime.tensors import Device, Download, upload

INSTANCE_CELLS = 7  # cells along a side of an instance's crop
PART_CELLS = 5  # cells along a side of a body part's crop
TOP_LEVEL = 255


class FeatureEncoder:
    """An encoder of one image's backbone map (C, H, W) and summary (S,) as records for the cache.

    The records' fields are tensors on the map's device, which is never waited for.
    """

    def __init__(self, values: Tensor, summary: Tensor, storage: str) -> None:
        self.cells = values.permute(1, 2, 0).contiguous()
        self.summary = summary
        self.storage = storage
        self.offset, top = self.cells.flatten(0, 1).aminmax(dim=0)
        self.scale = (top - self.offset).clamp(min=1e-6) / TOP_LEVEL

    def _record(self, features: Tensor) -> dict[str, Tensor]:
        levels = (features - self.offset) / self.scale
        if self.storage == "uint8":
            levels = levels.round().clamp(0, TOP_LEVEL).byte()
        else:
            levels = levels.half()
        return {"values": levels, "scale": self.scale[None], "offset": self.offset[None]}

    def map_record(self, shrink: int) -> dict[str, Tensor]:
        """Encode the map, pooled by `shrink` a side, as a row per cell, with its shape and summary."""
        height, width = (math.ceil(length / shrink) for length in self.cells.shape[:2])
        coarse = adaptive_avg_pool2d(self.cells.permute(2, 0, 1), (height, width))
        record = self._record(coarse.flatten(1).T)
        return record | {"shape": torch.tensor([[height, width]]), "summary": self.summary[None]}

    def crops_record(self, boxes: np.ndarray, cells: int) -> dict[str, Tensor]:
        """Encode crops of `cells` a side from the full map, for boxes (N, 4) in shares of the image."""
        shares = upload(boxes, self.cells.device, self.cells.dtype)
        return self._record(crop(self.cells, shares, cells, cells))


class RecordsDownload:
    """One image's encoded records, by kind, while they are copied asynchronously to the host."""

    def __init__(self, records: dict[str, dict[str, Tensor]]) -> None:
        self.names = {kind: list(fields) for kind, fields in records.items()}
        self.fields = Download(field for fields in records.values() for field in fields.values())

    def wait(self) -> dict[str, Record]:
        """Wait for the copy, and return the records as arrays. Raise if a feature is not finite."""
        arrays = (field.numpy() for field in self.fields.wait())
        records = {
            kind: {name: next(arrays) for name in names} for kind, names in self.names.items()
        }
        # A channel's scale comes from its extremes, so it is finite only if all its values are.
        if not all(np.isfinite(record["scale"]).all() for record in records.values()):
            raise HoipipeError("the backbone's features are not finite; raise extract.precision")
        return records


@dataclass(frozen=True)
class QuantisedFeatures:
    """M maps or crops as they are stored: `values` (M, rows, columns, C), `scale` and `offset` (M, C)."""

    values: Tensor
    scale: Tensor
    offset: Tensor

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Wrap a cached record of a map or of crops."""
        values = torch.from_numpy(record["values"])
        if "shape" in record:
            values = values.view(1, *record["shape"][0], -1)
        scale = torch.from_numpy(record["scale"]).expand(len(values), -1)
        offset = torch.from_numpy(record["offset"]).expand(len(values), -1)
        return cls(values, scale, offset)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate crops of one size."""
        return cls(
            torch.cat([part.values for part in parts]),
            torch.cat([part.scale for part in parts]),
            torch.cat([part.offset for part in parts]),
        )

    def take(self, rows: np.ndarray) -> "QuantisedFeatures":
        index = torch.tensor(rows, dtype=torch.long)
        return QuantisedFeatures(*(field.index_select(0, index) for field in vars(self).values()))

    def mirrored(self) -> "QuantisedFeatures":
        """Return the features flipped horizontally."""
        return QuantisedFeatures(self.values.flip(2), self.scale, self.offset)

    def cut(self, box: np.ndarray) -> "QuantisedFeatures":
        """Crop an instance from a single map, by its box (4,) in shares of the image."""
        cells = self.values[0].float()
        values = crop(cells, cells.new_tensor(box[None]), INSTANCE_CELLS, INSTANCE_CELLS)
        return QuantisedFeatures(values, self.scale, self.offset)

    def to(self, device: Device) -> "QuantisedFeatures":
        """Move the features to `device`, still encoded: in uint8, a quarter of float32's size."""
        return QuantisedFeatures(*(field.to(device) for field in vars(self).values()))

    def decoded(self, mean: Tensor | float = 0, spread: Tensor | float = 1) -> Tensor:
        """Return (features - `mean`) / `spread` in float32, (M, rows, columns, C). Both are (C,)."""
        scale = self.scale / spread
        offset = (self.offset - mean) / spread
        values = self.values.to(torch.float32, copy=True)
        return values.mul_(scale[:, None, None]).add_(offset[:, None, None])


@dataclass(frozen=True)
class ImageFeatures:
    """One image's features in one feature set. Crops are None where they are to be cut from the map."""

    map: QuantisedFeatures  # (1, H, W, C)
    summary: Tensor  # (1, S): the backbone's pooled output
    crops: QuantisedFeatures | None = None  # (N, 7, 7, C), by instance id
    part_crops: QuantisedFeatures | None = None  # (V, 5, 5, C), one per valid body part

    @classmethod
    def from_records(
        cls, whole: Record, crops: Record | None = None, part_crops: Record | None = None
    ) -> Self:
        """Wrap the records that `FeatureEncoder` made."""
        return cls(
            map=QuantisedFeatures.from_record(whole),
            summary=torch.from_numpy(whole["summary"]),
            crops=QuantisedFeatures.from_record(crops) if crops else None,
            part_crops=QuantisedFeatures.from_record(part_crops) if part_crops else None,
        )

    @property
    def channels(self) -> int:
        """The number of channels, C."""
        return self.map.values.shape[-1]
