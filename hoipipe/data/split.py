"""The in-memory form of a split's images, labels and predictions, whatever files they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, object_array, row_numbers, spans, take_or
from hoipipe.data.benchmarks import CUSTOM, Benchmark
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.vocabulary import PERSON, Vocabulary, normalise_name
from hoipipe.errors import HoipipeError

if TYPE_CHECKING:
    from PIL.Image import Image

PHOTOGRAPHS = "the photographs"  # the name of a split of unlabelled photographs


@dataclass(frozen=True)
class Images(AlignedArrays):
    """A split's images, one to a row: their names and sizes, and where their pixels are."""

    name: np.ndarray  # as in the prediction table
    source: np.ndarray  # the `ImageSource` that has its pixels under that name
    size: np.ndarray  # (N, 2) width and height, 0 where the labels do not say
    number: np.ndarray  # the benchmark's image id, or -1
    split: np.ndarray  # the name of the split that it came from
    group: np.ndarray  # a group that must stay on one side of a hold-out, such as a clip; or ""

    @classmethod
    def listed(
        cls,
        split: str,
        names: Sequence[str],
        sources: ImageSource | Sequence[ImageSource],
        sizes: Sequence[Sequence[int]] | np.ndarray | None = None,
        numbers: Sequence[int] | None = None,
    ) -> Self:
        """Build the table of the named images. `sources` is one per image, or one for all."""
        count = len(names)
        if isinstance(sources, ImageSource):
            sources = [sources] * count
        if sizes is None:
            sizes = np.zeros((count, 2), int)
        return cls(
            name=object_array(names),
            source=object_array(sources),
            size=np.array(sizes, int).reshape(count, 2),
            number=np.full(count, -1) if numbers is None else np.array(numbers, int),
            split=object_array([split] * count),
            group=object_array([""] * count),
        )

    def path(self, row: int) -> Path | None:
        """Return an image's path, which may not exist; or None if the image has no file."""
        source: ImageSource = self.source[row]
        return source.path(self.name[row])

    def place(self, row: int) -> str:
        """Describe an image for a message: by its path, or else by its name."""
        return str(self.path(row) or f"image {self.name[row]}")


@dataclass(frozen=True)
class LabelledInstances(AlignedArrays):
    """Annotated boxes, in image order."""

    image: np.ndarray
    box: np.ndarray  # (N, 4)
    category: np.ndarray  # position in the vocabulary's objects
    labelled: np.ndarray  # a person whose actions are known
    crowd: np.ndarray  # COCO's `iscrowd`
    outline: np.ndarray | None = None  # COCO polygons or RLE, or None
    pose: np.ndarray | None = None  # COCO's 51 numbers, or None


@dataclass(frozen=True)
class LabelledTriplets(AlignedArrays):
    """Annotated interactions, in image order. People and objects are rows of `LabelledInstances`."""

    image: np.ndarray
    action: np.ndarray
    human: np.ndarray
    object: np.ndarray  # -1 for none


@dataclass(frozen=True)
class ScoredTriplets(AlignedArrays):
    """Predicted (person, action, object) triplets with their scores, one to a row."""

    image: np.ndarray  # row in the split's images
    action: np.ndarray  # position in the vocabulary's actions
    category: np.ndarray  # -1 where there is no object, or it is not named
    score: np.ndarray
    human_box: np.ndarray  # (N, 4)
    object_box: np.ndarray  # (N, 4), NaN where there is no object


@dataclass(frozen=True)
class Split:
    """A dataset split: images with their labelled instances and triplets."""

    name: str
    benchmark: Benchmark
    vocabulary: Vocabulary
    images: Images
    instances: LabelledInstances
    triplets: LabelledTriplets
    upright: bool = False  # whether boxes refer to images with their EXIF rotation applied
    repeats: bool = False  # whether one instance may have been boxed several times
    present: np.ndarray | None = None  # (images, objects) HICO's image-level labels
    lacks: str = ""  # names the missing files without which scores are not official
    files: dict[str, Path] = field(default_factory=dict)  # the label files, by split name
    set_aside: dict[str, list[str]] = field(default_factory=dict)  # invalid entries, by cause
    trusted: bool = False  # whether the user has turned off the heuristic checks

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def person(self) -> int:
        """The category of people: the position of `person` in the vocabulary's objects."""
        return int(self.vocabulary.object_positions([PERSON])[0])

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each image (images + 1,), among the instances and among the triplets."""
        edges = np.arange(len(self) + 1)
        return self.instances.image.searchsorted(edges), self.triplets.image.searchsorted(edges)

    def instance_rows(self, image: int) -> slice:
        """Return the slice of `instances` that belongs to one image."""
        bounds, _ = self._bounds
        return slice(*bounds[image : image + 2].tolist())

    def triplet_rows(self, image: int) -> slice:
        """Return the slice of `triplets` that belongs to one image."""
        _, bounds = self._bounds
        return slice(*bounds[image : image + 2].tolist())

    @cached_property
    def category_names(self) -> np.ndarray:
        """The name of each instance's category, as `normalise_name` gives it."""
        names = object_array([normalise_name(name) for name in self.vocabulary.objects])
        return names[self.instances.category]

    @cached_property
    def paired(self) -> np.ndarray:
        """A mask (instances,) of the instances that take part in a triplet."""
        used = np.zeros(len(self.instances) + 1, bool)  # the spare last row takes object -1
        used[self.triplets.human] = True
        used[self.triplets.object] = True
        return used[:-1]

    @cached_property
    def object_categories(self) -> np.ndarray:
        """The category of each triplet's object; -1 for no object."""
        return take_or(self.instances.category, self.triplets.object, absent=-1)

    @cached_property
    def classes(self) -> np.ndarray:
        """The class of each triplet, as a position in the vocabulary's `class_names`."""
        return self.vocabulary.class_table[self.object_categories, self.triplets.action]

    @property
    def observed(self) -> np.ndarray:
        """A mask (objects + 1, actions) of the combinations that are labelled. "No object" is last."""
        mask = np.zeros_like(self.vocabulary.declared)
        mask[self.object_categories, self.triplets.action] = True
        return mask

    @cached_property
    def pair_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each triplet's person box and object box, both (triplets, 4). No object has a box of NaN."""
        boxes = np.asarray(self.instances.box, np.float64)
        return boxes[self.triplets.human], take_or(boxes, self.triplets.object, absent=np.nan)

    def load_image(self, row: int) -> "Image":
        """Load an image in RGB, in the orientation that its boxes refer to. Raises `ImageError`."""
        source: ImageSource = self.images.source[row]
        return source.load(self.images.name[row], self.upright)

    def as_predictions(self) -> "ScoredTriplets":
        """Return the labelled triplets as predictions, each with the score 1."""
        human_box, object_box = self.pair_boxes
        return ScoredTriplets(
            image=self.triplets.image,
            action=self.triplets.action,
            category=self.object_categories,
            score=np.ones(len(self.triplets)),
            human_box=human_box,
            object_box=object_box,
        )

    def take(self, rows: np.ndarray) -> "Split":
        """Return the images at `rows`, with their labels, as a `Split`."""
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        instance_bounds, triplet_bounds = self._bounds
        instance_image, kept_instances = spans(instance_bounds[rows], instance_bounds[rows + 1])
        triplet_image, kept_triplets = spans(triplet_bounds[rows], triplet_bounds[rows + 1])
        # Triplets name instances by row, and each image's instances now begin at another one.
        shift = instance_image.searchsorted(np.arange(len(rows))) - instance_bounds[rows]
        return replace(
            self,
            images=self.images[rows],
            instances=replace(self.instances[kept_instances], image=instance_image),
            triplets=_reindexed(self.triplets[kept_triplets], triplet_image, shift[triplet_image]),
            present=None if self.present is None else self.present[rows],
        )


def _reindexed(
    triplets: LabelledTriplets, image: np.ndarray, shift: np.ndarray | int
) -> LabelledTriplets:
    """Return the triplets with new image rows, and with `shift` added to their instance rows."""
    return LabelledTriplets(
        image=image,
        action=triplets.action,
        human=triplets.human + shift,
        object=np.where(triplets.object < 0, -1, triplets.object + shift),
    )


def concatenate(splits: Sequence[Split]) -> Split:
    """Join splits that share a vocabulary."""
    if len(splits) == 1:
        return splits[0]
    instances = []
    triplets = []
    first_image = 0
    first_instance = 0
    for split in splits:
        instances.append(replace(split.instances, image=split.instances.image + first_image))
        triplets.append(
            _reindexed(split.triplets, split.triplets.image + first_image, first_instance)
        )
        first_image += len(split)
        first_instance += len(split.instances)
    set_aside: dict[str, list[str]] = {}
    for split in splits:
        for cause, cases in split.set_aside.items():
            set_aside.setdefault(cause, []).extend(cases)
    present = [split.present for split in splits if split.present is not None]
    return replace(
        splits[0],
        name=",".join(split.name for split in splits),
        files={name: path for split in splits for name, path in split.files.items()},
        set_aside=set_aside,
        images=Images.concatenate([split.images for split in splits]),
        instances=LabelledInstances.concatenate(instances),
        triplets=LabelledTriplets.concatenate(triplets),
        present=np.concatenate(present) if len(present) == len(splits) else None,
    )


def link_pairs(
    image: np.ndarray,
    action: np.ndarray,
    category: np.ndarray,
    humans: np.ndarray,
    targets: np.ndarray,
    person: int,
) -> tuple[LabelledInstances, LabelledTriplets]:
    """Build instances and triplets from labels that come as one row per triplet.

    `humans` and `targets` (N, 4) are the person and object boxes; equal boxes become one instance.
    `category` is the object's, or -1 for no object. `person` is the category of people.
    """
    order = np.argsort(image, kind="stable")
    image = image[order]
    action = action[order]
    category = category[order]
    has_object = category >= 0

    # Every box that a row gives: first the people's, then the objects'.
    box_image = np.concatenate([image, image[has_object]])
    boxes = np.concatenate([humans[order], targets[order][has_object]]).astype(np.float64)
    box_category = np.concatenate([np.full(len(image), person), category[has_object]])
    instance_of_box = row_numbers(box_image, box_category, *boxes.T)
    distinct = np.unique(instance_of_box, return_index=True)[1]
    is_person = box_category[distinct] == person
    instances = LabelledInstances(
        image=box_image[distinct],
        box=boxes[distinct],
        category=box_category[distinct],
        labelled=is_person,
        crowd=np.zeros_like(is_person),
    )

    human_rows = instance_of_box[: len(image)]
    object_rows = np.full(len(image), -1)
    object_rows[has_object] = instance_of_box[len(image) :]
    return instances, LabelledTriplets(image, action, human_rows, object_rows)


def photo_split(photos: Sequence[tuple[ImageSource, str]], vocabulary: Vocabulary) -> Split:
    """Build an unlabelled split of photographs, each given as an image source and a name in it."""
    for source, name in photos:
        if name.encode(errors="ignore").decode() != name:
            raise HoipipeError(
                f"{source.path(name) or name!a}: its name is not valid Unicode; rename it"
            )
    sources, names = zip(*photos, strict=True)
    no_rows = np.zeros(0, int)
    no_boxes = np.zeros((0, 4))
    instances, triplets = link_pairs(
        image=no_rows, action=no_rows, category=no_rows, humans=no_boxes, targets=no_boxes, person=0
    )
    images = Images.listed(PHOTOGRAPHS, names, sources)
    return Split(
        name=PHOTOGRAPHS,
        benchmark=CUSTOM,
        vocabulary=vocabulary,
        images=images,
        instances=instances,
        triplets=triplets,
        upright=True,
    )
