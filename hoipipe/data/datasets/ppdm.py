"""The JSON layout that PPDM introduced, and that QPIC uses for both benchmarks."""

from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.data.files import read_json
from hoipipe.data.published_lists import coco_categories
from hoipipe.data.split import LabelledInstances, LabelledTriplets
from hoipipe.data.vocabulary import PERSON, Vocabulary
from hoipipe.errors import reading


def _pair_rows(pair: dict[str, Any], entry: dict[str, Any], rows: range) -> tuple[int, int]:
    """The rows of a pair's person and object (-1 for none), among the `rows` of its image's boxes."""
    human = int(pair["subject_id"])
    target = int(pair["object_id"])
    if not (0 <= human < len(rows) and -1 <= target < len(rows)):
        raise ValueError(f"a pair of {entry['file_name']} names a box that it lacks")
    if target < 0:
        return rows[human], -1
    return rows[human], rows[target]


def read_ppdm(
    path: Path, vocabulary: Vocabulary, actions: dict[int, int]
) -> tuple[list[str], LabelledInstances, LabelledTriplets]:
    """A PPDM file's image names and labels, with boxes as the file has them.

    `actions` maps its verb ids to positions in the vocabulary's actions.
    """
    entries = read_json(path, "PPDM or QPIC labels in JSON")
    coco = coco_categories()
    category_of = dict(zip(coco, vocabulary.object_positions(coco.values()).tolist(), strict=True))
    boxes: list[list[float]] = []
    instance_rows = []  # image, category
    triplet_rows = []  # image, action, human, object
    with reading(path, "PPDM or QPIC labels"):
        for image, entry in enumerate(entries):
            annotations = entry["annotations"]
            rows = range(len(boxes), len(boxes) + len(annotations))
            for annotation in annotations:
                boxes.append(annotation["bbox"])
                instance_rows.append((image, category_of[int(annotation["category_id"])]))
            for pair in entry["hoi_annotation"]:
                human, target = _pair_rows(pair, entry, rows)
                triplet_rows.append((image, actions[int(pair["category_id"])], human, target))
        instance_image, category = np.array(instance_rows, int).reshape(-1, 2).T
        is_person = category == vocabulary.object_positions([PERSON])[0]
        instances = LabelledInstances(
            image=instance_image,
            box=np.array(boxes, np.float64).reshape(-1, 4),
            category=category,
            labelled=is_person,
            crowd=np.zeros_like(is_person),
        )
        triplets = LabelledTriplets(*np.array(triplet_rows, int).reshape(-1, 4).T)
        return [entry["file_name"] for entry in entries], instances, triplets
