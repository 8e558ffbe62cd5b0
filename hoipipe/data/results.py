"""COCO results files: other people's boxes, masks and keypoints."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.facts import coco_categories
from hoipipe.data.files import read_json
from hoipipe.data.table import image_name
from hoipipe.errors import HoipipeError

KEYPOINTS = 17
# fmt: off
SKELETON = (
    (15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7), (6, 8),
    (7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6),
)
# fmt: on
Entry = dict[str, Any]


@dataclass(frozen=True)
class ResultsFile:
    """Entries by image. An image is known by its benchmark id, its name, or its name's stem."""

    by_image: dict[int | str, list[Entry]]

    def of(self, name: str, number: int) -> list[Entry]:
        name = image_name(name)
        keys = (name, name.rpartition(".")[0], number, str(number))
        return next((self.by_image[key] for key in keys if key in self.by_image), [])


def is_results_file(source: str) -> bool:
    return source.lower().endswith(".json")


def _finite(values: Any, count: int, what: str) -> None:
    if len(values) != count or not all(math.isfinite(value) for value in values):
        raise ValueError(f"{what} must be {count} finite number{'s' * (count > 1)}")


def _checked(entry: Entry, field: str) -> Entry:
    """The entry, with its category as a name."""
    name = entry.get("category") or coco_categories().get(entry["category_id"])
    if name is None:
        raise ValueError(
            f"category_id {entry['category_id']!r} is not one of COCO's ids, which run from 1 to "
            '90 with gaps; for other numberings give each entry a "category" name'
        )
    if "bbox" in entry:
        _finite(entry["bbox"], 4, "bbox")
        if min(entry["bbox"][2:]) < 0:
            raise ValueError("bbox is x, y, width, height, and its size is negative")
    if field == "bbox" and not 0 <= entry["score"] <= 1:
        raise ValueError(f"the score {entry['score']} is not between 0 and 1")
    if field == "keypoints":
        _finite(np.ravel(entry[field]), 3 * KEYPOINTS, "keypoints")
    return entry | {"category": str(name)}


@lru_cache(maxsize=4)
def read_results(path: Path, field: str, _version: tuple[int, ...]) -> ResultsFile:
    """The entries that have `field`. `_version` keeps a changed file from being remembered."""
    entries = read_json(path, "COCO results in JSON")
    if not isinstance(entries, list):
        raise HoipipeError(f"{path}: COCO results are a list, with an entry per detection")
    by_image = defaultdict(list)
    for number, entry in enumerate(entries, 1):
        try:
            if entry.get(field):
                image = entry.get("file_name", entry.get("image_id"))
                if image is None:
                    raise KeyError("image_id")
                image = image_name(image) if isinstance(image, str) else image
                by_image[image].append(_checked(entry, field))
        except KeyError as error:
            raise HoipipeError(f"{path}, entry {number}: lacks {error}") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise HoipipeError(f"{path}, entry {number}: {error}") from None
    return ResultsFile(dict(by_image))
