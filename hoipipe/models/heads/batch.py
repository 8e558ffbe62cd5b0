"""Several images' instances and pairs, as flat tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hoipipe.models.heads.inputs import Record


@dataclass(frozen=True)
class QuantisedFeatures:
    """Stored features (M, ..., C), each standing for `values * scale + offset`; those are (M, C)."""

    values: Tensor
    scale: Tensor
    offset: Tensor

    @classmethod
    def join(cls, parts: Sequence[tuple[Record, np.ndarray]]) -> Self:
        """From records, each with the values that were taken from it."""
        counts = [len(values) for _, values in parts]
        scale, offset = (
            np.repeat(np.concatenate([record[name] for record, _ in parts]), counts, 0)
            for name in ("scale", "offset")
        )
        values = np.concatenate([values for _, values in parts])
        return cls(*map(torch.from_numpy, (values, scale, offset)))

    def to(self, device: str) -> "QuantisedFeatures":
        return QuantisedFeatures(*(tensor.to(device) for tensor in vars(self).values()))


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
    pair_counts: list[int]  # per image
    labels: Tensor | None = None  # (P, A)
    keypoints: Tensor | None = None  # (N, 17, 3)
    body_box: Tensor | None = None  # (N, 17, 4)
    body_valid: Tensor | None = None
    part_box: Tensor | None = None  # (N, R², 4)
    part_valid: Tensor | None = None
    maps: list[QuantisedFeatures] | None = None  # each (1, H, W, C)
    summary: Tensor | None = None  # (B, S)
    crops: QuantisedFeatures | None = None  # (N, 7, 7, C)
    part_crops: QuantisedFeatures | None = None  # (V, 5, 5, C), one per true value of `body_valid`

    def to(self, device: str) -> Self:
        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return [moved(item) for item in value]
            return value.to(device) if isinstance(value, Tensor | QuantisedFeatures) else value

        if device == "cpu":
            return self
        return replace(
            self, **{spec.name: moved(getattr(self, spec.name)) for spec in fields(self)}
        )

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
