"""The one guard for test data: what a model has learned from is held against what it is scored on.

A benchmark's images are known by name. Every image is known by content, since unrelated sets share
names such as `1.jpg`: by its file's bytes, by its pixels, or, where it has no file, by its labels.
"""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hoipipe.cache.keys import combine, is_among, item_keys
from hoipipe.cache.model_file import ModelFile
from hoipipe.data.published_lists import hico_vocabulary
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.stages.graph.image_set import ImageSet

BENCHMARK_NAME = re.compile(r"COCO_[a-z]+2014_\d{12}\.jpg|HICO_[a-z]+2015_\d{8}\.jpg")


def name_marks(names: Iterable[str]) -> np.ndarray:
    """A short hash per image name."""
    return (item_keys(name.encode() for name in names) >> np.uint64(24)).astype(np.int64)


def _base_names(names: Iterable[str]) -> list[str]:
    return [name.rpartition("/")[2] for name in names]


def _known_by_name(labels: Split) -> np.ndarray:
    """Per image: whether its name, less any folder, is a benchmark's."""
    if labels.benchmark.published:
        return np.ones(len(labels), bool)
    return np.array(
        [bool(BENCHMARK_NAME.fullmatch(n)) for n in _base_names(labels.images.name)], bool
    )


def _file_marks(images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of the files' bytes and of their pixels, after the rows that they belong to."""
    rows = [row for row, file in enumerate(images.files) if file and file.checksum]
    files = [file for file in images.files if file and file.checksum]
    hashes = "".join(file.checksum[:16] + (file.pixels or file.checksum[:16]) for file in files)
    return np.repeat(np.array(rows, int), 2), np.frombuffer(bytes.fromhex(hashes), "<u8")


def _label_marks(images: ImageSet, with_file: np.ndarray | bool) -> np.ndarray:
    """Per image, a hash of its name and labelled boxes, which differs by whether it has a file."""
    return combine(images.name, images.boxes, np.broadcast_to(with_file, len(images)))


def _mask(images: ImageSet, rows: np.ndarray) -> np.ndarray:
    mask = np.zeros(len(images), bool)
    mask[rows] = True
    return mask


def refuse_shared_names(training: Split, test: Split) -> None:
    if shared := sorted(set(test.images.name).intersection(training.images.name)):
        raise HoipipeError(
            f"{len(shared)} images are in both {training.name} and {test.name}, such as "
            f"{listing(shared, 3)}. A model is never trained on its test images; change "
            "--train-split or --split."
        )


def copies_of(test: ImageSet, training: ImageSet) -> dict[int, int]:
    """The training images that are test images under other names, each with that image's row."""
    test_rows, test_marks = _file_marks(test)
    if not len(test_rows):
        return {}
    rows, marks = _file_marks(training)
    originals = dict(zip(test_marks.tolist(), test_rows.tolist(), strict=True))
    copied = np.flatnonzero(is_among(marks, test_marks))
    return {int(rows[place]): originals[int(marks[place])] for place in copied}


@dataclass(frozen=True)
class LearnedImages:
    """Hashes of the images that a model has learned from, itself or through its starting model.

    `unverified` are names whose content is not known, since hoipipe 0.1.0 did not record it.
    """

    names: np.ndarray
    content: np.ndarray
    unverified: np.ndarray

    @classmethod
    def of_images(cls, images: ImageSet, rows: np.ndarray) -> Self:
        chosen, by_name = _mask(images, rows), _known_by_name(images.labels)
        owners, content = _file_marks(images)
        names = images.labels.images.name
        marks = [content[chosen[owners]]]
        if (chosen & ~by_name).any():
            marks.append(_label_marks(images, _mask(images, owners))[chosen & ~by_name])
        own_names = name_marks([*names[chosen], *_base_names(names[chosen & by_name])])
        return cls(np.unique(own_names), np.unique(np.concatenate(marks)), np.zeros(0, np.int64))

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> Self:
        """From a model's description."""
        names = np.array(about["learned"], np.int64)
        content = np.frombuffer(base64.b64decode(about.get("learned_content", "")), "<u8")
        return cls(names, content, np.array(about.get("learned_unverified", names), np.int64))

    def to_json(self) -> dict[str, Any]:
        return {
            "learned": self.names.tolist(),
            "learned_content": base64.b64encode(self.content.astype("<u8").tobytes()).decode(),
            "learned_unverified": self.unverified.tolist(),
        }

    def __or__(self, other: Self) -> Self:
        return type(self)(*map(np.union1d, vars(self).values(), vars(other).values()))

    def among(self, images: ImageSet) -> np.ndarray:
        """Per image: whether it is one of these."""
        by_name, names = _known_by_name(images.labels), images.labels.images.name
        named = is_among(name_marks(names), self.names)
        named |= is_among(name_marks(_base_names(names)), self.names)
        owners, content = _file_marks(images)
        same_file = _mask(images, owners[is_among(content, self.content)])
        # Labels decide only where one side or the other has no file.
        same_labels = is_among(_label_marks(images, with_file=False), self.content)
        same_labels |= is_among(_label_marks(images, with_file=True), self.content) & ~_mask(
            images, owners
        )
        return np.asarray((by_name & named) | same_file | same_labels)

    def maybe_among(self, images: ImageSet) -> np.ndarray:
        """Per image: whether it has the name of one whose content is not known."""
        return is_among(name_marks(images.labels.images.name), self.unverified)


def check_starting_model(start: ModelFile, test: ImageSet) -> None:
    """Refuse a starting model that has learned from test images."""
    learned, labels = LearnedImages.from_json(start.about), test.labels
    if (seen := learned.among(test)).any():
        raise HoipipeError(
            f"{start.path}: has learned from {counted(int(seen.sum()), 'image')} of {labels.name}, "
            f"such as {listing(labels.images.name[seen], 3)}. A model is never trained on its test "
            "images, even by way of another; change train.init or --split."
        )
    if (named := learned.maybe_among(test)).any():
        raise HoipipeError(
            f"{start.path}: has learned from images with the names of {named.sum():,} in "
            f"{labels.name}, such as {listing(labels.images.name[named], 3)}, and hoipipe 0.1.0 "
            "did not record whether they are the same. Run `hoipipe export --format model` again "
            "with that model's options, and start from the new file."
        )


def check_zero_shot(start: ModelFile, zero_shot: str) -> None:
    """Refuse a starting model that has learned the classes that this run must never see."""
    own = start.about["settings"]["train.zero_shot"]
    if zero_shot not in ("none", own) and start.vocabulary == hico_vocabulary():
        raise HoipipeError(
            f"{start.path}: was trained with train.zero_shot={own}, so it has learned classes that "
            f"train.zero_shot={zero_shot} holds out; change train.init"
        )
