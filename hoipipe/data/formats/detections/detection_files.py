"""Recognising and reading a file or folder of detections: COCO results, JSON per image, or a pickle.

The pickled detections of iCAN, TIN, DRG and VCL: `{image number: [detection, ...]}`.

A detection is the image's number, "Human" or "Object", the box, an unused value, the category from 1
to 80 in COCO's order, and the score. Boxes are pixel-inclusive, as Detectron's are.
"""

from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.boxes import from_inclusive
from hoipipe.data.files import file_version, read_json
from hoipipe.data.formats.detections.coco_results import read_coco_results
from hoipipe.data.formats.detections.per_image_json import read_per_image_json
from hoipipe.data.formats.detections.results_file import (
    Detections,
    Numbering,
    ResultsFile,
    category_names,
    check_detections,
)
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.file_types import kind_of_file
from hoipipe.data.formats.safe_pickle import read_pickle
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError

HUMAN_MARK = "Human"
SPLIT = "{split}"  # in a path, stands for each split's name


def has_drg_detections(stored: dict[Any, Any]) -> bool:
    """Return whether a pickled dict by image holds detections, judging by its first entry."""
    first = next((rows[0] for rows in stored.values() if isinstance(rows, list) and rows), None)
    return isinstance(first, list | tuple) and len(first) > 1 and isinstance(first[1], str)


def read_drg_pickle(path: Path, stored: Any, numbering: Numbering | None) -> ResultsFile:
    """Read the unpickled detections of iCAN, TIN, DRG and VCL: `{image number: [detection, ...]}`.

    A detection is the image's number, "Human" or "Object", the box, an unused value, the category from
    1 to 80 in COCO's order, and the score. Boxes are pixel-inclusive, as Detectron's are.
    """
    if not (isinstance(stored, dict) and has_drg_detections(stored)):
        raise HoipipeError(
            f"{path}: is not a pickle of detections as DRG's: a dict by image number, of lists of "
            "[number, 'Human' or 'Object', box, NaN, category, score]"
        )
    keys = list(stored)
    images = Entries(list(stored.values()), path, lambda row: f"image {keys[row]}")
    images.typed(keys, "its key", {int, str}, "a number or a name")
    entries = images.children(None, "detection")
    marks = entries.typed(entries.values(1, "its kind"), "its kind", {str}, "'Human' or 'Object'")
    box = entries.as_numbers(entries.values(2, "a box"), "the box", 4)
    numbers = entries.as_whole_numbers(entries.values(4, "a category"), "the category")
    score = entries.as_numbers(entries.values(5, "a score"), "the score")
    box = from_inclusive(box)
    check_detections(entries, box, score)
    in_order = Numbering(tuple(enumerate(coco_categories().values(), 1)))
    category = category_names(entries, numbers, numbering, in_order, "1 to 80, in COCO's order")
    entries.refuse(
        (np.array(marks, object) == HUMAN_MARK) & (category != PERSON),
        lambda row: (
            f"is marked {HUMAN_MARK!r}, but its category, {numbers[row]}, is {category[row]}. "
            "Set detect.categories to the detector's numbering"
        ),
    )
    return ResultsFile(keys, Detections(entries.parent, box, score, category), numbered=True)


@lru_cache(maxsize=4)
def _read(
    path: Path,
    field: str,
    numbering: Numbering | None,
    objects: tuple[str, ...],
    _version: Hashable,
) -> ResultsFile:
    if not (path.is_dir() or kind_of_file(path) == "pickle"):
        return read_coco_results(path, read_json(path, "COCO results in JSON"), field, numbering)
    if field != "bbox":
        raise HoipipeError(f"{path}: is read only for boxes; give {field} as COCO results in JSON")
    if path.is_dir():
        return read_per_image_json(path, numbering, objects)
    return read_drg_pickle(path, read_pickle(path, "a pickle of detections"), numbering)


def read_results(
    path: Path, field: str, numbering: Numbering | None, objects: tuple[str, ...] = ()
) -> ResultsFile:
    """Read and check the detections that have `field`: `bbox`, `segmentation` or `keypoints`.

    Without a `numbering`, category numbers are the format's usual ones. For a folder, they may be
    indices into `objects`, the labels' own list.
    """
    return _read(path, field, numbering, objects, file_version(path))
