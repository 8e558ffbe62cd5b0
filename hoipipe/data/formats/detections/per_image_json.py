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
    """Refuse labels in which another numbering's person is in more images than HICO-DET's."""
    images_with = partial(_images_with, image=image, numbers=numbers)
    other = max(OTHER_PERSONS, key=images_with)
    if images_with(other) > images_with(ALPHABETICAL_PERSON):
        raise HoipipeError(
            f"{folder}: the label {other} is in {images_with(other):,} images, and "
            f"{ALPHABETICAL_PERSON}, which is a person in HICO-DET's alphabetical order, in "
            f"{images_with(ALPHABETICAL_PERSON):,}. If people are {other}, set detect.categories to "
            f"{OTHER_PERSONS[other]}; if not, to {HICODET}."
        )


def _index_objects(objects: tuple[str, ...], image: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether the numbers are places in `objects`: its person is in as many images as HICO-DET's."""
    images_with = partial(_images_with, image=image, numbers=numbers)
    person = int(join_objects([PERSON], objects)[0])
    return person >= 0 and images_with(person) >= images_with(ALPHABETICAL_PERSON)


def _of_lists(
    files: Entries, folder: Path, numbering: Numbering | None, objects: tuple[str, ...]
) -> tuple[Detections, tuple[str, ...]]:
    """The detections; and the labels' `objects`, if those named them."""
    boxes, scores, labels = files.side_by_side("box", "boxes", "scores", "labels")
    box = boxes.as_numbers(boxes.items, "it", 4)
    score = scores.as_numbers(scores.items, "its score")
    check_detections(boxes, box, score)
    if set(map(type, labels.items)) == {str}:
        return Detections(boxes.parent, box, score, object_array(labels.items)), ()
    numbers = labels.as_whole_numbers(labels.items, "its label")
    if numbering or not _index_objects(objects, boxes.parent, numbers):
        objects = ()
    if objects:
        usual = Numbering(tuple(enumerate(objects)))
        whose = f"the labels' `objects`, which are 0 to {len(objects) - 1}"
    else:
        usual = hicodet_numbering()
        whose = "HICO-DET's, which are 0 to 79 in alphabetical order"
        if not numbering:
            _check_alphabetical(folder, boxes.parent, numbers)
    category = category_names(labels, numbers, numbering, usual, whose)
    return Detections(boxes.parent, box, score, category), objects


def _of_ultralytics(files: Entries) -> Detections:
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
    """Read every JSON file under a folder. The first one shows which of the two forms they have.

    Without a `numbering`, numbers are places in the labels' own `objects`, or in HICO-DET's.
    """
    names = json_files(folder)
    stored = [read_json(folder / name, "an image's detections in JSON") for name in names]
    files = Entries(stored, folder, names.__getitem__)
    images = [image_name(name[: -len(".json")]) for name in names]
    if stored and isinstance(stored[0], list):
        return ResultsFile(images, _of_ultralytics(files), numbered=False)
    detections, objects = _of_lists(files, folder, numbering, objects)
    return ResultsFile(images, detections, numbered=True, objects=objects)
