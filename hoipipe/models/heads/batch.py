"""Several images' instances and pairs, as flat tensors."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hoipipe.models.features import QuantisedFeatures
from hoipipe.models.runtime.tensors import Device


@dataclass(frozen=True)
class EncodedFeatures:
    """A batch's features in one feature set, still quantised. `Head.features` decodes them."""

    maps: list[QuantisedFeatures]  # per image, (1, H, W, C)
    summary: Tensor  # (B, S) the backbone's pooled output
    cropped: Tensor  # (K,) the instances that come with a crop; the others' are cut from the maps
    crops: QuantisedFeatures | None  # (K, 7, 7, C)
    part_crops: QuantisedFeatures | None  # (V, 5, 5, C), one per true value of `body_valid`

    def to(self, device: Device) -> "EncodedFeatures":
        return EncodedFeatures(
            maps=[values.to(device) for values in self.maps],
            summary=self.summary.to(device),
            cropped=self.cropped.to(device),
            crops=self.crops.to(device) if self.crops else None,
            part_crops=self.part_crops.to(device) if self.part_crops else None,
        )


@dataclass(frozen=True)
class BatchCounts:
    """Counts over a whole batch, kept on the host because reading one from a GPU would wait for it."""

    allowed: int  # candidate triplets
    people: int
    posed: int  # people with any valid body part
    # The number of groups of pairs that share a person, or an object, and the largest group's size.
    # The "no object" candidates of an image form one group.
    by_person: tuple[int, int]
    by_object: tuple[int, int]


@dataclass(frozen=True)
class BatchPhrases:
    """The text embeddings of a training batch's vocabulary: A actions, O objects and K classes."""

    verbs: Tensor  # (A, D)
    objects: Tensor  # (O, D)
    agent_side: Tensor  # (A,) see `Vocabulary.agent_side`
    interactive: Tensor  # (A,) see `Head.interactive`
    admitted: Tensor  # (O + 1, A) see `Head.admitted`
    classes: Tensor  # (K, D)
    class_action: Tensor  # (K,)
    class_object: Tensor  # (K,)


@dataclass(frozen=True)
class Batch:
    """A head's input: the N instances and P person-object pairs of B images, both in image order.

    Boxes are x1, y1, x2, y2, in pixels unless a comment says otherwise. A "no object" candidate is a
    pair that has its own person as `target`, and is marked in `alone`. Keypoints and parts are None
    unless the head's settings need them.
    """

    size: Tensor  # (N, 2) the width and height of each instance's image
    image: Tensor  # (N,) which of the B images the instance is in
    box: Tensor  # (N, 4) jittered in training
    view: Tensor  # (N, 4) where the instance lies on its image's map, from 0 to 1; not jittered
    category: Tensor  # (N,) position among the vocabulary's objects
    person: Tensor  # (N,) whether the instance is a person
    score: Tensor  # (N,) the detector's; 1 for a box from the labels
    human: Tensor  # (P,) the pair's person, as a row of the instances
    target: Tensor  # (P,) the pair's object, as a row of the instances
    alone: Tensor  # (P,) whether the pair is a "no object" candidate
    allowed: Tensor  # (P, A) whether the action is scored for the pair, or in training, learned
    instance_counts: list[int]  # (B,) instances per image
    pair_counts: list[int]  # (B,) pairs per image
    totals: BatchCounts
    labels: Tensor | None = None  # (P, A) whether the pair has the action; None in scoring
    keypoints: Tensor | None = None  # (N, 17, 3) x, y, and a value above 0 if seen; 0 for objects
    body_box: Tensor | None = None  # (N, 17, 4) body parts: a square around each keypoint
    body_valid: Tensor | None = None  # (N, 17) whether the body part exists
    part_box: Tensor | None = None  # (N, R², 4) object parts: a square in each bin of the mask
    part_valid: Tensor | None = None  # (N, R²) whether the object part exists
    body_part_counts: list[int] = field(default_factory=list)  # (B,) valid body parts per image
    features: dict[str, EncodedFeatures] = field(default_factory=dict)  # appearance, by feature set
    window: Tensor | None = None  # (B, K, 4) close-ups' places, as `view`; 0 past an image's last
    close_up: Tensor | None = None  # (B, K, D) their embeddings
    # Only training sets these two, and sends such a batch to its device packed.
    phrases: BatchPhrases | None = None  # for a head that reads verbs as text
    alongside: dict[str, "Batch"] = field(default_factory=dict)  # further datasets' batches

    def to(self, device: Device) -> Self:
        """Return the batch on `device`."""
        if torch.device(device) == self.box.device:
            return self
        values = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        moved: dict[str, Any] = {
            name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)
        }
        features = {name: encoded.to(device) for name, encoded in self.features.items()}
        return replace(self, **moved, features=features)

    def pairs(self, rows: slice) -> Self:
        """Return the batch with all its images and instances, but only this range of its pairs."""
        image_edges = np.cumsum([0, *self.pair_counts]).clip(rows.start, rows.stop)
        return self.with_pairs(rows, np.diff(image_edges).tolist())

    def with_pairs(self, rows: slice | Tensor, pair_counts: list[int]) -> Self:
        """Return the batch with only the pairs at `rows` (ascending), `pair_counts` of them per image."""
        return replace(
            self,
            human=self.human[rows],
            target=self.target[rows],
            alone=self.alone[rows],
            allowed=self.allowed[rows],
            labels=None if self.labels is None else self.labels[rows],
            pair_counts=pair_counts,
        )

    @cached_property
    def union(self) -> Tensor:
        """Each pair's union box (P, 4), in pixels."""
        return union_of(self.box[self.human], self.box[self.target])

    @cached_property
    def union_view(self) -> Tensor:
        """Where each pair's union box (P, 4) lies on its image's map, from 0 to 1."""
        return union_of(self.view[self.human], self.view[self.target])


def union_of(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the union box (P, 4) of each of `boxes` (P, 4) and the same row of `others`."""
    top_left = torch.minimum(boxes[:, :2], others[:, :2])
    bottom_right = torch.maximum(boxes[:, 2:], others[:, 2:])
    return torch.cat([top_left, bottom_right], 1)
