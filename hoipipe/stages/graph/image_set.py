"""A split's images with their sizes and fingerprints.

A fingerprint is a 64-bit hash of one thing about one image, such as its pixels or its labelled boxes.
An image's cache key combines the fingerprints of all that a node reads of it.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.cache.keys import combine, item_keys
from hoipipe.cache.memo import remember
from hoipipe.data.arrays import ranks_in_runs, take_or
from hoipipe.data.images.image_facts import ImageFacts
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, listing

# From images to how far their detected boxes reach, (N, 2); or None if the labels give the boxes.
DetectedExtents = Callable[["ImageSet"], np.ndarray | None]


def fingerprint_values(values: Iterable[Any]) -> np.ndarray:
    """Return a fingerprint of each JSON value."""
    return item_keys(json.dumps(value).encode() for value in values)


@dataclass(frozen=True)
class LabelFingerprints:
    """The fingerprints (images,) of a split's labels. Each depends only on its image."""

    labels: Split

    def _per_image(self, image: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Fold the keys of rows, which are in the order of their `image`, into one per image."""
        sums = np.zeros(len(self.labels), np.uint64)
        np.add.at(sums, image, combine(keys, ranks_in_runs(image)))
        return sums

    @cached_property
    def _instances(self) -> np.ndarray:
        """A fingerprint per labelled instance."""
        instances = self.labels.instances
        names = item_keys(name.encode() for name in self.labels.vocabulary.objects)
        corners = np.ascontiguousarray(instances.box, np.float64).view(np.uint64).T
        repeats = np.full(len(instances), self.labels.repeats)
        return combine(*corners, names[instances.category], instances.crowd, repeats)

    @cached_property
    def name(self) -> np.ndarray:
        """The fingerprint of each image's name, and of its number in the benchmark."""
        images = self.labels.images
        return combine(item_keys(name.encode() for name in images.name), images.number)

    @cached_property
    def boxes(self) -> np.ndarray:
        """The fingerprint of each image's labelled boxes, with their categories."""
        return self._per_image(self.labels.instances.image, self._instances)

    @cached_property
    def paired_boxes(self) -> np.ndarray:
        """The fingerprint of each image's boxes that are in a triplet."""
        paired = self.labels.paired
        return self._per_image(self.labels.instances.image[paired], self._instances[paired])

    def boxes_with(self, values: np.ndarray | None) -> np.ndarray:
        """Return the fingerprint of each image's boxes with a JSON value each, such as a mask or pose."""
        instances = self.labels.instances
        keys = fingerprint_values([None] * len(instances) if values is None else values)
        return self._per_image(instances.image, combine(self._instances, keys))

    @cached_property
    def triplets(self) -> np.ndarray:
        """The fingerprint of all an image's labels: boxes, triplets, and whose actions are known."""
        instances = self.labels.instances
        triplets = self.labels.triplets
        actions = fingerprint_values(self.labels.vocabulary.actions)[triplets.action]
        objects = take_or(self._instances, triplets.object, absent=np.uint64(0))
        pairs = combine(actions, self._instances[triplets.human], objects)
        labelled = self._per_image(instances.image, instances.labelled)
        return combine(self.boxes, self._per_image(triplets.image, pairs), labelled)


def _pixel_identity(facts: ImageFacts) -> list[str | int]:
    """Return all that decides which pixels a network gets of an image."""
    identity: list[str | int] = [facts.checksum, facts.orientation, facts.width, facts.height]
    return identity if facts.decoder_version == 1 else [*identity, facts.decoder_version]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A split's images, with the fingerprints that key their artifacts.

    A `training` set's selection may also take boxes from its labels. With `skip_bad`, a run goes on
    without the images that cannot be used. `known_facts` are its `facts`, if they have been read.
    """

    cache: Path | None
    labels: Split
    training: bool
    skip_bad: bool = False
    detected_extents: DetectedExtents = lambda _: None
    known_facts: list[ImageFacts | None] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "ImageSet":
        """Return the images at `rows` as a new set, which reads no other image's file."""
        known = self.known_facts and [self.known_facts[row] for row in rows.tolist()]
        return replace(self, labels=self.labels.take(rows), known_facts=known)

    def relabelled(self, labels: Split) -> "ImageSet":
        """Return the same images with other labels. Their files are not read again."""
        return replace(self, labels=labels, known_facts=vars(self).get("facts", self.known_facts))

    @cached_property
    def facts(self) -> list[ImageFacts | None]:
        """Each image's hashes and size, in the orientation of its boxes; None for a missing file."""
        if self.known_facts is not None:
            return self.known_facts
        images = self.labels.images
        rows_by_source = defaultdict(list)
        for row, source in enumerate(images.source):
            rows_by_source[source].append(row)
        turned: list[ImageFacts | None] = [None] * len(self)
        for source, rows in rows_by_source.items():
            stored = source.facts(images.name[rows].tolist(), partial(remember, self.cache))
            for row, facts in zip(rows, stored, strict=True):
                turned[row] = facts and facts.as_read(self.labels.upright)
        return turned

    @cached_property
    def known_sizes(self) -> np.ndarray:
        """Each image's size (N, 2) from its labels, or else from its file; 0 where neither says."""
        sizes = self.labels.images.size.copy()
        for row in np.flatnonzero(sizes[:, 0] == 0).tolist():
            if facts := self.facts[row]:
                sizes[row] = facts.width, facts.height
        return sizes

    def _extents(self) -> np.ndarray:
        """Return the largest x and y (N, 2) of the boxes that the head gets, and of no other label."""
        extents = np.ones((len(self), 2))
        detected = self.detected_extents(self)
        if detected is not None:
            extents = np.maximum(extents, detected)
        if detected is None or self.training:
            instances = self.labels.instances
            np.maximum.at(extents, instances.image, instances.box[:, 2:])
        return np.ceil(extents).astype(int)

    @cached_property
    def sized(self) -> Split:
        """The labels, with every image's size. An unknown size is just enough for the image's boxes."""
        sizes = self.known_sizes
        unknown = sizes[:, 0] == 0
        if unknown.any():
            sizes = np.where(unknown[:, None], self._extents(), sizes)
        return replace(self.labels, images=replace(self.labels.images, size=sizes))

    def _broken_link(self, row: int) -> str:
        images = self.labels.images
        return str(images.source[row].broken_link(images.name[row]))

    def problem(self, row: int) -> str:
        """Return why an image's pixels cannot be used, or the empty string."""
        facts = self.facts[row]
        images = self.labels.images
        if facts is None:
            return self._broken_link(row) or f"{images.place(row)}: no such file"
        width, height = images.size[row].tolist()
        if not facts.problem and width and (facts.width, facts.height) != (width, height):
            return (
                f"{images.place(row)}: the image is {facts.width}x{facts.height}, "
                f"but its labels were made for {width}x{height}"
            )
        return facts.problem

    @cached_property
    def unusable(self) -> dict[int, str]:
        """The `problem` of each image that has one, by row. Raises for missing files, unless skipped."""
        absent = (row for row, facts in enumerate(self.facts) if facts is None)
        missing = [self.labels.images.place(row) for row in absent if not self._broken_link(row)]
        if missing and (not self.skip_bad or len(missing) == len(self)):
            raise HoipipeError(
                f"{len(missing)} of the {len(self)} images of {self.labels.name} are missing: "
                f"{listing(missing, 3)}. Check --root. To go on "
                "without them, pass --skip-bad-images; to use no pixels at all, set "
                "detect.boxes=annotations detect.masks=box detect.keypoints=none "
                "extract.backbone=none."
            )
        problems = enumerate(map(self.problem, range(len(self))))
        return {row: problem for row, problem in problems if problem}

    @property
    def with_more_frames(self) -> list[str]:
        """The files of which only the first frame or page is read."""
        rows = (row for row, facts in enumerate(self.facts) if facts and facts.has_more_frames)
        return [self.labels.images.place(row) for row in rows]

    def usable(self, needs_pixels: bool) -> "Subset":
        """Return the images that can be processed: all of them, unless the work `needs_pixels`."""
        unusable = list(self.unusable) if needs_pixels else []
        return Subset(self, np.setdiff1d(np.arange(len(self)), unusable, assume_unique=True))

    @cached_property
    def label_fingerprints(self) -> LabelFingerprints:
        return LabelFingerprints(self.labels)

    @cached_property
    def pixel_fingerprints(self) -> np.ndarray:
        """The fingerprint of each image's content and orientation."""
        return fingerprint_values(facts and _pixel_identity(facts) for facts in self.facts)

    @cached_property
    def size_fingerprints(self) -> np.ndarray:
        """The fingerprint of each image's width and height."""
        return combine(*self.sized.images.size.T)


@dataclass(frozen=True)
class Subset:
    """Some images of a set, by their rows in rising order."""

    images: ImageSet
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> np.ndarray:
        return np.asarray(self.images.labels.images.name[self.rows])

    @property
    def sized(self) -> Split:
        """These images as a `Split`, with their labels and sizes."""
        return self.images.sized.take(self.rows)
