"""The JSON layout that PPDM introduced, and that QPIC uses for both benchmarks."""

from pathlib import Path

import numpy as np

from hoipipe.data.files import read_json
from hoipipe.data.published_lists import coco_categories
from hoipipe.data.split import LabelledInstances, LabelledTriplets
from hoipipe.data.vocabulary import PERSON, Vocabulary
from hoipipe.errors import reading


def read_ppdm(
    path: Path, vocabulary: Vocabulary, actions: dict[int, int]
) -> tuple[list[str], LabelledInstances, LabelledTriplets]:
    """Image names and labels, with boxes as the file has them. `actions` maps its verb ids."""
    entries = read_json(path, "PPDM or QPIC labels in JSON")
    coco = coco_categories()
    categories = dict(zip(coco, vocabulary.object_positions(coco.values()).tolist(), strict=True))
    boxes: list[list[float]] = []
    notes, links = [], []
    with reading(path, "PPDM or QPIC labels"):
        for image, entry in enumerate(entries):
            first, count = len(boxes), len(entry["annotations"])
            for note in entry["annotations"]:
                boxes.append(note["bbox"])
                notes.append((image, categories[int(note["category_id"])]))
            for link in entry["hoi_annotation"]:
                human, target = int(link["subject_id"]), int(link["object_id"])
                if not (0 <= human < count and -1 <= target < count):
                    raise ValueError(f"a pair of {entry['file_name']} names a box that it lacks")
                action = actions[int(link["category_id"])]
                links.append((image, action, first + human, first + target if target >= 0 else -1))
        owner, category = np.array(notes, int).reshape(-1, 2).T
        people = category == vocabulary.object_positions([PERSON])[0]
        corners = np.array(boxes, np.float64).reshape(-1, 4)
        instances = LabelledInstances(owner, corners, category, people, np.zeros_like(people))
        triplets = LabelledTriplets(*np.array(links, int).reshape(-1, 4).T)
        return [entry["file_name"] for entry in entries], instances, triplets
