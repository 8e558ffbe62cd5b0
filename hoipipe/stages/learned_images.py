"""The images that a model has learned from, which its card records so that it is never scored on them.

An image is identified by its content, as in `copies.py`; or by its labels, if it has no file. Only a
benchmark's images are also identified by name, since unrelated sets share names such as `1.jpg`.
"""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from hoipipe.cache.keys import combine, digest, is_among, item_keys
from hoipipe.cache.memo import remember_by_key
from hoipipe.data.images.thumbnails import ThumbnailIndex, decode_thumbnails
from hoipipe.data.split import Split
from hoipipe.stages.copies import Pictures, Search
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.model_card import ImageHashes

BENCHMARK_NAME = re.compile(r"COCO_[a-z]+2014_\d{12}\.jpg|HICO_[a-z]+2015_\d{8}\.jpg")
MOST_THUMBNAILS = 200_000  # in a card, as safetensors limits its header to 100 MB


def name_hashes(names: Iterable[str]) -> np.ndarray:
    """Return a 40-bit hash of each image name."""
    return (item_keys(name.encode() for name in names) >> np.uint64(24)).astype(np.int64)


def _base_names(names: Iterable[str]) -> list[str]:
    return [name.rpartition("/")[2] for name in names]


def _known_by_name(labels: Split) -> np.ndarray:
    """Return a mask of the images whose names, without any folder, are a benchmark's."""
    if labels.benchmark.published:
        return np.ones(len(labels), bool)
    names = _base_names(labels.images.name)
    return np.array([bool(BENCHMARK_NAME.fullmatch(name)) for name in names], bool)


def _label_hashes(images: ImageSet, with_file: np.ndarray | bool) -> np.ndarray:
    """Return a hash of each image's name, its labelled boxes, and whether it has a file."""
    labels = images.label_fingerprints
    return combine(labels.name, labels.boxes, np.broadcast_to(with_file, len(images)))


def _mask(images: ImageSet, rows: np.ndarray) -> np.ndarray:
    mask = np.zeros(len(images), bool)
    mask[rows] = True
    return mask


def _no_hashes() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class LearnedImages:
    """Hashes of the images that a model has learned from, itself or through its starting model.

    `thumbnails` are in base64. `unverified` are names whose content is not known, since hoipipe 0.1.0
    did not record it.
    """

    names: np.ndarray = field(default_factory=_no_hashes)
    content: np.ndarray = field(default_factory=_no_hashes)
    thumbnails: str = ""
    unverified: np.ndarray = field(default_factory=_no_hashes)

    @classmethod
    def of(cls, subset: Subset) -> Self:
        """Hash the images of a subset."""
        images = subset.images
        chosen = _mask(images, subset.rows)
        by_name = _known_by_name(images.labels)
        pictures = Pictures.of(images)
        content = [pictures.hashes[chosen[pictures.hash_rows]]]
        if (chosen & ~by_name).any():
            has_file = _mask(images, pictures.hash_rows)
            content.append(_label_hashes(images, has_file)[chosen & ~by_name])
        base_names = _base_names(images.labels.images.name[chosen & by_name])
        return cls(
            names=np.unique(name_hashes([*subset.names, *base_names])),
            content=np.unique(np.concatenate(content)),
            thumbnails="".join(compress(pictures.encoded, chosen[pictures.thumbnail_rows])),
        )

    @classmethod
    def from_card(cls, stored: ImageHashes) -> Self:
        """Read the hashes from a model's card, or from its `fitted_on`."""
        unverified = (
            stored.learned if stored.learned_unverified is None else stored.learned_unverified
        )
        return cls(
            names=np.array(stored.learned, np.int64),
            content=np.frombuffer(base64.b64decode(stored.learned_content or ""), "<u8"),
            thumbnails=stored.learned_thumbnails,
            unverified=np.array(unverified, np.int64),
        )

    def for_card(self) -> ImageHashes:
        """Return the hashes in the form that a card stores."""
        thumbnails = np.unique(decode_thumbnails(self.thumbnails))[:MOST_THUMBNAILS]
        return ImageHashes(
            learned=self.names.tolist(),
            learned_content=base64.b64encode(self.content.astype("<u8").tobytes()).decode(),
            learned_thumbnails=base64.b64encode(thumbnails.tobytes()).decode(),
            learned_unverified=self.unverified.tolist(),
        )

    def __or__(self, other: Self) -> Self:
        return type(self)(
            names=np.union1d(self.names, other.names),
            content=np.union1d(self.content, other.content),
            thumbnails=self.thumbnails + other.thumbnails,
            unverified=np.union1d(self.unverified, other.unverified),
        )

    @cached_property
    def _index(self) -> ThumbnailIndex:
        return ThumbnailIndex(decode_thumbnails(self.thumbnails))

    def _rows_found(self, pictures: Pictures, search: Search) -> list[int]:
        """Return the rows of the pictures that `search` matches. Memoised, unless there is only one."""

        def compute() -> list[int]:
            rows = np.unique(search(self._index, pictures.thumbnails)[:, 0])
            return list(pictures.thumbnail_rows[rows].tolist())

        if len(pictures.encoded) < 2 or not self.thumbnails:
            return compute()
        key = digest(search.__name__, pictures.key, self.thumbnails)
        return list(remember_by_key(pictures.cache, key, compute))

    def near_identical(self, images: ImageSet) -> list[int]:
        """Return the rows of `images` that nearly equal a learned one, as a fixed camera's frames do."""
        return self._rows_found(Pictures.of(images), ThumbnailIndex.near_identical)

    def among(self, images: ImageSet) -> np.ndarray:
        """Return a mask of the `images` that were learned from."""
        names = images.labels.images.name
        same_name = is_among(name_hashes(names), self.names)
        same_name |= is_among(name_hashes(_base_names(names)), self.names)
        pictures = Pictures.of(images)
        same_content = _mask(images, pictures.hash_rows[is_among(pictures.hashes, self.content)])
        same_content[self._rows_found(pictures, ThumbnailIndex.copies)] = True
        # Labels decide only where one side or the other has no file.
        has_no_file = ~_mask(images, pictures.hash_rows)
        same_labels = is_among(_label_hashes(images, with_file=False), self.content)
        same_labels |= is_among(_label_hashes(images, with_file=True), self.content) & has_no_file
        return np.asarray((same_name & _known_by_name(images.labels)) | same_content | same_labels)

    def maybe_among(self, images: ImageSet) -> np.ndarray:
        """Return a mask of the `images` that have the name of a learned image of unknown content."""
        return is_among(name_hashes(images.labels.images.name), self.unverified)
