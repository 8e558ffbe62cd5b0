"""Collation of examples into a `Batch`, with the geometric augmentations: mirroring and box jitter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.benchmarks import OTHER_SIDE
from hoipipe.models.features import QuantisedFeatures
from hoipipe.models.heads.batch import Batch, BatchCounts, EncodedFeatures
from hoipipe.models.heads.inputs import Example, Pairs, SelectedInstances
from hoipipe.settings.head_settings import MAIN_FEATURES


def _mirror_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    mirrored = boxes.copy()
    mirrored[..., [0, 2]] = width - boxes[..., [2, 0]]
    return mirrored


def _mirror_instances(instances: SelectedInstances, width: int) -> SelectedInstances:
    """Mirror the instances horizontally. Left and right keypoints and parts change places."""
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
        mirrored_bins = np.arange(grid**2).reshape(grid, grid)[:, ::-1].ravel()
        changes["part_box"] = _mirror_boxes(instances.part_box[:, mirrored_bins], width)
        changes["part_valid"] = instances.part_valid[:, mirrored_bins]
    return replace(instances, **changes)


def _mirror_if(flip: bool, features: QuantisedFeatures) -> QuantisedFeatures:
    return features.mirrored() if flip else features


def _collate_features(
    name: str,
    examples: Sequence[Example],
    by_image: Sequence[SelectedInstances],
    flips: Sequence[bool],
) -> EncodedFeatures:
    """Collate one feature set. A mirrored image uses its stored features, with the columns reversed."""
    maps = []
    cropped = []  # the batch's row of each instance in `crops`
    crops = []
    part_crops = []
    first_row = 0
    for example, instances, flip in zip(examples, by_image, flips, strict=True):
        features = example.sample.features[name]
        maps.append(_mirror_if(flip, features.map))
        substitutes = example.substitutes if name == MAIN_FEATURES else {}
        if features.crops:
            unsubstituted = np.setdiff1d(np.arange(len(instances)), list(substitutes))
            cropped += (first_row + unsubstituted).tolist()
            crops.append(_mirror_if(flip, features.crops.take(instances.id[unsubstituted])))
        for row, substitute in substitutes.items():
            cropped.append(first_row + row)
            crops.append(_mirror_if(flip, substitute))
        if features.part_crops and instances.body_crop is not None:
            stored_rows = instances.body_crop[instances.body_crop >= 0]
            part_crops.append(_mirror_if(flip, features.part_crops.take(stored_rows)))
        first_row += len(instances)
    return EncodedFeatures(
        maps=maps,
        summary=torch.cat([example.sample.features[name].summary for example in examples]),
        cropped=torch.tensor(cropped, dtype=torch.long),
        crops=QuantisedFeatures.concatenate(crops) if crops else None,
        part_crops=QuantisedFeatures.concatenate(part_crops) if part_crops else None,
    )


def _collate_close_ups(examples: Sequence[Example], flips: Sequence[bool]) -> dict[str, Any]:
    """Return the batch's `window` and `close_up`, if any. Mirroring moves only the windows."""
    by_image = [example.sample.close_ups for example in examples if example.sample.close_ups]
    if not by_image:
        return {}
    shape = len(examples), max(map(len, by_image))
    windows = np.zeros((*shape, 4), np.float32)
    embeddings = np.zeros((*shape, by_image[0].embedding.shape[1]), np.float32)
    for image, (example, flip) in enumerate(zip(examples, flips, strict=True)):
        if close_ups := example.sample.close_ups:
            size = example.sample.size
            boxes = _mirror_boxes(close_ups.window, size[0]) if flip else close_ups.window
            windows[image, : len(close_ups)] = boxes / np.tile(size, 2)
            embeddings[image, : len(close_ups)] = close_ups.embedding
    return {"window": torch.tensor(windows), "close_up": torch.tensor(embeddings)}


def _jitter_boxes(boxes: np.ndarray, jitter: np.ndarray | None) -> np.ndarray:
    """Move the edges of boxes (N, 4) by `jitter`, if given, and make each side at least a pixel long."""
    if jitter is not None:
        sides = boxes[:, 2:] - boxes[:, :2]
        boxes = boxes + jitter.astype(np.float32) * np.tile(sides, 2)
    top_left = boxes[:, :2]
    return np.concatenate([top_left, np.maximum(boxes[:, 2:], top_left + 1)], 1)


def _optional_tensor(values: np.ndarray | None) -> torch.Tensor | None:
    return None if values is None else torch.tensor(values)


def _group_counts(keys: np.ndarray) -> tuple[int, int]:
    """Return the number of distinct keys, and how often the commonest occurs."""
    _, counts = np.unique(keys, return_counts=True)
    return len(counts), int(counts.max(initial=0))


def collate(
    examples: Sequence[Example], flips: Sequence[bool] = (), jitter: np.ndarray | None = None
) -> Batch:
    """Join B examples, each with at least one pair, into a batch.

    `flips` (B,) says which images to mirror. `jitter` (N, 4) moves box edges by shares of the box's size.
    """
    flips = list(flips) or [False] * len(examples)
    by_image = []
    for example, flip in zip(examples, flips, strict=True):
        sample = example.sample
        width, _ = sample.size
        by_image.append(_mirror_instances(sample.instances, width) if flip else sample.instances)

    instances = SelectedInstances.concatenate(by_image)
    instance_counts = [len(in_image) for in_image in by_image]
    image_sizes = np.array([example.sample.size for example in examples], np.float32)
    size = np.repeat(image_sizes, instance_counts, 0)
    body_valid = None if instances.body_crop is None else instances.body_crop >= 0
    body_crops = [in_image.body_crop for in_image in by_image if in_image.body_crop is not None]

    pairs = Pairs.concatenate([example.pairs for example in examples])
    pair_counts = [len(example.pairs) for example in examples]
    alone = pairs.object < 0
    # A pair counts instances within its image, and the batch counts them across the images.
    first_row = np.repeat(np.cumsum(instance_counts) - instance_counts, pair_counts)

    totals = BatchCounts(
        allowed=int(np.count_nonzero(pairs.allowed)),
        people=int(instances.person.sum()),
        posed=0 if body_valid is None else int(body_valid.any(1).sum()),
        by_person=_group_counts(pairs.human + first_row),
        by_object=_group_counts(np.where(alone, -1 - first_row, pairs.object + first_row)),
    )

    feature_sets = examples[0].sample.features
    return Batch(
        size=torch.tensor(size),
        image=torch.tensor(np.repeat(np.arange(len(examples)), instance_counts)),
        box=torch.tensor(_jitter_boxes(instances.box, jitter)),
        view=torch.tensor(instances.box / np.tile(size, 2)),
        category=torch.tensor(instances.category),
        person=torch.tensor(instances.person),
        score=torch.tensor(instances.score),
        human=torch.tensor(pairs.human + first_row),
        target=torch.tensor(np.where(alone, pairs.human, pairs.object) + first_row),
        alone=torch.tensor(alone),
        allowed=torch.tensor(pairs.allowed),
        instance_counts=instance_counts,
        pair_counts=pair_counts,
        totals=totals,
        labels=_optional_tensor(pairs.labels),
        keypoints=_optional_tensor(instances.keypoints),
        body_box=_optional_tensor(instances.body_box),
        body_valid=_optional_tensor(body_valid),
        part_box=_optional_tensor(instances.part_box),
        part_valid=_optional_tensor(instances.part_valid),
        body_part_counts=[int((rows >= 0).sum()) for rows in body_crops],
        features={
            name: _collate_features(name, examples, by_image, flips) for name in feature_sets
        },
        **_collate_close_ups(examples, flips),
    )
