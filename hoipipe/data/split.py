"""The in-memory form of a dataset split, whatever files it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, object_array, row_numbers, spans
from hoipipe.data.benchmarks import Benchmark
from hoipipe.data.images.image_sources import ImageSource
from hoipipe.data.vocabulary import PERSON, Vocabulary, normalise_name

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Images(AlignedArrays):
    name: np.ndarray  # as in the prediction table
    source: np.ndarray  # the `ImageSource` that has its pixels under that name
    size: np.ndarray  # (N, 2) width and height, 0 where the labels do not say
    number: np.ndarray  # the benchmark's image id, or -1
    split: np.ndarray  # the name of the split that it came from

    @classmethod
    def listed(
        cls,
        split: str,
        names: Sequence[str],
        sources: ImageSource | Sequence[ImageSource],
        sizes: Sequence[Sequence[int]] | np.ndarray | None = None,
        numbers: Sequence[int] | None = None,
    ) -> Self:
        count = len(names)
        return cls(
            object_array(names),
            object_array([sources] * count if isinstance(sources, ImageSource) else sources),
            np.zeros((count, 2), int) if sizes is None else np.array(sizes, int).reshape(count, 2),
            np.full(count, -1) if numbers is None else np.array(numbers, int),
            object_array([split] * count),
        )

    def path(self, row: int) -> Path | None:
        """An image's file, which may be missing. None for an image that is not kept in one."""
        source: ImageSource = self.source[row]
        return source.path(self.name[row])

    def place(self, row: int) -> str:
        """What a message calls an image: its file, or else its name."""
        return str(self.path(row) or f"image {self.name[row]}")


@dataclass(frozen=True)
class LabelledInstances(AlignedArrays):
    """Annotated boxes, in image order."""

    image: np.ndarray
    box: np.ndarray  # (N, 4)
    category: np.ndarray  # position in the vocabulary's objects
    labelled: np.ndarray  # a person whose actions are known
    crowd: np.ndarray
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
class Split:
    """Images with their labels.

    `upright` says that boxes refer to images with their
    EXIF rotation applied; `repeats`, that one instance may have been boxed several times.
    `present` (images, objects) holds HICO's image-level labels. `lacks` names the files without
    which scores are not official. `files` are those that it was read from, by their splits' names.
    """

    name: str
    benchmark: Benchmark
    vocabulary: Vocabulary
    images: Images
    instances: LabelledInstances
    triplets: LabelledTriplets
    upright: bool = False
    repeats: bool = False
    present: np.ndarray | None = None
    lacks: str = ""
    files: dict[str, Path] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def person(self) -> int:
        return int(self.vocabulary.object_positions([PERSON])[0])

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        edges = np.arange(len(self) + 1)
        return self.instances.image.searchsorted(edges), self.triplets.image.searchsorted(edges)

    def instance_rows(self, image: int) -> slice:
        return slice(*self._bounds[0][image : image + 2].tolist())

    def triplet_rows(self, image: int) -> slice:
        return slice(*self._bounds[1][image : image + 2].tolist())

    @cached_property
    def category_names(self) -> np.ndarray:
        """Per instance, in the form in which names are joined."""
        return object_array([normalise_name(name) for name in self.vocabulary.objects])[
            self.instances.category
        ]

    @cached_property
    def paired(self) -> np.ndarray:
        """Per instance: whether it takes part in a triplet."""
        used = np.zeros(len(self.instances) + 1, bool)
        used[self.triplets.human] = used[self.triplets.object] = True
        return used[:-1]

    @cached_property
    def object_categories(self) -> np.ndarray:
        """Per triplet; -1 for no object."""
        return np.append(self.instances.category, -1)[self.triplets.object]

    @cached_property
    def classes(self) -> np.ndarray:
        """Per triplet."""
        return self.vocabulary.class_table[self.object_categories, self.triplets.action]

    @cached_property
    def pair_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Per triplet, the person's box and the object's, which is NaN for no object."""
        boxes = np.concatenate([self.instances.box, np.full((1, 4), np.nan)])
        return boxes[self.triplets.human], boxes[self.triplets.object]

    def load_image(self, row: int) -> "Image":
        """An image's pixels in RGB, turned as its boxes are. Raises `ImageError`."""
        source: ImageSource = self.images.source[row]
        return source.load(self.images.name[row], self.upright)

    def take(self, rows: np.ndarray) -> "Split":
        """The images at `rows`, with their labels."""
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        boxed, linked = self._bounds
        owner, kept = spans(boxed[rows], boxed[rows + 1])
        image, kept_links = spans(linked[rows], linked[rows + 1])
        links = self.triplets[kept_links]
        shift = (owner.searchsorted(np.arange(len(rows))) - boxed[rows])[image]
        targets = np.where(links.object < 0, -1, links.object + shift)
        return replace(
            self,
            images=self.images[rows],
            instances=replace(self.instances[kept], image=owner),
            triplets=LabelledTriplets(image, links.action, links.human + shift, targets),
            present=None if self.present is None else self.present[rows],
        )


def concatenate(splits: Sequence[Split]) -> Split:
    """Join splits that share a vocabulary."""
    if len(splits) == 1:
        return splits[0]
    instances, triplets, image, row = [], [], 0, 0
    for split in splits:
        links = split.triplets
        instances.append(replace(split.instances, image=split.instances.image + image))
        targets = np.where(links.object < 0, -1, links.object + row)
        triplets.append(
            LabelledTriplets(links.image + image, links.action, links.human + row, targets)
        )
        image, row = image + len(split), row + len(split.instances)
    present = [split.present for split in splits if split.present is not None]
    return replace(
        splits[0],
        name=",".join(split.name for split in splits),
        files={name: path for split in splits for name, path in split.files.items()},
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
    """Build both tables from one row per triplet. Equal boxes become one instance.

    `category` is -1 where a row has no object.
    """
    order = np.argsort(image, kind="stable")
    image, action, category = image[order], action[order], category[order]
    real = category >= 0
    owners = np.concatenate([image, image[real]])
    boxes = np.concatenate([humans[order], targets[order][real]]).astype(np.float64)
    kinds = np.concatenate([np.full(len(image), person), category[real]])
    row = row_numbers(owners, kinds, *boxes.T)
    first = np.unique(row, return_index=True)[1]
    target_rows = np.full(len(image), -1)
    target_rows[real] = row[len(image) :]
    people = kinds[first] == person
    instances = LabelledInstances(
        owners[first], boxes[first], kinds[first], people, np.zeros_like(people)
    )
    return instances, LabelledTriplets(image, action, row[: len(image)], target_rows)
