"""Why predictions are wrong, over the classes of the headline score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hoipipe.data.arrays import AlignedArrays, first_rows
from hoipipe.data.boxes import MATCH_IOU, iou, merge_repeats
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.metrics.matching import best_match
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
CROWDS = {"0 or 1": (0, 1), "2": (2, 2), "3 or 4": (3, 4), "5 or more": (5, np.inf)}


@dataclass(frozen=True)
class ImageBoxes(AlignedArrays):
    image: np.ndarray
    category: np.ndarray
    box: np.ndarray

    @classmethod
    def predicted(cls, split: Split, found: ScoredTriplets) -> Self:
        """The distinct boxes that these predictions use."""
        real = found[~np.isnan(found.object_box[:, 0])]
        people = cls(found.image, np.full(len(found), split.person), found.human_box)
        boxes = cls.concatenate([people, cls(real.image, real.category, real.object_box)])
        return boxes[first_rows(boxes.image, boxes.category, *boxes.box.T)]

    def cover(self, others: "ImageBoxes", same: SameCategory) -> np.ndarray:
        """For each of `others`, whether one of these of the `same` category overlaps it enough."""

        def overlap(rows: np.ndarray, found: np.ndarray) -> np.ndarray:
            alike = same(others.category[rows], self.category[found])
            return iou(others.box[rows], self.box[found]) * alike

        return best_match(others.image, self.image, overlap)[1] >= MATCH_IOU


def _ends_covered(
    split: Split, boxes: ImageBoxes, rows: ScoredTriplets
) -> tuple[np.ndarray, np.ndarray]:
    """Whether `boxes` hold each row's person, and its object. "No object" is always held."""
    people = ImageBoxes(rows.image, np.full(len(rows), split.person), rows.human_box)
    things = ImageBoxes(rows.image, rows.category, rows.object_box)
    held = boxes.cover(things, split.vocabulary.same_object) | np.isnan(rows.object_box[:, 0])
    return boxes.cover(people, np.equal), held


def _labelled(split: Split) -> ScoredTriplets:
    links = split.triplets
    return ScoredTriplets(
        links.image, links.action, split.object_categories, np.ones(len(links)), *split.pair_boxes
    )


def _false_kinds(split: Split, rows: ScoredTriplets) -> np.ndarray:
    """For false positives that are no duplicates."""
    truth, boxed, vocabulary = _labelled(split), split.instances, split.vocabulary

    def same_person(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        return iou(rows.human_box[own], truth.human_box[other])

    def same_pair(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        counts = (
            vocabulary.interactive[truth.action[other]] | ~vocabulary.interactive[rows.action[own]]
        )
        counts &= vocabulary.same_object(rows.category[own], truth.category[other])
        return (
            np.minimum(same_person(own, other), iou(rows.object_box[own], truth.object_box[other]))
            * counts
        )

    actions = len(vocabulary.actions)
    acts = best_match(
        rows.image * actions + rows.action, truth.image * actions + truth.action, same_person
    )
    paired = best_match(rows.image, truth.image, same_pair)[1] >= MATCH_IOU
    person, thing = _ends_covered(split, ImageBoxes(boxed.image, boxed.category, boxed.box), rows)
    alone = np.isnan(rows.object_box[:, 0])
    rules = [
        (paired, VERB),
        (~person & ~thing, BOTH),
        (~person, PERSON_BOX),
        (~thing | (alone & (acts[1] >= MATCH_IOU)), OBJECT_BOX),
        (alone, VERB),
    ]
    return np.select([test for test, _ in rules], [kind for _, kind in rules], MISGROUPED)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE)]


def _proposed(split: Split, detections: ScoredTriplets, proposals: ImageBoxes | None) -> np.ndarray:
    """Per triplet: whether some box that was offered holds its person, and some its object."""
    truth = _labelled(split)
    if proposals is not None:
        return np.asarray(np.logical_and(*_ends_covered(split, proposals, truth)))
    covered = np.zeros((2, len(truth)), bool)
    for rows in _blocks(np.arange(len(detections))):
        covered |= np.array(
            _ends_covered(split, ImageBoxes.predicted(split, detections[rows]), truth)
        )
    return np.asarray(covered.all(0))


def count_people(split: Split) -> np.ndarray:
    people = split.instances[split.instances.category == split.person]
    counts = np.bincount(people.image, minlength=len(split))
    for image in np.flatnonzero(counts > 1) if split.repeats else ():
        rows = slice(*people.image.searchsorted([image, image + 1]))
        counts[image] = len(merge_repeats(people.box[rows], people.category[rows])[0])
    return counts


@dataclass(frozen=True)
class Diagnosis:
    split: Split
    ranking: Ranking
    kind: np.ndarray  # per row of the ranking, a position in KINDS
    fate: np.ndarray  # per triplet: CORRECT, MISSED or UNPROPOSED; -1 outside the headline classes

    @classmethod
    def of(
        cls, split: Split, detections: ScoredTriplets, proposals: ImageBoxes | None = None
    ) -> Self:
        """Without the detector's `proposals`, the boxes of the predictions stand for them."""
        protocol = protocol_for(split)
        classes = protocol.headline_classes
        matches = protocol.match(detections)
        ranking = protocol.headline_ranking(matches, detections.score)
        target = matches.target[ranking.row]
        kind = np.where(ranking.hit, np.int8(CORRECT), np.int8(DUPLICATE))
        for places in _blocks(np.flatnonzero(target < 0)):
            kind[places] = _false_kinds(split, detections[ranking.row[places]])
        fate = np.where(_proposed(split, detections, proposals), MISSED, UNPROPOSED)
        fate[target[ranking.hit]] = CORRECT
        return cls(split, ranking, kind, np.where(classes[split.classes], fate, -1))

    def _mended(self, kind: int) -> Ranking:
        """A false positive is mended by dropping it, and a missed triplet by finding it first."""
        if kind in (MISSED, UNPROPOSED):
            return self.ranking.with_found(self.fate == kind)
        return self.ranking.without(self.kind == kind)

    def summary(self) -> dict[str, Any]:
        classes, before = (
            protocol_for(self.split).headline_classes,
            self.ranking.average_precision(),
        )
        errors, crowds, people = [], [], count_people(self.split)
        for kind in range(DUPLICATE, len(KINDS)):
            after = self._mended(kind).average_precision()
            gains = (after - before).clip(0)  # rounding may go below
            count = int((self.kind == kind).sum() + (self.fate == kind).sum())
            errors.append({"kind": KINDS[kind], "count": count, "gain": mean_over(gains, classes)})
        for name, (fewest, most) in CROWDS.items():
            chosen = (people >= fewest) & (people <= most)
            precision = self.ranking.average_precision(chosen.astype(int))
            crowds.append(
                {
                    "people": name,
                    "images": int(chosen.sum()),
                    "classes": count_over(precision, classes),
                    "score": mean_over(precision, classes),
                }
            )
        return {
            "measure": protocol_for(self.split).headline_name,
            "classes": count_over(before, classes),
            "score": mean_over(before, classes),
            "correct": int(self.ranking.hit.sum()),
            "errors": errors,
            "by_people": crowds,
        }
