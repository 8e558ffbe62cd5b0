"""COCO results files, as Ultralytics and SAHI also write them: boxes, masks and keypoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import object_array
from hoipipe.data.benchmarks import KEYPOINTS
from hoipipe.data.boxes import from_xywh
from hoipipe.data.formats.detections.results_file import (
    Detections,
    Numbering,
    ResultsFile,
    category_names,
    check_detections,
    coco_numbering,
)
from hoipipe.data.formats.entries import Entries
from hoipipe.data.formats.joining import ImageKey
from hoipipe.data.formats.triplet_table import image_name
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError

COCO_IDS = "COCO's ids, which run from 1 to 90 with gaps"


def _rows_with(values: Sequence[Any]) -> np.ndarray:
    return np.flatnonzero(np.fromiter(map(bool, values), bool, len(values)))


def _boxes(entries: Entries) -> np.ndarray:
    """Return each entry's box as corners (N, 4), or NaN if it has none."""
    rows = _rows_with(entries.optional("bbox"))
    boxed = entries.take(rows)
    sized = boxed.numbers("bbox", 4)
    boxed.refuse(
        (sized[:, 2:] < 0).any(1), lambda _: "bbox is x, y, width, height, and its size is negative"
    )
    box = np.full((len(entries), 4), np.nan)
    box[rows] = from_xywh(sized)
    return box


def _check_polygons(entries: Entries, box: np.ndarray) -> None:
    """Raise if a segmentation's polygons are malformed, or are not in pixels."""
    masks = entries.values("segmentation")
    rows = np.flatnonzero([isinstance(mask, list) for mask in masks])
    outlined = entries.take(rows)
    polygons = outlined.children("segmentation", "polygon")
    polygons.typed(polygons.items, "it", {list}, "a list; give a list of polygons, or an RLE")
    values = polygons.children(None, "value")
    largest = np.full(len(rows), -np.inf)
    np.maximum.at(largest, polygons.parent[values.parent], values.as_numbers(values.items, "it"))
    shorter_side = (box[rows, 2:] - box[rows, :2]).min(1)
    outlined.refuse(
        np.isfinite(largest) & (largest <= 1) & (shorter_side > 2),
        lambda _: "its polygons are in shares of the image, 0 to 1; give them in pixels",
    )


def _check_keypoints(entries: Entries) -> None:
    flat = [np.array(pose, object).ravel().tolist() for pose in entries.values("keypoints")]
    entries.as_numbers(flat, "keypoints", 3 * KEYPOINTS)


def _images(entries: Entries, file_names: dict[int, str]) -> tuple[list[ImageKey], np.ndarray]:
    """Return the file's distinct image names or ids, and each entry's position among them.

    Ids are replaced by `file_names`, if that has them all.
    """
    given = entries.optional("file_name", "image_id")
    entries.typed(given, "its image", {str, int, float}, "a name or a number")
    distinct = dict.fromkeys(given)
    if not distinct.keys() <= file_names.keys():
        file_names = {}
    position: dict[ImageKey, int] = {}
    for spelling in distinct:
        key = file_names.get(spelling, spelling)
        key = image_name(key) if isinstance(key, str) else key
        distinct[spelling] = position.setdefault(key, len(position))
    return list(position), np.fromiter(map(distinct.__getitem__, given), int, len(given))


def _categories(
    entries: Entries, field: str, numbering: Numbering | None
) -> tuple[np.ndarray, bool]:
    """Return each entry's category name, and whether any came as a number. Poses are people's."""
    both = zip(entries.optional("category"), entries.optional("category_name"), strict=True)
    given = object_array([name if name and type(name) is str else other for name, other in both])
    rows = np.flatnonzero([not (name and type(name) is str) for name in given])
    if field == "keypoints":
        given[rows] = PERSON
        return given, False
    unnamed = entries.take(rows)
    numbers = unnamed.as_whole_numbers(unnamed.optional("category", "category_id"), "category_id")
    given[rows] = category_names(unnamed, numbers, numbering, coco_numbering(), COCO_IDS)
    return given, len(rows) > 0


def read_coco_results(
    path: Path, stored: Any, field: str, numbering: Numbering | None
) -> ResultsFile:
    """Read the entries that have `field` from parsed JSON. `numbering` defaults to COCO's ids."""
    if not isinstance(stored, list):
        raise HoipipeError(f"{path}: COCO results are a list, with an entry per detection")
    every = Entries(stored, path)
    entries = every.take(_rows_with(every.optional(field)))
    box = _boxes(entries)
    score = entries.numbers("score") if field == "bbox" else np.ones(len(entries))
    check_detections(entries, box, score)
    if field == "segmentation":
        _check_polygons(entries, box)
    if field == "keypoints":
        _check_keypoints(entries)
    # SAHI's ids are those of the COCO dataset that it was given, whatever the files are called.
    is_sahis = len(entries) > 0 and "category_name" in entries.items[0]
    images, image = _images(entries, dict(numbering.images) if numbering and is_sahis else {})
    category, numbered = _categories(entries, field, numbering)
    value = None if field == "bbox" else object_array(entries.values(field))
    detections = Detections(image, box, score, category, value)
    return ResultsFile(images, detections, numbered, sized=True, numbered_names=not is_sahis)
