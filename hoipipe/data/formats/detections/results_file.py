"""Detections from a results file of any format, and the numberings that name their categories."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import AlignedArrays, looked_up, object_array
from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.files import read_json
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.joining import ImageKey, ImageKeys
from hoipipe.data.vocabulary import common_name
from hoipipe.errors import HoipipeError, listing, reading

COCO = "coco"
HICODET = "hicodet"
EXPECTED = "a YOLO data.yaml with `names`, or JSON with COCO's `categories` or a list of `objects`"


@dataclass(frozen=True)
class Numbering:
    """A detector's categories, as (number, name) pairs.

    With `places`, the numbers are list indices, which YOLO's tools write from 0 or from 1. `images` are
    the ids and file names of a COCO dataset, to which SAHI's results refer.
    """

    categories: tuple[tuple[int, str], ...]
    places: bool = False
    images: tuple[tuple[int, str], ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.categories]

    def for_file(self, numbers: Collection[Any]) -> dict[int, str]:
        """Return names by number for a file that uses `numbers`. Indices start at 1 unless it has 0."""
        first = 1 if self.places and 0 not in numbers else 0
        return {first + number: name for number, name in self.categories}


def coco_numbering() -> Numbering:
    """Return COCO's 80 categories under their ids, from 1 to 90."""
    return Numbering(tuple(coco_categories().items()))


def hicodet_numbering() -> Numbering:
    """Return COCO's 80 categories numbered from 0 in alphabetical order, as in HICO-DET."""
    return Numbering(tuple(enumerate(sorted(coco_categories().values()))))


def are_coco_categories(names: Iterable[str]) -> bool:
    """Return whether all these objects are among COCO's 80 categories."""
    return set(map(common_name, names)) <= set(coco_categories().values())


def _read_yolo(path: Path) -> Numbering:
    import yaml

    with reading(path, EXPECTED):
        stored = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all text: `no` is a name here
        names = stored.get("names") if isinstance(stored, dict) else None
        if not isinstance(names, list | dict):
            raise ValueError("it has no list of names")
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return Numbering(tuple((int(number), str(name)) for number, name in numbered), places=True)


def _objects_in(stored: Any) -> list[str]:
    objects = stored.get("objects") if isinstance(stored, dict) else None
    return list(map(str, objects)) if isinstance(objects, list) else []


def listed_objects(labels: Path) -> list[str]:
    """Return the `objects` of a label file in fredzzhang's layout, or [] for any other file."""
    return _objects_in(read_json(labels, "labels in JSON")) if labels.suffix == ".json" else []


def _read_json_names(path: Path) -> Numbering:
    stored = read_json(path, EXPECTED)
    with reading(path, EXPECTED):
        if (objects := _objects_in(stored)) and "categories" not in stored:
            return Numbering(tuple(enumerate(objects)))
        entries = stored["categories"] if isinstance(stored, dict) else stored
        images = stored.get("images", ()) if isinstance(stored, dict) else ()
        return Numbering(
            categories=tuple((int(entry["id"]), str(entry["name"])) for entry in entries),
            images=tuple((image["id"], image["file_name"]) for image in images),
        )


def read_numbering(source: str) -> Numbering | None:
    """Read the numbering that `detect.categories` names. Return None if the setting is empty."""
    if not source:
        return None
    if source == COCO:
        return coco_numbering()
    if source == HICODET:
        return hicodet_numbering()
    path = Path(source).expanduser()
    numbering = _read_json_names(path) if path.suffix.lower() == ".json" else _read_yolo(path)
    if len(dict(numbering.categories)) < len(numbering.categories):
        raise HoipipeError(f"{path}: gives one number to two categories; change detect.categories")
    return numbering


def category_names(
    entries: Entries,
    numbers: np.ndarray,
    stated: Numbering | None,
    usual: Numbering,
    description: str,
) -> np.ndarray:
    """Return each entry's category name, by the numbering that the user `stated` or else the `usual`.

    `description` describes the usual numbering, for the error about an unknown number.
    """
    names = (stated or usual).for_file(set(np.unique(numbers).tolist()))
    rows = looked_up(numbers, {number: row for row, number in enumerate(names)})
    if stated:
        cause = f"is not in detect.categories, whose numbers for this file are {listing(names)}"
    else:
        cause = (
            f"is not one of {description}. For another numbering, set detect.categories to the "
            "detector's data.yaml or categories"
        )
    entries.refuse(rows < 0, lambda row: f"category_id {numbers[row]} {cause}")
    return np.asarray(object_array(list(names.values()))[rows])


@dataclass(frozen=True)
class Detections(AlignedArrays):
    """Detected instances, one to a row."""

    image: np.ndarray  # a position in the file's `images`
    box: np.ndarray  # (N, 4) x1, y1, x2, y2; NaN for a mask or a pose that came with none
    score: np.ndarray
    category: np.ndarray  # names
    value: np.ndarray | None = None  # the mask or the pose as COCO writes it, if that was read


@dataclass(frozen=True)
class ResultsFile:
    """The detections of a file or folder, and the names or ids that it has for its `images`.

    `numbered` says that some came with a category number and no name, and `sized` that boxes came as x,
    y, width, height. `numbered_names` is passed to `ImageKeys`. `objects` is the labels' list of
    objects, if that gave the categories their names.
    """

    images: Sequence[ImageKey]
    detections: Detections
    numbered: bool
    sized: bool = False
    numbered_names: bool = True
    objects: tuple[str, ...] = ()

    @cached_property
    def _rows(self) -> dict[ImageKey, np.ndarray]:
        order = np.argsort(self.detections.image, kind="stable")
        edges = self.detections.image[order].searchsorted(np.arange(len(self.images) + 1)).tolist()
        return {key: order[edges[n] : edges[n + 1]] for n, key in enumerate(self.images)}

    @cached_property
    def keys(self) -> ImageKeys:
        """The file's `images`, for lookup by the labels' image names and ids."""
        return ImageKeys(self._rows, self.numbered_names)

    def of(self, name: str, number: int) -> Detections:
        """Return the detections of the image with this name and benchmark id."""
        keys = self.keys.of(name, number)
        return self.detections[self._rows[keys[0]] if keys else slice(0)]

    @property
    def names(self) -> list[str]:
        """The sorted names of the categories that occur in the file."""
        return sorted(set(self.detections.category))


def check_detections(entries: Entries, box: np.ndarray, score: np.ndarray) -> None:
    """Raise for an entry whose box is reversed, or whose score is not from 0 to 1."""
    entries.refuse(
        (box[:, 2:] < box[:, :2]).any(1),
        lambda row: f"the box {box[row].tolist()} is reversed; here it is x1, y1, x2, y2",
    )
    entries.refuse(
        (score < 0) | (score > 1),
        lambda row: f"the score is {score[row]:g}, not a number from 0 to 1",
    )
