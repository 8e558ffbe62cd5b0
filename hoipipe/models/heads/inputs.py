"""A head's inputs for one image: its instances, candidate pairs and labels. Torch is not imported."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, take_or
from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.settings.head_settings import MAIN_FEATURES

if TYPE_CHECKING:
    from hoipipe.models.features import ImageFeatures, QuantisedFeatures

PAIRS_AT_ONCE = 8192  # bounds the memory that a crowded image takes


@dataclass(frozen=True)
class FeatureSizes:
    """A feature set's name, the channels of its map, and the length of its summary."""

    name: str
    channels: int
    summary: int


@dataclass(frozen=True)
class InputSizes:
    """The sizes of a head's inputs. 0 stands for an input that the head lacks."""

    channels: int = 0  # C of the main feature set
    summary: int = 0  # S of the main feature set
    keypoints: bool = False
    grid: int = 0  # R: an object has R² parts
    more_features: tuple[FeatureSizes, ...] = ()  # the feature sets besides the main one
    text: int = 0  # D of a phrase's embedding, and of a close-up's
    close_ups: bool = False  # whether the head had close-ups to train on

    @property
    def feature_sets(self) -> list[FeatureSizes]:
        """The sizes of every feature set that there is, the main one first."""
        main = FeatureSizes(MAIN_FEATURES, self.channels, self.summary)
        return [sizes for sizes in (main, *self.more_features) if sizes.channels]


@dataclass(frozen=True)
class SelectedInstances(AlignedArrays):
    """The N instances of an image that a head gets, people first. Body fields are blank for objects."""

    id: np.ndarray  # (N,) the row in the selection, and so in the stored crops
    box: np.ndarray  # (N, 4) x1, y1, x2, y2 in pixels
    score: np.ndarray  # (N,) the detector's confidence
    category: np.ndarray  # (N,) position in the model's vocabulary
    person: np.ndarray  # (N,) whether it is a person
    annotated: np.ndarray  # (N,) whether it was added from the labels, for training only
    keypoints: np.ndarray | None = None  # (N, 17, 3) x, y, and a value above 0 if seen
    body_box: np.ndarray | None = None  # (N, 17, 4) a square around each keypoint
    body_crop: np.ndarray | None = None  # (N, 17) row in the stored part crops, or -1 if invalid
    part_box: np.ndarray | None = None  # (N, R², 4) a square in each bin of the mask
    part_valid: np.ndarray | None = None  # (N, R²) whether the object part exists

    def object_categories(self, objects: np.ndarray) -> np.ndarray:
        """Return the categories (P,) of the instances at rows `objects`. "No object" is -1 in both."""
        return take_or(self.category, objects, absent=-1)


@dataclass(frozen=True)
class CloseUps(AlignedArrays):
    """The K windows of an image that the text model's image tower has embedded."""

    window: np.ndarray  # (K, 4) x1, y1, x2, y2 in pixels
    embedding: np.ndarray  # (K, D) of length 1


@dataclass(frozen=True)
class Sample:
    """One image as a head reads it: its width and height, its instances, and its feature sets by name."""

    size: tuple[int, int]
    instances: SelectedInstances
    features: dict[str, "ImageFeatures"] = field(default_factory=dict)
    close_ups: CloseUps | None = None


@dataclass(frozen=True)
class GroundTruth:
    """An image's labels: its T triplets, and the boxes of all its annotated instances."""

    human_box: np.ndarray  # (T, 4)
    object_box: np.ndarray  # (T, 4), NaN where the triplet has no object
    action: np.ndarray  # (T,)
    category: np.ndarray  # (T,) of the object, or -1 where there is none
    boxes: np.ndarray  # (instances, 4)
    people: np.ndarray  # (people, 4) those of `boxes` that are people
    labelled: np.ndarray  # (people,) whether their actions are known


@dataclass(frozen=True)
class Pairs(AlignedArrays):
    """An image's P person-object pairs, as rows of its `SelectedInstances`."""

    human: np.ndarray  # (P,)
    object: np.ndarray  # (P,), or -1 for the "no object" candidate
    allowed: np.ndarray  # (P, A) the actions that are scored, or in training, learned
    labels: np.ndarray | None = None  # (P, A) the actions that the pair has


@dataclass(frozen=True)
class Example:
    """One image, with the pairs that a head is to score or learn from."""

    sample: Sample
    pairs: Pairs
    # Crops (1, 7, 7, C) that replace those of some instances, by the instance's row.
    substitutes: dict[int, "QuantisedFeatures"] = field(default_factory=dict)

    def pruned(self) -> Self:
        """Return the example without the instances that are in no pair."""
        instances = self.sample.instances
        pairs = self.pairs
        has_object = pairs.object >= 0
        used = np.zeros(len(instances), bool)
        used[pairs.human] = True
        used[pairs.object[has_object]] = True
        new_row = np.cumsum(used) - 1
        new_object = np.where(has_object, new_row[pairs.object], -1)
        return replace(
            self,
            sample=replace(self.sample, instances=instances[used]),
            pairs=replace(pairs, human=new_row[pairs.human], object=new_object),
        )


class Corpus(Protocol):
    """The training images, addressed by position."""

    def __len__(self) -> int: ...

    def sample(self, image: int, features: bool = True) -> Sample:
        """Return a head's inputs for an image; without `features`, only its geometry."""

    def truth(self, image: int) -> GroundTruth:
        """Return an image's labels."""

    def crop(self, image: int, instance: int) -> "QuantisedFeatures":
        """Return the crop (1, 7, 7, C) of one instance, by its id, from the main feature set."""


def candidate_pairs(
    instances: SelectedInstances, admitted: np.ndarray, paired: np.ndarray | None = None
) -> Pairs:
    """Pair every person with every other instance and with no object, where that admits an action.

    `admitted` (objects + 1, A) marks the actions of each category, with "no object" last.
    The categories in `paired` (objects + 1,) get their pairs whatever they admit.
    """
    people = instances.person.sum()
    partners = len(instances) + 1  # the last is "no object"
    human, target = np.divmod(np.arange(people * partners), partners)
    target[target == len(instances)] = -1
    category = instances.object_categories(target)
    is_paired = np.asarray(admitted.any(1)) if paired is None else paired
    return Pairs(human, target, admitted[category])[(human != target) & is_paired[category]]


def match_instances(
    instances: SelectedInstances, truth: GroundTruth, vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Return which instances match the person (N, T), and the object (N + 1, T), of T triplets.

    The last row is "no object". Categories count only where the evaluation checks them.
    """
    as_human = iou_matrix(instances.box, truth.human_box) >= MATCH_IOU
    as_human &= instances.person[:, None]
    as_object = iou_matrix(instances.box, truth.object_box) >= MATCH_IOU
    as_object &= vocabulary.same_object(instances.category[:, None], truth.category)
    has_no_object = truth.category[None] < 0
    return as_human, np.concatenate([as_object, has_no_object])


def label_pairs(
    pairs: Pairs, instances: SelectedInstances, truth: GroundTruth, vocabulary: Vocabulary
) -> Pairs:
    """Return the pairs with labels (P, A): each takes the actions of every triplet that it matches.

    Nothing is learned from a person whom the evaluation would ignore, so their pairs allow no action.
    """
    as_human, as_object = match_instances(instances, truth, vocabulary)
    labels = np.zeros_like(pairs.allowed)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        rows = slice(start, start + PAIRS_AT_ONCE)
        pair, triplet = np.nonzero(as_human[pairs.human[rows]] & as_object[pairs.object[rows]])
        labels[start + pair, truth.action[triplet]] = True
    allowed = pairs.allowed
    if not truth.labelled.all():
        overlap = iou_matrix(instances.box, truth.people)
        is_background = overlap.max(1) == 0
        actions_known = truth.labelled[overlap.argmax(1)] | is_background
        allowed = allowed & actions_known[pairs.human, None]
    return Pairs(human=pairs.human, object=pairs.object, allowed=allowed, labels=labels & allowed)
