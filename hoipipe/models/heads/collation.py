"""From examples to a batch, with the augmentations that move boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.skeleton import OTHER_SIDE
from hoipipe.models.features import QuantisedFeatures
from hoipipe.models.heads.batch import Batch, EncodedFeatures
from hoipipe.models.heads.inputs import Example, Pairs, SelectedInstances
from hoipipe.settings.head_settings import MAIN_FEATURES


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


def _encoded(
    name: str,
    examples: Sequence[Example],
    views: Sequence[SelectedInstances],
    flips: Sequence[bool],
) -> EncodedFeatures:
    """One feature set of the examples. A mirrored image takes the stored features, columns reversed."""
    maps, cropped, crops, part_crops = [], [], [], []
    first_row = 0
    for example, instances, flip in zip(examples, views, flips, strict=True):
        features = example.sample.features[name]
        maps.append(_turned(features.map, flip))
        substitutes = example.substitutes if name == MAIN_FEATURES else {}
        if features.crops:
            own_rows = np.setdiff1d(np.arange(len(instances)), list(substitutes))
            cropped += (first_row + own_rows).tolist()
            crops.append(_turned(features.crops.take(instances.id[own_rows]), flip))
        for row, substitute in substitutes.items():
            cropped.append(first_row + row)
            crops.append(_turned(substitute, flip))
        if features.part_crops and instances.body_crop is not None:
            stored_rows = instances.body_crop[instances.body_crop >= 0]
            part_crops.append(_turned(features.part_crops.take(stored_rows), flip))
        first_row += len(instances)
    return EncodedFeatures(
        maps=maps,
        summary=torch.cat([example.sample.features[name].summary for example in examples]),
        cropped=torch.tensor(cropped, dtype=torch.long),
        crops=QuantisedFeatures.concatenate(crops) if crops else None,
        part_crops=QuantisedFeatures.concatenate(part_crops) if part_crops else None,
    )


def _turned(features: QuantisedFeatures, flip: bool) -> QuantisedFeatures:
    return features.mirrored() if flip else features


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
    body_crops = [view.body_crop for view in views if view.body_crop is not None]
    return Batch(
        **tensors,
        instance_counts=counts,
        pair_counts=pair_counts,
        body_part_counts=[int((rows >= 0).sum()) for rows in body_crops],
        features={
            name: _encoded(name, examples, views, flips) for name in examples[0].sample.features
        },
    )
