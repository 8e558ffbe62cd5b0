"""Several images' instances and pairs, as flat tensors."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hoipipe.models.features import QuantisedFeatures


@dataclass(frozen=True)
class EncodedFeatures:
    """A batch's images in one feature set. A head reads them through `Head.features`."""

    maps: list[QuantisedFeatures]  # per image, (1, H, W, C)
    summary: Tensor  # (B, S)
    cropped: Tensor  # (K,) the instances that come with a crop; the others' are cut from the maps
    crops: QuantisedFeatures | None  # (K, 7, 7, C)
    part_crops: QuantisedFeatures | None  # (V, 5, 5, C), one per true value of `body_valid`

    def to(self, device: str) -> "EncodedFeatures":
        """On another device."""
        return EncodedFeatures(
            maps=[values.to(device) for values in self.maps],
            summary=self.summary.to(device),
            cropped=self.cropped.to(device),
            crops=self.crops and self.crops.to(device),
            part_crops=self.part_crops and self.part_crops.to(device),
        )


@dataclass(frozen=True)
class Batch:
    """B images, N instances and P pairs. Both are in image order. Boxes are in pixels.

    A "no object" candidate has its own person as `target`, and is marked in `alone`.
    """

    size: Tensor  # (N, 2) of each instance's image
    image: Tensor  # (N,)
    box: Tensor  # (N, 4)
    view: Tensor  # (N, 4) where it lies on its image's map, as shares; not jittered
    category: Tensor
    person: Tensor
    human: Tensor  # (P,) row of an instance
    target: Tensor
    alone: Tensor
    allowed: Tensor  # (P, A)
    instance_counts: list[int]  # per image
    pair_counts: list[int]
    labels: Tensor | None = None  # (P, A)
    keypoints: Tensor | None = None  # (N, 17, 3)
    body_box: Tensor | None = None  # (N, 17, 4)
    body_valid: Tensor | None = None
    part_box: Tensor | None = None  # (N, R², 4)
    part_valid: Tensor | None = None
    body_part_counts: list[int] = field(default_factory=list)  # per image, of the valid ones
    features: dict[str, EncodedFeatures] = field(default_factory=dict)  # by feature set

    def to(self, device: str) -> Self:
        """On another device."""
        if device == "cpu":
            return self
        values = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        moved: dict[str, Any] = {
            name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)
        }
        features = {name: encoded.to(device) for name, encoded in self.features.items()}
        return replace(self, **moved, features=features)

    def pairs(self, rows: slice) -> Self:
        """The same images and instances, with only a range of the pairs."""
        edges = np.cumsum([0, *self.pair_counts]).clip(rows.start, rows.stop)
        names = ("human", "target", "alone", "allowed", "labels")
        own = {name: getattr(self, name) for name in names}
        chosen: Any = {
            name: None if values is None else values[rows] for name, values in own.items()
        }
        return replace(self, **chosen, pair_counts=np.diff(edges).tolist())

    @cached_property
    def union(self) -> Tensor:
        return union_of(self.box[self.human], self.box[self.target])

    @cached_property
    def union_views(self) -> tuple[Tensor, ...]:
        """Per image, where its pairs lie on its map."""
        return union_of(self.view[self.human], self.view[self.target]).split(self.pair_counts)


def union_of(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([torch.minimum(a[:, :2], b[:, :2]), torch.maximum(a[:, 2:], b[:, 2:])], 1)
