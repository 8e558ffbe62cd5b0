"""Sources of boxes, masks, keypoints and features: the base class, results files and annotations.

`networks.py` has the third kind of source.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from hoipipe.cache.keys import digest, item_keys
from hoipipe.cache.memo import file_checksum, remember_from_file
from hoipipe.data.arrays import positions
from hoipipe.models.perception.interfaces import InputImage
from hoipipe.models.perception.precomputed import (
    SEEN_JOINT,
    FromAnnotations,
    FromResults,
    annotated_values,
)
from hoipipe.stages.graph.image_set import ImageSet, Subset

T = TypeVar("T", covariant=True)


class SourceKey(NamedTuple):
    """A source's share of its node's artifact. Each field is as `Node`'s method of that name."""

    settings: dict[str, Any]
    inputs: dict[str, str]
    code: str
    notes: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Source(ABC, Generic[T]):
    """Base class of what a setting such as `detect.boxes` names: a network, results or annotations.

    A subclass implements `open`, `key` and `fingerprints`. It is sent to workers, so it must pickle.
    """

    cache: Path | None
    setting: str

    @abstractmethod
    def open(self, device: str) -> T:
        """Return the detector, segmenter, pose estimator or backbone, ready to be called."""

    @abstractmethod
    def key(self) -> SourceKey:
        """Return the part of the cache key that is the same for all images."""

    @abstractmethod
    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Return fingerprints (images,) of each thing that the source reads of an image."""

    def files(self, subset: Subset) -> dict[Path, str]:
        """Return the files that the source reads for these images, with their checksums."""
        return {}

    def not_downloaded(self) -> str:
        """Say which missing download keeps the key from being known, or return the empty string."""
        return ""

    def check(self) -> None:
        """Raise if the source cannot be opened, for lack of its weights or of a package."""

    def category_names(self, splits: Sequence[str]) -> list[str] | None:
        """Return the categories that the boxes can have in these splits, or None if that is not known."""
        return None

    def extents(self, images: ImageSet) -> np.ndarray | None:
        """Return the largest x and y (N, 2) of each image's boxes, if known without pixels or labels."""
        return None


@dataclass(frozen=True, eq=False)
class ResultsSource(Source[FromResults]):
    """A source that reads a results file, or one per split."""

    results: FromResults
    _checksums: dict[str, str] = field(default_factory=dict, init=False)

    def checksum(self, split: str) -> str:
        """Return the checksum of a split's file, as it was when first asked for."""
        if split not in self._checksums:
            self._checksums[split] = file_checksum(
                self.cache, self.results.path(split), self.setting
            )
        return self._checksums[split]

    def remembered(self, split: str, compute: Callable[[], Any], *key_parts: Any) -> Any:
        """Memoise what `compute` finds in a split's file. `key_parts` are its other dependencies."""
        checksum = self.checksum(split)
        numbering = self.results.numbering and vars(self.results.numbering)
        objects = self.results.objects.get(split, ())
        key = digest(checksum, self.results.field, numbering, *key_parts, *objects)
        return remember_from_file(self.cache, key, self.results.path(split), checksum, compute)

    def open(self, device: str) -> FromResults:
        return replace(self.results)  # a copy, so that the files that it reads are freed with it

    def key(self) -> SourceKey:
        """Key by the category numbering alone. A file's content is in each image's key instead."""
        numbering = self.results.numbering
        inputs = {"categories": digest(vars(numbering))} if numbering else {}
        return SourceKey({self.setting: "a file"}, inputs, "", {"source": self.results.pattern})

    def _content(self, split: str) -> str:
        """Return a hash of a split's file, and of its `interpretation` if it has one."""
        results = self.results
        interpretation = []
        if results.field == "keypoints" or results.objects.get(split):
            compute = partial(results.interpretation, split)
            interpretation = self.remembered(split, compute, "interpretation", SEEN_JOINT)
        checksum = self.checksum(split)
        return digest(checksum, interpretation) if interpretation else checksum

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        splits = images.labels.images.split
        names = sorted(set(splits))
        of_files = item_keys(self._content(name).encode() for name in names)
        return [
            images.size_fingerprints,
            images.label_fingerprints.name,
            of_files[positions(splits, names)],
        ]

    def files(self, subset: Subset) -> dict[Path, str]:
        names = set(subset.images.labels.images.split[subset.rows])
        return {self.results.path(name): self.checksum(name) for name in names}

    def _names_in(self, split: str) -> list[str]:
        return self.results.read(split).names

    def category_names(self, splits: Sequence[str]) -> list[str]:
        names = []
        for split in splits:
            if self.results.path(split).exists():
                names += self.remembered(split, partial(self._names_in, split), "names")
        return names

    def _reach(self, images: ImageSet, rows: Iterable[int]) -> list[list[float]]:
        detections = self.open("cpu").detect([InputImage(images.labels, row) for row in rows])
        return [boxes.box[:, 2:].max(0, initial=0).tolist() for boxes in detections]

    def extents(self, images: ImageSet) -> np.ndarray:
        splits = images.labels.images.split
        extents = np.zeros((len(images), 2))
        for split in sorted(set(splits)):
            rows = np.flatnonzero(splits == split)
            names = images.label_fingerprints.name[rows]
            extents[rows] = self.remembered(
                split, partial(self._reach, images, rows), "extents", names
            )
        return extents


@dataclass(frozen=True, eq=False)
class AnnotationSource(Source[FromAnnotations]):
    """A source that reads the dataset's ground truth."""

    field: str  # that is read, by COCO's name: `bbox`, `segmentation` or `keypoints`

    def open(self, device: str) -> FromAnnotations:
        return FromAnnotations()

    def key(self) -> SourceKey:
        return SourceKey({self.setting: "annotations"}, inputs={}, code="", notes={})

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        labels = images.label_fingerprints
        if self.field == "bbox":
            return [images.size_fingerprints, labels.boxes]
        values = annotated_values(images.labels.instances, self.field)
        return [images.size_fingerprints, labels.boxes_with(values)]
