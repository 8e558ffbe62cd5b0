"""Several images' instances and pairs, as flat tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hoipipe.models.heads.sample import Entities, Example, Pairs, Record

OTHER_SIDE = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]  # of each COCO keypoint


@dataclass(frozen=True)
class Levels:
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

    def to(self, device: str) -> "Levels":
        return Levels(*(tensor.to(device) for tensor in vars(self).values()))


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
    maps: list[Levels] | None = None  # each (1, H, W, C)
    summary: Tensor | None = None  # (B, S)
    crops: Levels | None = None  # (N, 7, 7, C)
    part_crops: Levels | None = None  # (V, 5, 5, C), one per true value of `body_valid`

    def to(self, device: str) -> Self:
        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return [moved(item) for item in value]
            return value.to(device) if isinstance(value, Tensor | Levels) else value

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


def _mirror_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    mirrored = boxes.copy()
    mirrored[..., [0, 2]] = width - boxes[..., [2, 0]]
    return mirrored


def _mirrored(entities: Entities, width: int) -> Entities:
    changes: dict[str, Any] = {"box": _mirror_boxes(entities.box, width)}
    if entities.keypoints is not None:
        points = entities.keypoints[:, OTHER_SIDE]
        points[..., 0] = width - points[..., 0]
        changes["keypoints"] = points
    if entities.body_box is not None and entities.body_crop is not None:
        changes["body_box"] = _mirror_boxes(entities.body_box[:, OTHER_SIDE], width)
        changes["body_crop"] = entities.body_crop[:, OTHER_SIDE]
    if entities.part_box is not None and entities.part_valid is not None:
        grid = round(entities.part_valid.shape[1] ** 0.5)
        order = np.arange(grid**2).reshape(grid, grid)[:, ::-1].ravel()
        changes["part_box"] = _mirror_boxes(entities.part_box[:, order], width)
        changes["part_valid"] = entities.part_valid[:, order]
    return replace(entities, **changes)


def _features(examples: Sequence[Example], views: Sequence[Entities], flips: Sequence[bool]) -> Any:
    """A mirrored image takes the stored features, with their columns in reverse."""
    maps, summaries, crops, parts = [], [], [], []
    for example, entities, flip in zip(examples, views, flips, strict=True):
        records = example.sample.features
        turn = np.s_[:, :, :: -1 if flip else 1]
        whole = records["maps"]
        maps.append(
            Levels.join([(whole, whole["values"].reshape(1, *whole["shape"][0], -1)[turn])])
        )
        summaries.append(whole["summary"])
        for row, instance in enumerate(entities.id):
            own = example.substitutes.get(row)
            values = own["values"] if own else records["crops"]["values"][instance : instance + 1]
            crops.append((own or records["crops"], values[turn]))
        if "part_crops" in records and entities.body_crop is not None:
            rows = entities.body_crop[entities.body_crop >= 0]
            parts.append((records["part_crops"], records["part_crops"]["values"][rows][turn]))
    return {
        "maps": maps,
        "summary": torch.from_numpy(np.concatenate(summaries)),
        "crops": Levels.join(crops),
        "part_crops": Levels.join(parts) if parts else None,
    }


def collate(
    examples: Sequence[Example], flips: Sequence[bool] = (), jitter: np.ndarray | None = None
) -> Batch:
    """Each example needs a pair. `jitter` (N, 4) moves box edges by shares of the box's size."""
    flips = list(flips) or [False] * len(examples)
    views = [
        _mirrored(e.sample.entities, e.sample.size[0]) if flip else e.sample.entities
        for e, flip in zip(examples, flips, strict=True)
    ]
    entities, pairs = Entities.concatenate(views), Pairs.concatenate([e.pairs for e in examples])
    counts, pair_counts = [len(view) for view in views], [len(e.pairs) for e in examples]
    first = np.repeat(np.cumsum(counts) - counts, pair_counts)
    size = np.repeat(np.array([e.sample.size for e in examples], np.float32), counts, 0)
    box = entities.box
    if jitter is not None:
        box = box + jitter.astype(np.float32) * np.tile(box[:, 2:] - box[:, :2], 2)
    arrays = {
        "size": size,
        "image": np.repeat(np.arange(len(examples)), counts),
        "box": np.concatenate([box[:, :2], np.maximum(box[:, 2:], box[:, :2] + 1)], 1),
        "view": entities.box / np.tile(size, 2),
        "human": pairs.human + first,
        "target": np.where(pairs.object < 0, pairs.human, pairs.object) + first,
        "alone": pairs.object < 0,
        "allowed": pairs.allowed,
        "labels": pairs.labels,
        "body_valid": None if entities.body_crop is None else entities.body_crop >= 0,
    }
    for name in ("category", "person", "keypoints", "body_box", "part_box", "part_valid"):
        arrays[name] = getattr(entities, name)
    tensors: Any = {k: torch.tensor(v) for k, v in arrays.items() if v is not None}
    if examples[0].sample.features:
        tensors |= _features(examples, views, flips)
    return Batch(**tensors, pair_counts=pair_counts)
