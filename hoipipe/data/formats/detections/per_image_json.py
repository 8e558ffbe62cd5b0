"""A folder with a JSON file of detections per image, named as the image is.

A file is fredzzhang/hicodet's `boxes`, `scores` and `labels`; or the list of Ultralytics' `to_json`.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hoipipe.data.arrays import object_array
from hoipipe.data.files import json_files, read_json
from hoipipe.data.formats.detections.results_file import (
    COCO,
    HICODET,
    Detections,
    Numbering,
    ResultsFile,
    category_names,
    check_detections,
    hicodet_numbering,
)
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.triplet_table import image_name
from hoipipe.data.vocabulary import PERSON, join_objects
from hoipipe.errors import HoipipeError

ALPHABETICAL_PERSON = 49
OTHER_PERSONS = {0: "a data.yaml with its names", 1: f"{COCO}, or its data.yaml or categories"}


def _images_with(number: int, image: np.ndarray, numbers: np.ndarray) -> int:
    return len(np.unique(image[numbers == number]))


def _check_alphabetical(folder: Path, image: np.ndarray, numbers: np.ndarray) -> None:
    """Raise if another numbering's person is in more images than HICO-DET's person, 49, is."""
    images_with = partial(_images_with, image=image, numbers=numbers)
    other = max(OTHER_PERSONS, key=images_with)
    if images_with(other) > images_with(ALPHABETICAL_PERSON):
        raise HoipipeError(
            f"{folder}: the label {other} is in {images_with(other):,} images, and "
            f"{ALPHABETICAL_PERSON}, which is a person in HICO-DET's alphabetical order, in "
            f"{images_with(ALPHABETICAL_PERSON):,}. If people are {other}, set detect.categories to "
            f"{OTHER_PERSONS[other]}; if not, to {HICODET}."
        )


def _are_indices_into(objects: tuple[str, ...], image: np.ndarray, numbers: np.ndarray) -> bool:
    """Return whether the numbers index `objects`: its person is in no fewer images than HICO-DET's."""
    images_with = partial(_images_with, image=image, numbers=numbers)
    person = int(join_objects([PERSON], objects)[0])
    return person >= 0 and images_with(person) >= images_with(ALPHABETICAL_PERSON)


def _read_fredzzhang(
    files: Entries, folder: Path, numbering: Numbering | None, objects: tuple[str, ...]
) -> tuple[Detections, tuple[str, ...]]:
    """Read fredzzhang's form. Return the detections, and `objects` if that list gave their names."""
    boxes, scores, labels = files.parallel("box", "boxes", "scores", "labels")
    box = boxes.as_numbers(boxes.items, "it", 4)
    score = scores.as_numbers(scores.items, "its score")
    check_detections(boxes, box, score)
    if set(map(type, labels.items)) == {str}:
        return Detections(boxes.parent, box, score, object_array(labels.items)), ()
    numbers = labels.as_whole_numbers(labels.items, "its label")
    if numbering or not _are_indices_into(objects, boxes.parent, numbers):
        objects = ()
    if objects:
        usual = Numbering(tuple(enumerate(objects)))
        description = f"the labels' `objects`, which are 0 to {len(objects) - 1}"
    else:
        usual = hicodet_numbering()
        description = "HICO-DET's, which are 0 to 79 in alphabetical order"
        if not numbering:
            _check_alphabetical(folder, boxes.parent, numbers)
    category = category_names(labels, numbers, numbering, usual, description)
    return Detections(boxes.parent, box, score, category), objects


def _read_ultralytics(files: Entries) -> Detections:
    entries = files.children(None, "entry")
    corners = replace(entries, items=entries.values("box"))
    box = np.stack([corners.numbers(corner) for corner in ("x1", "y1", "x2", "y2")], 1)
    score = entries.numbers("confidence")
    check_detections(entries, box, score)
    names = entries.typed(entries.values("name"), "name", {str}, "text")
    return Detections(entries.parent, box, score, object_array(names))


def read_per_image_json(
    folder: Path, numbering: Numbering | None, objects: tuple[str, ...]
) -> ResultsFile:
    """Read every JSON file under a folder. The first file shows which of the two forms they have.

    Without a `numbering`, category numbers index the labels' `objects`, or else HICO-DET's.
    """
    names = json_files(folder)
    stored = [read_json(folder / name, "an image's detections in JSON") for name in names]
    files = Entries(stored, folder, names.__getitem__)
    images = [image_name(name[: -len(".json")]) for name in names]
    if stored and isinstance(stored[0], list):
        return ResultsFile(images, _read_ultralytics(files), numbered=False)
    detections, objects = _read_fredzzhang(files, folder, numbering, objects)
    return ResultsFile(images, detections, numbered=True, objects=objects)
