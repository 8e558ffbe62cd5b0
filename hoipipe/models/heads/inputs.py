"""One image as a head sees it, and the pairs that it is asked about. No torch here."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays

if TYPE_CHECKING:
    from hoipipe.models.features import ImageFeatures, QuantisedFeatures


@dataclass(frozen=True)
class FeatureSizes:
    """A feature set's name, the channels of its map, and the length of its summary."""

    name: str
    channels: int
    summary: int


@dataclass(frozen=True)
class InputSizes:
    """Which inputs a head has, and their sizes. 0 stands for an input that it lacks."""

    channels: int = 0  # of the main feature set, as is `summary`
    summary: int = 0
    keypoints: bool = False
    grid: int = 0  # R: an object has R² parts
    more_features: tuple[FeatureSizes, ...] = ()


@dataclass(frozen=True)
class SelectedInstances(AlignedArrays):
    """An image's instances, people first. Body fields are zero for the others."""

    id: np.ndarray  # the row in the selection, and so in the stored crops
    box: np.ndarray  # (N, 4)
    score: np.ndarray
    category: np.ndarray  # position in the model's vocabulary
    person: np.ndarray
    annotated: np.ndarray  # added from the labels, for training only
    keypoints: np.ndarray | None = None  # (N, 17, 3)
    body_box: np.ndarray | None = None  # (N, 17, 4)
    body_crop: np.ndarray | None = None  # (N, 17) row in the stored part crops, or -1 if invalid
    part_box: np.ndarray | None = None  # (N, R², 4)
    part_valid: np.ndarray | None = None  # (N, R²)


@dataclass(frozen=True)
class ImageInputs:
    """One image as a head reads it: its width and height, its instances, and its feature sets by name."""

    size: tuple[int, int]
    instances: SelectedInstances
    features: dict[str, "ImageFeatures"] = field(default_factory=dict)


@dataclass(frozen=True)
class GroundTruth:
    """An image's labels. Boxes of absent objects are NaN, and their category is -1."""

    human_box: np.ndarray  # per triplet, as are the next three
    object_box: np.ndarray
    action: np.ndarray
    category: np.ndarray
    boxes: np.ndarray  # every annotated instance
    people: np.ndarray  # (N, 4)
    labelled: np.ndarray  # per person: whether their actions are known


@dataclass(frozen=True)
class Pairs(AlignedArrays):
    """Rows of `SelectedInstances`. Object -1 is the "no object" candidate."""

    human: np.ndarray
    object: np.ndarray
    allowed: np.ndarray  # (P, A) the actions that are scored, or in training, learned
    labels: np.ndarray | None = None  # (P, A)


@dataclass(frozen=True)
class Example:
    """`substitutes` holds crops that stand in for some instances' own, by row."""

    sample: ImageInputs
    pairs: Pairs
    substitutes: dict[int, "QuantisedFeatures"] = field(default_factory=dict)

    def pruned(self) -> Self:
        """Without the instances that are in no pair."""
        used = np.zeros(len(self.sample.instances) + 1, bool)
        used[self.pairs.human] = used[self.pairs.object] = True
        row = np.append(np.cumsum(used[:-1]) - 1, -1)
        pairs = replace(self.pairs, human=row[self.pairs.human], object=row[self.pairs.object])
        sample = replace(self.sample, instances=self.sample.instances[used[:-1]])
        return replace(self, sample=sample, pairs=pairs)


class Corpus(Protocol):
    """The training images, by position."""

    def __len__(self) -> int: ...

    def sample(self, image: int, features: bool = True) -> ImageInputs: ...

    def truth(self, image: int) -> GroundTruth: ...

    def crop(self, image: int, instance: int) -> "QuantisedFeatures":
        """(1, 7, 7, C): the crop of one instance, by its id, from the main feature set."""


def candidate_pairs(instances: SelectedInstances, admitted: np.ndarray) -> Pairs:
    """Every person with every other instance and with no object, where that admits an action.

    `admitted` is (objects + 1, actions), with "no object" last.
    """
    count = len(instances)
    human, target = np.divmod(np.arange(instances.person.sum() * (count + 1)), count + 1)
    target[target == count] = -1
    allowed = admitted[np.append(instances.category, -1)[target]]
    return Pairs(human, target, allowed)[(human != target) & allowed.any(1)]
