"""COCO results files: other people's boxes, masks and keypoints."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.files import file_version, read_json
from hoipipe.data.formats.category_numbers import Numbering, coco_numbering
from hoipipe.data.formats.triplet_table import image_name
from hoipipe.data.skeleton import KEYPOINTS
from hoipipe.data.vocabulary import PERSON
from hoipipe.errors import HoipipeError, listing

Entry = dict[str, Any]
NAME_FIELDS = ("category", "category_name")


@dataclass(frozen=True)
class ResultsFile:
    """A COCO results file: its entries by image, each with its `category` as a name.

    An image is known by its benchmark id, its name, or its name's stem. `numbered` says that some
    entries came with a category number and no name.
    """

    by_image: dict[int | str, list[Entry]]
    numbered: bool

    def key_of(self, name: str, number: int) -> int | str | None:
        """What the file calls an image, or None if it has no entry for it."""
        name = image_name(name)
        keys = (name, name.rpartition(".")[0], number, str(number))
        return next((key for key in keys if key in self.by_image), None)

    def of(self, name: str, number: int) -> list[Entry]:
        """The entries of the image with this name and benchmark id."""
        key = self.key_of(name, number)
        return [] if key is None else self.by_image[key]

    @property
    def names(self) -> list[str]:
        """The categories that occur in it."""
        return sorted(
            {entry["category"] for entries in self.by_image.values() for entry in entries}
        )


def is_results_file(source: str) -> bool:
    """Whether a setting's value names a results file, as its suffix `.json` shows."""
    return source.lower().endswith(".json")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _check_numbers(values: Any, count: int, what: str) -> None:
    if not (isinstance(values, list) and len(values) == count and all(map(_is_number, values))):
        raise ValueError(f"{what} must be {count} finite numbers, not {json.dumps(values):.60}")


def _check_polygons(entry: Entry) -> None:
    """Refuse a segmentation whose polygons are malformed, or are not in pixels."""
    polygons = entry["segmentation"]
    if not all(isinstance(polygon, list) for polygon in polygons):
        raise ValueError("segmentation must be a list of polygons, or an RLE")
    coordinates = [value for polygon in polygons for value in polygon]
    if not all(map(_is_number, coordinates)):
        raise ValueError("a polygon must hold finite numbers only")
    within_one_pixel = coordinates and max(coordinates) <= 1
    shorter_side = min(entry["bbox"][2:]) if "bbox" in entry else 0
    if within_one_pixel and shorter_side > 2:
        raise ValueError("its polygons are in shares of the image, 0 to 1; give them in pixels")


def _check_values(entry: Entry, field: str) -> None:
    """Refuse an entry whose box, or whose value for `field`, is malformed."""
    if "bbox" in entry:
        _check_numbers(entry["bbox"], 4, "bbox")
        if min(entry["bbox"][2:]) < 0:
            raise ValueError("bbox is x, y, width, height, and its size is negative")
    if field == "bbox" and not (_is_number(entry["score"]) and 0 <= entry["score"] <= 1):
        raise ValueError(f"the score is {json.dumps(entry['score']):.60}, not a number from 0 to 1")
    if field == "keypoints":
        _check_numbers(np.array(entry[field], object).ravel().tolist(), 3 * KEYPOINTS, "keypoints")
    if field == "segmentation" and isinstance(entry[field], list):
        _check_polygons(entry)


def _image_key(entry: Entry) -> Any:
    """What an entry calls its image: a name or a number."""
    image = entry.get("file_name") or entry["image_id"]
    if not isinstance(image, str | int | float):
        raise ValueError(f"its image is {json.dumps(image):.60}, not a name or a number")
    return image_name(image) if isinstance(image, str) else image


def _given_name(entry: Entry, field: str) -> str | None:
    """The category that an entry has whatever the numbering. COCO's keypoints are a person's."""
    for name in NAME_FIELDS:
        if isinstance(entry.get(name), str) and entry[name]:
            return str(entry[name])
    return PERSON if field == "keypoints" else None


def _category_number(entry: Entry) -> Any:
    number = entry["category_id"] if entry.get("category") in (None, "") else entry["category"]
    if not _is_number(number):
        raise ValueError(f"category_id is {json.dumps(number):.60}, not a number")
    return number


def _unknown_number(number: Any, names: dict[int, str], stated: bool) -> str:
    """The message for a category number that is not in `names`, which the user may have `stated`."""
    if stated:
        return (
            f"category_id {number} is not in detect.categories, whose numbers for this file are "
            f"{listing(names)}"
        )
    return (
        f"category_id {number} is not one of COCO's ids, which run from 1 to 90 with gaps. For "
        "another numbering, set detect.categories to the detector's data.yaml or categories"
    )


@lru_cache(maxsize=4)
def _read(path: Path, field: str, numbering: Numbering | None, _version: Hashable) -> ResultsFile:
    entries = read_json(path, "COCO results in JSON")
    if not isinstance(entries, list):
        raise HoipipeError(f"{path}: COCO results are a list, with an entry per detection")
    by_image = defaultdict[Any, list[Entry]](list)
    unnamed = []  # these are named last, since the numbering depends on all their numbers
    for place, entry in enumerate(entries, 1):
        try:
            if not isinstance(entry, dict):
                raise ValueError(
                    f"is {json.dumps(entry):.60}, not an object with image_id and {field}"
                )
            if not entry.get(field):
                continue
            image = _image_key(entry)
            _check_values(entry, field)
            name = _given_name(entry, field)
            if not name:
                unnamed.append((place, _category_number(entry), entry))
        except KeyError as error:
            raise HoipipeError(f"{path}, entry {place}: lacks {error}") from None
        except ValueError as error:
            raise HoipipeError(f"{path}, entry {place}: {error}") from None
        entry["category"] = name
        by_image[image].append(entry)
    names = (numbering or coco_numbering()).for_file({number for _, number, _ in unnamed})
    for place, number, entry in unnamed:
        if number not in names:
            cause = _unknown_number(number, names, stated=numbering is not None)
            raise HoipipeError(f"{path}, entry {place}: {cause}")
        entry["category"] = names[number]
    return ResultsFile(dict(by_image), numbered=bool(unnamed))


def read_coco_results(path: Path, field: str, numbering: Numbering | None) -> ResultsFile:
    """Read and check the entries of a results file that have `field`.

    That is `bbox`, `segmentation` or `keypoints`. Without a `numbering`, category numbers are COCO's.
    """
    return _read(path, field, numbering, file_version(path))
