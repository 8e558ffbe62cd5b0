"""Facts about the public benchmarks: their properties, class tables, id lists and COCO's skeleton."""

import csv
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.vocabulary import Vocabulary

TABLES = Path(__file__).with_name("published")
KEYPOINTS = 17
# fmt: off
SKELETON = (
    (15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7), (6, 8),
    (7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6),
)
# fmt: on
# For each keypoint, the one that takes its place in a mirror
OTHER_SIDE = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]


@dataclass(frozen=True)
class Benchmark:
    """The benchmark that a split belongs to.

    A `published` benchmark has a fixed list of classes, labels that are known to be in pixels, and file
    names that are unique without their folders. With `reuses_image_numbers`, an image id is unique only
    within its split.
    """

    name: str
    published: bool
    reuses_image_numbers: bool = False


VCOCO = Benchmark("vcoco", published=True)
HICODET = Benchmark("hicodet", published=True, reuses_image_numbers=True)
CUSTOM = Benchmark("custom", published=False)  # a user's own labels or photographs


def _table(name: str) -> Any:
    return json.loads((TABLES / f"{name}.json").read_bytes())


@cache
def coco_categories() -> dict[int, str]:
    """Return COCO's 80 category names by their ids, which run from 1 to 90."""
    return {int(number): name for number, name in _table("coco_categories").items()}


@cache
def vcoco_vocabulary() -> Vocabulary:
    """Return V-COCO's 26 agent and 25 role classes, with the categories allowed in each role."""
    names = list(coco_categories().values())
    actions: list[tuple[str, str]] = []
    combinations = []
    for verb, roles in _table("vcoco_actions").items():
        combinations.append((len(actions), -1))
        actions.append((verb, "agent"))
        for role, allowed in roles.items():
            combinations += [(len(actions), names.index(name)) for name in allowed or names]
            actions.append((verb, role))
    return Vocabulary(tuple(actions), tuple(names), tuple(combinations), by_object=False)


def vcoco_unleaked_ids() -> list[int]:
    """Return the ids of V-COCO's test images in COCO val2017, which detectors do not train on."""
    return list(_table("vcoco_test_in_val2017"))


@cache
def _hico_rows() -> list[dict[str, str]]:
    return list(csv.DictReader((TABLES / "hico_classes.csv").read_text("utf-8").splitlines()))


@cache
def hico_vocabulary() -> Vocabulary:
    """Return HICO-DET's vocabulary: names in alphabetical order, 600 classes in the official one."""
    rows = _hico_rows()
    verbs = sorted({row["verb"] for row in rows})
    objects = sorted({row["object"] for row in rows})
    classes = tuple((verbs.index(row["verb"]), objects.index(row["object"])) for row in rows)
    actions = tuple((verb, "obj") for verb in verbs)
    return Vocabulary(actions, tuple(objects), classes, by_object=True)


def hico_rare() -> np.ndarray:
    """Return a mask (600,) of the rare classes, which have under 10 official training pairs."""
    return np.array([row["rare"] == "1" for row in _hico_rows()])


def hico_unseen(split: str) -> np.ndarray:
    """Return a mask (600,) of the classes that the zero-shot split of this name hides."""
    return np.isin(np.arange(len(_hico_rows())), _table("hico_unseen")[split])


def hico_empty_test_images() -> dict[str, list[int]]:
    """Return the sizes, by file name, of the 112 test images that have no visible pair."""
    return dict(_table("hico_empty_test_images"))
