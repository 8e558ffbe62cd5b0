"""Checks that detections and predictions name and number their categories as the labels do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoipipe.data.arrays import best_of_runs, join
from hoipipe.data.boxes import MATCH_IOU, iou, iou_matrix
from hoipipe.data.checks.units import TRUST, sample_images
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.vocabulary import PERSON, common_name, join_objects
from hoipipe.errors import HoipipeError

CLOSE_IOU = 0.7  # a box this close to a labelled one is of that very thing
COMMON = 10  # an object that is labelled this often is not missed every time by chance
MIN_PAIRS = 8  # needed to tell another numbering from chance


class Renaming(NamedTuple):
    """A labelled category that a detector finds, but nearly always under another name."""

    labelled: str  # its name in the labels
    called: str  # the detector's name for it
    boxes: int  # how many of its boxes were called so


def label_counts(split: Split) -> dict[str, int]:
    """Count the boxes that take part in a triplet, by category name, people included."""
    counts = np.bincount(split.instances.category[split.paired]).tolist()
    return {split.vocabulary.objects[row]: count for row, count in enumerate(counts) if count}


def unnamed_objects(split: Split, offered: Sequence[str], complete: bool) -> list[str]:
    """Return the labelled categories that are not among a detector's names, `offered`.

    Unless `offered` is the detector's `complete` list, only common categories count: a rare one may
    just never have been detected.
    """
    counts = label_counts(split)
    rows = join_objects(counts, offered)
    lacking = [name for name, row in zip(counts, rows, strict=True) if row < 0]
    return [name for name in lacking if complete or counts[name] >= COMMON]


def _names_given(
    split: Split, row: int, boxes: np.ndarray, names: np.ndarray
) -> list[tuple[str, str]]:
    """Return (labelled name, detected name) for each interacting instance that a detection covers."""
    rows = split.instance_rows(row)
    labelled = np.array([common_name(name) for name in split.category_names[rows]], object)
    called = np.array([common_name(name) for name in names], object)
    overlap = iou_matrix(split.instances.box[rows], boxes)
    agrees = (labelled[:, None] == called) & (overlap >= MATCH_IOU)
    overlap[:, agrees.any(0)] = 0  # a rider's box says nothing of what the horse is called
    name_pairs = []
    for instance in np.flatnonzero(split.paired[rows]):
        if agrees[instance].any():
            name_pairs.append((labelled[instance], labelled[instance]))
        elif overlap[instance].max(initial=0) >= CLOSE_IOU:
            name_pairs.append((labelled[instance], called[overlap[instance].argmax()]))
    return name_pairs


def _too_many(renamed: Sequence[Renaming], detected: int, stated: bool) -> bool:
    """Return whether `renamed` are too many for ordinary confusion, out of `detected` objects."""
    wrong = sum(renaming.boxes for renaming in renamed)
    if stated:
        return wrong >= 3 and wrong > detected / 2
    one_common = any(renaming.boxes >= max(COMMON, detected / 20) for renaming in renamed)
    return one_common or (wrong >= 3 and wrong >= detected / 4)


def renamed_objects(
    split: Split,
    detections: Iterable[tuple[int, np.ndarray, np.ndarray]],
    ignored: Sequence[str],
    stated: bool,
) -> list[Renaming]:
    """Return the categories that a detector keeps misnaming, if ordinary confusion cannot explain it.

    `detections` has a (row in the split, boxes, names) per image. More must be wrong where the
    detector's names are `stated`, and not just assumed to be COCO's.
    """
    votes = defaultdict[str, Counter[str]](Counter)
    for row, boxes, names in detections:
        for labelled, called in _names_given(split, row, boxes, names):
            votes[labelled][called] += 1
    for name in ignored:
        votes.pop(common_name(name), None)
    renamed = []
    for labelled, names_given in votes.items():
        called, count = names_given.most_common(1)[0]
        total = names_given.total()
        if count >= max(2, 0.8 * total) and names_given[labelled] <= 0.05 * total:
            renamed.append(Renaming(labelled, called, count))
    detected = sum(given.total() for labelled, given in votes.items() if labelled != PERSON)
    if not _too_many(renamed, detected, stated):
        return []
    return sorted(renamed, key=lambda renaming: -renaming.boxes)


def check_class_numbers(path: Path, split: Split, predictions: ScoredTriplets) -> None:
    """Raise if the predictions' class numbers seem to be off by one.

    The evidence is the best prediction on each labelled pair, in a sample of the images.
    """
    if split.trusted:
        return
    images = sample_images(np.intersect1d(predictions.image, split.triplets.image))
    sample = predictions[np.isin(predictions.image, images)]
    label, row = join(split.triplets.image, sample.image)
    human_box, object_box = split.pair_boxes
    human_iou = iou(human_box[label], sample.human_box[row])
    on_pair = np.minimum(human_iou, iou(object_box[label], sample.object_box[row])) >= MATCH_IOU
    label, row = label[on_pair], row[on_pair]
    best = np.unique(row[best_of_runs(label, sample.score[row])])
    predicted = split.vocabulary.class_table[sample.category, sample.action]
    is_judged = np.isin(row, best) & (predicted[row] >= 0)

    def right_with(shift: int) -> int:
        return len(np.unique(row[is_judged & (predicted[row] + shift == split.classes[label])]))

    as_given = right_with(0)
    for shift, direction in ((-1, "lower"), (1, "higher")):
        shifted = right_with(shift)
        if len(best) >= MIN_PAIRS and 2 * shifted >= len(best) and shifted > 2 * as_given:
            raise HoipipeError(
                f"{path}: on {len(best)} labelled pairs, such as one in "
                f"{split.images.name[sample.image[best[0]]]}, its class is right {as_given} times, but "
                f"{shifted} times when taken as one {direction}. Number the classes from 0. {TRUST}"
            )
