"""A split's images as the cache sees them: a key for each thing about them that a stage can read."""

import json
import logging
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.cache.keys import combine, item_keys
from hoipipe.cache.memo import remember
from hoipipe.data.files import checksum
from hoipipe.data.rows import objects
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, ImageError, listing
from hoipipe.stages.step import Node

log = logging.getLogger(__name__)


def describe(path: Path) -> list[Any] | str:
    """Checksum, stored width and height, and orientation; or what is wrong with the file."""
    from hoipipe.data.images import read_header

    try:
        header = read_header(path)
    except ImageError as error:
        return str(error)
    return [checksum(path), *header]


def _per_image(split: Split, owner: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Fold the keys of rows, which are in image order, into one per image."""
    sums = np.zeros(len(split), np.uint64)
    np.add.at(sums, owner, combine(keys, np.arange(len(owner)) - owner.searchsorted(owner)))
    return sums


def _of_values(values: Any) -> np.ndarray:
    return item_keys(json.dumps(value).encode() for value in values)


class ImageSet:
    """`bad` holds, by row, why an image cannot be used. It grows as stages decode them."""

    def __init__(self, cache: Path, labels: Split, training: bool, skip_bad: bool = False) -> None:
        self.cache, self.labels, self.training, self.skip_bad = cache, labels, training, skip_bad
        self.bad: dict[int, str] = {}
        self._items: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def good(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self)), list(self.bad), assume_unique=True)

    def part(self, rows: np.ndarray) -> "ImageSet":
        return ImageSet(self.cache, self.labels.take(rows), self.training, self.skip_bad)

    def items(self, node: Node) -> np.ndarray:
        key = node.artifact.key
        if key not in self._items:
            facets = [getattr(self, facet) for facet in node.facets]
            facets += node.work.facets(self.cache, self.labels)
            self._items[key] = combine(*facets, *map(self.items, node.parents))
        return self._items[key]

    @cached_property
    def files(self) -> list[Any]:
        """Per image: checksum, orientation, width and height; a message; or None if missing."""
        images, rows = self.labels.images, defaultdict(list)
        for row, folder in enumerate(images.folder):
            rows[folder].append(row)
        found: list[Any] = [None] * len(self)
        for folder, here in rows.items():
            described = remember(self.cache, folder, images.name[here].tolist(), describe)
            for row, entry in zip(here, described, strict=True):
                found[row] = entry
                if isinstance(entry, list):
                    turn = entry[3] if self.labels.upright else 1
                    found[row] = [entry[0], turn, *(entry[2:0:-1] if turn > 4 else entry[1:3])]
        return found

    @cached_property
    def split(self) -> Split:
        """The labels, with every image's size: as labelled, as stored, or as far as its boxes go."""
        labels = self.labels
        sizes = labels.images.size.copy()
        for row in np.flatnonzero(sizes[:, 0] == 0):
            if isinstance(self.files[row], list):
                sizes[row] = self.files[row][2:]
        if (unknown := sizes[:, 0] == 0).any():
            reach = np.ones_like(sizes)
            np.maximum.at(
                reach, labels.instances.image, np.ceil(labels.instances.box[:, 2:]).astype(int)
            )
            sizes[unknown] = reach[unknown]
            if count := len(set(np.flatnonzero(unknown).tolist()) - self.bad.keys()):
                log.info(
                    "%d images of %s have no readable file and no labelled size; each is taken to "
                    "reach as far as its boxes",
                    count,
                    labels.name,
                )
        return replace(labels, images=replace(labels.images, size=sizes))

    # The facets. Each is a key per image.

    @cached_property
    def pixels(self) -> np.ndarray:
        images = self.labels.images
        missing = [row for row, entry in enumerate(self.files) if entry is None]
        if missing and (not self.skip_bad or len(missing) == len(self)):
            raise HoipipeError(
                f"{len(missing)} of the {len(self)} images of {self.labels.name} are missing: "
                f"{listing((images.path(row) for row in missing), 3)}. Check --root. To go on "
                "without them, pass --skip-bad-images; to use no pixels at all, set "
                "detect.boxes=annotations detect.masks=box detect.keypoints=none "
                "extract.backbone=none."
            )
        for row, (entry, size) in enumerate(zip(self.files, images.size.tolist(), strict=True)):
            if not isinstance(entry, list):
                self.bad[row] = entry or f"{images.path(row)}: no such file"
            elif size[0] and entry[2:] != size:
                from hoipipe.data.images import size_mismatch

                self.bad[row] = size_mismatch(images.path(row), entry[2:], size)
        return _of_values(self.files)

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
        values = objects([None] * len(boxed)) if values is None else values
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
