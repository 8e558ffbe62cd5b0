"""Layouts of label files under a dataset's root, and the PPDM reader that both benchmarks share."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.arrays import looked_up
from hoipipe.data.benchmarks import coco_categories
from hoipipe.data.files import read_json
from hoipipe.data.formats.linked_boxes import LinkedBoxes
from hoipipe.data.split import LabelledInstances, LabelledTriplets, Split
from hoipipe.data.vocabulary import PERSON, Vocabulary

USE_CUSTOM = "For classes of your own, pass --dataset custom."


@dataclass(frozen=True)
class Layout:
    """One way to arrange a dataset's label files, with their reader.

    The files match `pattern`, whose first `*` is the split's name unless `splits` lists it. `read(root,
    split, path)` reads one split. If a file is slow to parse, `parse(path, split)` turns it into JSON
    values that a cache can keep, and `read` gets them as a fourth argument. `holds(path)` tells label
    files from other files that match the pattern.
    """

    pattern: str
    read: Callable[..., Split]
    splits: tuple[str, ...] = ()
    parse: Callable[[Path, str], Any] | None = None
    holds: Callable[[Path], bool] = lambda _: True

    def splits_of(self, path: Path) -> tuple[str, ...]:
        """Return the names of the splits that a matching file labels."""
        parts = map(re.escape, Path(self.pattern).name.split("*"))
        named = re.fullmatch("(.*?)".join(parts), path.name, re.DOTALL)
        return self.splits or (named.groups()[:1] if named else ())

    def matches(self, root: Path, path: Path) -> bool:
        """Return whether a file at `path`, which need not exist, fits the pattern under `root`."""
        pattern = root / self.pattern
        same_folder = os.path.realpath(path.parent) == os.path.realpath(pattern.parent)
        return same_folder and fnmatchcase(path.name, pattern.name)

    def find(self, root: Path) -> Iterator[tuple[str, Path]]:
        """Yield the name and the file of each split that this layout has under `root`."""
        for path in filter(self.holds, sorted(root.glob(self.pattern))):
            for name in self.splits_of(path):
                yield name, path


def read_ppdm(
    path: Path, vocabulary: Vocabulary, actions: dict[int, int]
) -> tuple[list[str], LabelledInstances, LabelledTriplets]:
    """Read the image names and labels of a file in PPDM's layout. Boxes are left as the file has them.

    `actions` maps the file's verb ids to positions in the vocabulary's actions.
    """
    stored = read_json(path, "PPDM or QPIC labels in JSON")
    linked = LinkedBoxes.of(path, stored, "annotations", "hoi_annotation")
    coco = coco_categories()
    category_of = dict(zip(coco, vocabulary.object_positions(coco.values()).tolist(), strict=True))
    numbers = linked.boxes.whole_numbers("category_id", quoted=True)
    category = looked_up(numbers, category_of)
    action = looked_up(linked.verb, actions)
    linked.boxes.refuse(
        category < 0, lambda row: f"category_id {numbers[row]} is none of COCO's ids. {USE_CUSTOM}"
    )
    linked.pairs.refuse(
        action < 0,
        lambda row: (
            f"category_id {linked.verb[row]} is none of the benchmark's verbs. {USE_CUSTOM}"
        ),
    )
    is_person = category == vocabulary.object_positions([PERSON])[0]
    instances = LabelledInstances(
        image=linked.boxes.parent,
        box=linked.box,
        category=category,
        labelled=is_person,
        crowd=np.zeros_like(is_person),
    )
    triplets = LabelledTriplets(linked.pairs.parent, action, linked.human, linked.target)
    return list(linked.names), instances, triplets
