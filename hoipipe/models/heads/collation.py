"""From examples to a batch, with the augmentations that move boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.skeleton import OTHER_SIDE
from hoipipe.models.heads.batch import Batch, QuantisedFeatures
from hoipipe.models.heads.inputs import Example, Pairs, SelectedInstances


def _mirror_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    mirrored = boxes.copy()
    mirrored[..., [0, 2]] = width - boxes[..., [2, 0]]
    return mirrored


def _mirrored(instances: SelectedInstances, width: int) -> SelectedInstances:
    changes: dict[str, Any] = {"box": _mirror_boxes(instances.box, width)}
    if instances.keypoints is not None:
        points = instances.keypoints[:, OTHER_SIDE]
        points[..., 0] = width - points[..., 0]
        changes["keypoints"] = points
    if instances.body_box is not None and instances.body_crop is not None:
        changes["body_box"] = _mirror_boxes(instances.body_box[:, OTHER_SIDE], width)
        changes["body_crop"] = instances.body_crop[:, OTHER_SIDE]
    if instances.part_box is not None and instances.part_valid is not None:
        grid = round(instances.part_valid.shape[1] ** 0.5)
        order = np.arange(grid**2).reshape(grid, grid)[:, ::-1].ravel()
        changes["part_box"] = _mirror_boxes(instances.part_box[:, order], width)
        changes["part_valid"] = instances.part_valid[:, order]
    return replace(instances, **changes)


def _features(
    examples: Sequence[Example], views: Sequence[SelectedInstances], flips: Sequence[bool]
) -> Any:
    """A mirrored image takes the stored features, with their columns in reverse."""
    maps, summaries, crops, parts = [], [], [], []
    for example, instances, flip in zip(examples, views, flips, strict=True):
        records = example.sample.features
        turn = np.s_[:, :, :: -1 if flip else 1]
        whole = records["maps"]
        maps.append(
            QuantisedFeatures.join(
                [(whole, whole["values"].reshape(1, *whole["shape"][0], -1)[turn])]
            )
        )
        summaries.append(whole["summary"])
        for row, instance in enumerate(instances.id):
            own = example.substitutes.get(row)
            values = own["values"] if own else records["crops"]["values"][instance : instance + 1]
            crops.append((own or records["crops"], values[turn]))
        if "part_crops" in records and instances.body_crop is not None:
            rows = instances.body_crop[instances.body_crop >= 0]
            parts.append((records["part_crops"], records["part_crops"]["values"][rows][turn]))
    return {
        "maps": maps,
        "summary": torch.from_numpy(np.concatenate(summaries)),
        "crops": QuantisedFeatures.join(crops),
        "part_crops": QuantisedFeatures.join(parts) if parts else None,
    }


def collate(
    examples: Sequence[Example], flips: Sequence[bool] = (), jitter: np.ndarray | None = None
) -> Batch:
    """Each example needs a pair. `jitter` (N, 4) moves box edges by shares of the box's size."""
    flips = list(flips) or [False] * len(examples)
    views = [
        _mirrored(e.sample.instances, e.sample.size[0]) if flip else e.sample.instances
        for e, flip in zip(examples, flips, strict=True)
    ]
    instances, pairs = (
        SelectedInstances.concatenate(views),
        Pairs.concatenate([e.pairs for e in examples]),
    )
    counts, pair_counts = [len(view) for view in views], [len(e.pairs) for e in examples]
    first = np.repeat(np.cumsum(counts) - counts, pair_counts)
    size = np.repeat(np.array([e.sample.size for e in examples], np.float32), counts, 0)
    box = instances.box
    if jitter is not None:
        box = box + jitter.astype(np.float32) * np.tile(box[:, 2:] - box[:, :2], 2)
    arrays = {
        "size": size,
        "image": np.repeat(np.arange(len(examples)), counts),
        "box": np.concatenate([box[:, :2], np.maximum(box[:, 2:], box[:, :2] + 1)], 1),
        "view": instances.box / np.tile(size, 2),
        "human": pairs.human + first,
        "target": np.where(pairs.object < 0, pairs.human, pairs.object) + first,
        "alone": pairs.object < 0,
        "allowed": pairs.allowed,
        "labels": pairs.labels,
        "body_valid": None if instances.body_crop is None else instances.body_crop >= 0,
    }
    for name in ("category", "person", "keypoints", "body_box", "part_box", "part_valid"):
        arrays[name] = getattr(instances, name)
    tensors: Any = {k: torch.tensor(v) for k, v in arrays.items() if v is not None}
    if examples[0].sample.features:
        tensors |= _features(examples, views, flips)
    return Batch(**tensors, pair_counts=pair_counts)
