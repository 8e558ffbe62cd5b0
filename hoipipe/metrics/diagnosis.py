"""Error analysis: sorts false positives and misses into kinds, and measures each kind's cost in mAP."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, first_rows
from hoipipe.data.boxes import MATCH_IOU, iou, merge_repeats
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.metrics.matching import Overlap, best_match
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import Ranking, count_over, mean_over

KINDS = (
    "correct",
    "duplicate",
    "wrong person box",
    "wrong object box",
    "both boxes wrong",
    "mis-grouped",
    "wrong verb",
    "missed",
    "never proposed",
)
CORRECT, DUPLICATE, PERSON_BOX, OBJECT_BOX, BOTH, MISGROUPED, VERB, MISSED, UNPROPOSED = range(9)
SameCategory = Callable[[np.ndarray, np.ndarray], np.ndarray]
ROWS_AT_ONCE = 250_000
# Groups of images by how many people they show: the fewest and the most
CROWDS = {"0 or 1": (0, 1), "2": (2, 2), "3 or 4": (3, 4), "5 or more": (5, np.inf)}


def _has_match(keys: np.ndarray, others: np.ndarray, overlap: Overlap) -> np.ndarray:
    """Return a mask of the rows whose `best_match` overlaps them by at least `MATCH_IOU`."""
    _, best_overlap = best_match(keys, others, overlap)
    return best_overlap >= MATCH_IOU


@dataclass(frozen=True)
class CategorisedBoxes(AlignedArrays):
    """Boxes (N, 4), each with its image's row in a split and its category."""

    image: np.ndarray
    category: np.ndarray
    box: np.ndarray

    @classmethod
    def predicted(cls, split: Split, predictions: ScoredTriplets) -> Self:
        """Return the distinct person and object boxes in these predictions."""
        paired = predictions[~np.isnan(predictions.object_box[:, 0])]
        people = cls(
            predictions.image, np.full(len(predictions), split.person), predictions.human_box
        )
        objects = cls(paired.image, paired.category, paired.object_box)
        boxes = cls.concatenate([people, objects])
        return boxes[first_rows(boxes.image, boxes.category, *boxes.box.T)]

    def cover(self, others: "CategorisedBoxes", same: SameCategory) -> np.ndarray:
        """Return a mask of the `others` that match one of these boxes of the `same` category."""

        def overlap(other_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
            alike = same(others.category[other_rows], self.category[rows])
            return np.where(alike, iou(others.box[other_rows], self.box[rows]), 0)

        return _has_match(others.image, self.image, overlap)


def _boxes_covered(
    split: Split, boxes: CategorisedBoxes, triplets: ScoredTriplets
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the triplets whose person, and whose object (if any), `boxes` cover."""
    people = CategorisedBoxes(
        triplets.image, np.full(len(triplets), split.person), triplets.human_box
    )
    objects = CategorisedBoxes(triplets.image, triplets.category, triplets.object_box)
    no_object = np.isnan(triplets.object_box[:, 0])
    person_covered = boxes.cover(people, np.equal)
    object_covered = boxes.cover(objects, split.vocabulary.same_object) | no_object
    return person_covered, object_covered


def _false_positive_kinds(split: Split, predictions: ScoredTriplets) -> np.ndarray:
    """Classify false positives that are not duplicates, as positions in `KINDS`."""
    labels = split.as_predictions()
    vocabulary = split.vocabulary

    def person_overlap(rows: np.ndarray, label_rows: np.ndarray) -> np.ndarray:
        return iou(predictions.human_box[rows], labels.human_box[label_rows])

    def pair_overlap(rows: np.ndarray, label_rows: np.ndarray) -> np.ndarray:
        # A pair that is labelled as not interacting is no match for a predicted interaction.
        comparable = (
            vocabulary.interactive[labels.action[label_rows]]
            | ~vocabulary.interactive[predictions.action[rows]]
        )
        comparable &= vocabulary.same_object(
            predictions.category[rows], labels.category[label_rows]
        )
        object_overlap = iou(predictions.object_box[rows], labels.object_box[label_rows])
        return np.where(comparable, np.minimum(person_overlap(rows, label_rows), object_overlap), 0)

    action_count = len(vocabulary.actions)
    person_does_action = _has_match(
        predictions.image * action_count + predictions.action,
        labels.image * action_count + labels.action,
        person_overlap,
    )
    pair_is_labelled = _has_match(predictions.image, labels.image, pair_overlap)
    instances = CategorisedBoxes(
        split.instances.image, split.instances.category, split.instances.box
    )
    right_person, right_object = _boxes_covered(split, instances, predictions)
    no_object = np.isnan(predictions.object_box[:, 0])
    cases = [  # the first that holds decides
        (pair_is_labelled, VERB),
        (~right_person & ~right_object, BOTH),
        (~right_person, PERSON_BOX),
        (~right_object | (no_object & person_does_action), OBJECT_BOX),
        (no_object, VERB),
    ]
    return np.select([holds for holds, _ in cases], [kind for _, kind in cases], default=MISGROUPED)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE)]


def _proposed(
    split: Split, predictions: ScoredTriplets, proposals: CategorisedBoxes | None
) -> np.ndarray:
    """Return a mask of the labelled triplets whose person and object both have a proposed box."""
    labels = split.as_predictions()
    if proposals is not None:
        person_covered, object_covered = _boxes_covered(split, proposals, labels)
        return np.asarray(person_covered & object_covered)
    covered = np.zeros((2, len(labels)), bool)  # the people, and the objects
    for rows in _blocks(np.arange(len(predictions))):
        covered |= np.array(
            _boxes_covered(split, CategorisedBoxes.predicted(split, predictions[rows]), labels)
        )
    return np.asarray(covered.all(0))


def count_people(split: Split) -> np.ndarray:
    """Count the people in each image, (images,). A person boxed several times counts once."""
    people = split.instances[split.instances.category == split.person]
    counts = np.bincount(people.image, minlength=len(split))
    if split.repeats:
        for image in np.flatnonzero(counts > 1):
            rows = slice(*people.image.searchsorted([image, image + 1]))
            merged, _ = merge_repeats(people.box[rows], people.category[rows])
            counts[image] = len(merged)
    return counts


@dataclass(frozen=True)
class Diagnosis:
    """The kind of error of each prediction, and whether each labelled triplet was found."""

    split: Split
    ranking: Ranking
    kind: np.ndarray  # per row of the ranking, a position in KINDS
    fate: np.ndarray  # per triplet: CORRECT, MISSED or UNPROPOSED; -1 outside the headline classes

    @classmethod
    def of(
        cls, split: Split, predictions: ScoredTriplets, proposals: CategorisedBoxes | None = None
    ) -> Self:
        """Diagnose predictions. Without the detector's `proposals`, the predicted boxes are used."""
        protocol = protocol_for(split)
        matches = protocol.match(predictions)
        ranking = protocol.headline_ranking(matches, predictions.score)
        target = matches.target[ranking.row]
        kind = np.where(ranking.hit, np.int8(CORRECT), np.int8(DUPLICATE))
        for ranks in _blocks(np.flatnonzero(target < 0)):
            kind[ranks] = _false_positive_kinds(split, predictions[ranking.row[ranks]])
        fate = np.where(_proposed(split, predictions, proposals), MISSED, UNPROPOSED)
        fate[target[ranking.hit]] = CORRECT
        fate[~protocol.headline_classes[split.classes]] = -1
        return cls(split=split, ranking=ranking, kind=kind, fate=fate)

    def _with_fixed(self, kind: int) -> Ranking:
        """Return the ranking with every error of one kind fixed.

        A false positive is dropped, and a missed triplet becomes a hit at the top of its class.
        """
        if kind in (MISSED, UNPROPOSED):
            return self.ranking.with_found(self.fate == kind)
        return self.ranking.without(self.kind == kind)

    def _errors(self, precision: np.ndarray, classes: np.ndarray) -> list[dict[str, Any]]:
        """Return a row per kind of error: its count, how many affect the mAP, and their cost."""
        affecting_kinds = self.kind[self.ranking.above_a_hit()]
        rows = []
        for kind in range(DUPLICATE, len(KINDS)):
            fixed = self._with_fixed(kind).average_precision()
            gains = (fixed - precision).clip(0)  # rounding may go below
            labels = int((self.fate == kind).sum())
            rows.append(
                {
                    "kind": KINDS[kind],
                    "count": labels + int((self.kind == kind).sum()),
                    "affecting": labels + int((affecting_kinds == kind).sum()),
                    "gain": mean_over(gains, classes),
                }
            )
        return rows

    def _by_people(self, classes: np.ndarray) -> list[dict[str, Any]]:
        """Return a row per group of `CROWDS`, with the mAP on that group's images."""
        people = count_people(self.split)
        rows = []
        for name, (fewest, most) in CROWDS.items():
            chosen = (people >= fewest) & (people <= most)
            precision = self.ranking.average_precision(chosen.astype(int))
            rows.append(
                {
                    "people": name,
                    "images": int(chosen.sum()),
                    "classes": count_over(precision, classes),
                    "score": mean_over(precision, classes),
                }
            )
        return rows

    def summary(self) -> dict[str, Any]:
        """Return the headline score, the cost of each kind of error, and the score by crowd size."""
        protocol = protocol_for(self.split)
        classes = protocol.headline_classes
        precision = self.ranking.average_precision()
        return {
            "measure": protocol.headline_name,
            "classes": count_over(precision, classes),
            "score": mean_over(precision, classes),
            "correct": int(self.ranking.hit.sum()),
            "errors": self._errors(precision, classes),
            "by_people": self._by_people(classes),
        }
