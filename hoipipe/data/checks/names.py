"""Whether a source of boxes calls the objects what the labels call them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import PERSON, common_name, join_objects

CLOSE_IOU = 0.7  # a box this close to a labelled one is of that very thing
COMMON = 10  # an object that is labelled this often is not missed every time by chance


class Renaming(NamedTuple):
    """A labelled object that a source finds, and nearly always gives another name."""

    labelled: str
    called: str
    boxes: int


def label_counts(split: Split) -> dict[str, int]:
    """How many boxes of each object take part in a triplet, people included."""
    counts = np.bincount(split.instances.category[split.paired]).tolist()
    return {split.vocabulary.objects[row]: count for row, count in enumerate(counts) if count}


def unnamed_objects(split: Split, offered: Sequence[str], complete: bool) -> list[str]:
    """The labelled objects that are not among `offered`.

    Where those may be only some of the source's names, a rare object may just never have been found.
    """
    counts = label_counts(split)
    lacking = [
        name for name, row in zip(counts, join_objects(counts, offered), strict=True) if row < 0
    ]
    return [name for name in lacking if complete or counts[name] >= COMMON]


def _names_given(
    split: Split, row: int, boxes: np.ndarray, names: np.ndarray
) -> list[tuple[str, str]]:
    """For each labelled thing of one image that a box lies on: its name, and that box's."""
    rows = split.instance_rows(row)
    own = np.array([common_name(name) for name in split.category_names[rows]], object)
    given = np.array([common_name(name) for name in names], object)
    overlap = iou_matrix(split.instances.box[rows], boxes)
    agrees = (own[:, None] == given) & (overlap >= MATCH_IOU)
    overlap[:, agrees.any(0)] = 0  # a rider's box says nothing of what the horse is called
    found = []
    for thing in np.flatnonzero(split.paired[rows]):
        if agrees[thing].any():
            found.append((own[thing], own[thing]))
        elif overlap[thing].max(initial=0) >= CLOSE_IOU:
            found.append((own[thing], given[overlap[thing].argmax()]))
    return found


def renamed_objects(
    split: Split,
    detections: Iterable[tuple[int, np.ndarray, np.ndarray]],
    ignored: Sequence[str],
    stated: bool,
) -> list[Renaming]:
    """The objects that a source keeps giving another name, if they are too many for honest confusion.

    `detections` are images' rows with their boxes and names. More must be wrong where the names
    are `stated`, and not just assumed to be COCO's.
    """
    votes = defaultdict[str, Counter[str]](Counter)
    for row, boxes, names in detections:
        for labelled, called in _names_given(split, row, boxes, names):
            votes[labelled][called] += 1
    for name in ignored:
        votes.pop(common_name(name), None)
    renamed = []
    for labelled, names_given in votes.items():
        ((called, count),), total = names_given.most_common(1), names_given.total()
        if count >= max(2, 0.8 * total) and names_given[labelled] <= 0.05 * total:
            renamed.append(Renaming(labelled, called, count))
    found = sum(given.total() for labelled, given in votes.items() if labelled != PERSON)
    wrong = sum(renaming.boxes for renaming in renamed)
    if stated:
        too_many = wrong >= 3 and wrong > found / 2
    else:
        one_common = any(renaming.boxes >= max(COMMON, found / 20) for renaming in renamed)
        too_many = one_common or (wrong >= 3 and wrong >= found / 4)
    return sorted(renamed, key=lambda renaming: -renaming.boxes) if too_many else []
