"""A split's images as the cache sees them: a key for each thing about them that a stage can read."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.cache.keys import combine, item_keys
from hoipipe.cache.remembered import file_checksum, remember
from hoipipe.data.arrays import object_array
from hoipipe.data.images.image_facts import ImageFacts
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, listing

if TYPE_CHECKING:
    from hoipipe.stages.graph.node import Node

# From images to how far their detected boxes reach, (N, 2); or None if the labels give the boxes.
DetectedExtents = Callable[["ImageSet"], np.ndarray | None]
log = logging.getLogger(__name__)


def _per_image(split: Split, owner: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Fold the keys of rows, which are in image order, into one per image."""
    sums = np.zeros(len(split), np.uint64)
    np.add.at(sums, owner, combine(keys, np.arange(len(owner)) - owner.searchsorted(owner)))
    return sums


def _of_values(values: Any) -> np.ndarray:
    return item_keys(json.dumps(value).encode() for value in values)


class ImageSet:
    """A split's images, with the fingerprints that key their artifacts.

    `bad` holds, by row, why an image cannot be used. It is filled once a stage asks for `pixels`.
    """

    def __init__(
        self,
        cache: Path,
        labels: Split,
        training: bool,
        skip_bad: bool = False,
        detected_extents: DetectedExtents = lambda _: None,
    ) -> None:
        self.cache = cache
        self.labels = labels
        self.training = training
        self.skip_bad = skip_bad
        self.detected_extents = detected_extents
        self.bad: dict[int, str] = {}
        self._items: dict[str, np.ndarray] = {}
        self._checksums: dict[Path, str] = {}

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def good(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self)), list(self.bad), assume_unique=True)

    def part(self, rows: np.ndarray) -> "ImageSet":
        """The images at `rows`. What has been read of their files is not read again."""
        labels = self.labels.take(rows)
        part = ImageSet(self.cache, labels, self.training, self.skip_bad, self.detected_extents)
        part._checksums = self._checksums
        if "files" in vars(self):
            part.files = [self.files[row] for row in rows.tolist()]
        return part

    def items(self, node: "Node") -> np.ndarray:
        """Each image's key within the node's artifact."""
        key = node.artifact.key
        if key not in self._items:
            facets = [getattr(self, facet) for facet in node.facets]
            facets += node.work.facets(self)
            self._items[key] = combine(*facets, *map(self.items, node.parents))
        return self._items[key]

    def checksum(self, path: Path, setting: str) -> str:
        """The checksum of the file that `setting` names, as it was when first asked for."""
        if path not in self._checksums:
            self._checksums[path] = file_checksum(self.cache, path, setting)
        return self._checksums[path]

    @cached_property
    def files(self) -> list[ImageFacts | None]:
        """Each image's file, or None where there is none."""
        images = self.labels.images
        rows_by_source = defaultdict(list)
        for row, source in enumerate(images.source):
            rows_by_source[source].append(row)
        found: list[ImageFacts | None] = [None] * len(self)
        for source, rows in rows_by_source.items():
            stored = source.facts(images.name[rows].tolist(), partial(remember, self.cache))
            for row, facts in zip(rows, stored, strict=True):
                found[row] = facts and facts.as_read(self.labels.upright)
        return found

    def image_checksums(self, rows: np.ndarray) -> dict[Path, str]:
        """The files of the images at `rows`, with the checksums that their keys hold."""
        checksums = {}
        for row in rows.tolist():
            path = self.labels.images.path(row)
            facts = self.files[row]
            if path and facts:
                checksums[path] = facts.checksum
        return checksums

    @cached_property
    def known_sizes(self) -> np.ndarray:
        """(N, 2): each image's size as labelled, or else as stored; 0 where neither says."""
        sizes = self.labels.images.size.copy()
        for row in np.flatnonzero(sizes[:, 0] == 0).tolist():
            if file := self.files[row]:
                sizes[row] = file.width, file.height
        return sizes

    def _extents(self) -> np.ndarray:
        """(N, 2): how far the boxes that the head gets reach. Labels that it lacks play no part."""
        extents, boxed = np.ones((len(self), 2)), self.labels.instances
        detected = self.detected_extents(self)
        if detected is not None:
            extents = np.maximum(extents, detected)
        if detected is None or self.training:
            np.maximum.at(extents, boxed.image, boxed.box[:, 2:])
        return np.ceil(extents).astype(int)

    @cached_property
    def split(self) -> Split:
        """The labels, with every image's size. An unknown size is that of the image's boxes."""
        labels, sizes = self.labels, self.known_sizes
        if (unknown := sizes[:, 0] == 0).any():
            sizes = np.where(unknown[:, None], self._extents(), sizes)
            if count := len(set(np.flatnonzero(unknown).tolist()) - self.bad.keys()):
                log.info(
                    "%d images of %s have no readable file and no labelled size; each is taken to "
                    "be just large enough for its boxes",
                    count,
                    labels.name,
                )
        return replace(labels, images=replace(labels.images, size=sizes))

    def problem(self, row: int) -> str:
        """Why an image's pixels cannot be used, or the empty string."""
        file, images = self.files[row], self.labels.images
        if file is None:
            link = images.source[row].broken_link(images.name[row])
            return str(link or f"{images.place(row)}: no such file")
        width, height = images.size[row].tolist()
        if not file.problem and width and (file.width, file.height) != (width, height):
            return (
                f"{images.place(row)}: the image is {file.width}x{file.height}, "
                f"but its labels were made for {width}x{height}"
            )
        return file.problem

    def find_unusable(self) -> None:
        """Fill `bad`, for a run that needs the images' pixels. Raises if files are missing."""
        self.bad |= self._problems

    @cached_property
    def _problems(self) -> dict[int, str]:
        images = self.labels.images
        absent = (row for row, file in enumerate(self.files) if file is None)
        missing = [
            images.place(row)
            for row in absent
            if not images.source[row].broken_link(images.name[row])
        ]
        if missing and (not self.skip_bad or len(missing) == len(self)):
            raise HoipipeError(
                f"{len(missing)} of the {len(self)} images of {self.labels.name} are missing: "
                f"{listing(missing, 3)}. Check --root. To go on "
                "without them, pass --skip-bad-images; to use no pixels at all, set "
                "detect.boxes=annotations detect.masks=box detect.keypoints=none "
                "extract.backbone=none."
            )
        return {row: problem for row in range(len(self)) if (problem := self.problem(row))}

    # The facets. Each is a key per image.

    @cached_property
    def pixels(self) -> np.ndarray:
        self.find_unusable()
        return _of_values(
            file and (file.checksum, file.orientation, file.width, file.height)
            for file in self.files
        )

    @cached_property
    def size(self) -> np.ndarray:
        return combine(*self.split.images.size.T)

    @cached_property
    def name(self) -> np.ndarray:
        images = self.labels.images
        return combine(item_keys(name.encode() for name in images.name), images.number)

    @cached_property
    def _instances(self) -> np.ndarray:
        labels = self.labels
        boxed, names = labels.instances, item_keys(n.encode() for n in labels.vocabulary.objects)
        corners = np.ascontiguousarray(boxed.box, np.float64).view(np.uint64).T
        repeats = np.full(len(boxed), labels.repeats)
        return combine(*corners, names[boxed.category], boxed.crowd, repeats)

    @cached_property
    def boxes(self) -> np.ndarray:
        return _per_image(self.labels, self.labels.instances.image, self._instances)

    @cached_property
    def training_boxes(self) -> np.ndarray:
        kept = self.labels.paired & self.training
        return _per_image(self.labels, self.labels.instances.image[kept], self._instances[kept])

    def _extras(self, values: np.ndarray | None) -> np.ndarray:
        boxed = self.labels.instances
        values = object_array([None] * len(boxed)) if values is None else values
        return _per_image(self.labels, boxed.image, combine(self._instances, _of_values(values)))

    @cached_property
    def outlines(self) -> np.ndarray:
        return self._extras(self.labels.instances.outline)

    @cached_property
    def poses(self) -> np.ndarray:
        return self._extras(self.labels.instances.pose)

    @cached_property
    def triplets(self) -> np.ndarray:
        """All of an image's labels."""
        labels = self.labels
        links, boxed = labels.triplets, np.append(self._instances, np.uint64(0))
        actions = _of_values(labels.vocabulary.actions)[links.action]
        pairs = _per_image(
            labels, links.image, combine(actions, boxed[links.human], boxed[links.object])
        )
        people = _per_image(labels, labels.instances.image, labels.instances.labelled)
        return combine(self.boxes, pairs, people)
