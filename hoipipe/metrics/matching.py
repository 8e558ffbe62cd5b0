"""Which labelled triplet each detection would count for, by each benchmark's own rules."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import best_of_runs, join_in_blocks, starts
from hoipipe.data.boxes import MATCH_IOU, iou, to_inclusive
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.metrics.ranking import Ranking, first_claims


@dataclass(frozen=True)
class Matches:
    """Per detection. None of it depends on the scores."""

    split: Split
    label: np.ndarray  # its class
    image: np.ndarray
    target: np.ndarray  # the triplet that it fits, or -1
    counts: np.ndarray  # false where the protocol ignores it

    def order(self, scores: np.ndarray) -> np.ndarray:
        """By class and falling score. Ties keep image order, then row order."""
        order = np.argsort(self.image, kind="stable")
        order = order[np.argsort(-scores[order], kind="stable")]
        narrow = np.min_scalar_type(-len(self.split.vocabulary.class_names) - 1)
        return order[np.argsort(self.label.astype(narrow)[order], kind="stable")]

    def ranked(self, order: np.ndarray) -> Ranking:
        split, rows = self.split, order[self.counts[order]].astype(np.int32)
        return Ranking(
            rows,
            self.label.astype(np.int32)[rows],
            self.image.astype(np.int32)[rows],
            first_claims(self.target[rows]),
            split.classes,
            split.triplets.image,
            len(split.vocabulary.class_names),
            eleven_points=split.vocabulary.by_object,
        )


def best_match(
    keys: np.ndarray, others: np.ndarray, overlap: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the other row of equal key with the most overlap (the first on ties), and that."""
    best, most = np.full(len(keys), -1), np.zeros(len(keys))
    order = np.argsort(others, kind="stable")
    for rows, found in join_in_blocks(keys, others[order]):
        found = order[found]
        values = overlap(rows, found)
        top = best_of_runs(rows, values)
        best[rows[top]], most[rows[top]] = found[top], values[top]
    return best, most


def match_pairs(split: Split, detections: ScoredTriplets) -> Matches:
    """HICO-DET: the pair of the same class with the largest lesser IoU, taken or not."""
    label = split.vocabulary.class_table[detections.category, detections.action]
    classes, (humans, targets) = len(split.vocabulary.class_names) + 1, split.pair_boxes

    def overlap(rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        of_objects = iou(detections.object_box[rows].astype(np.float64), targets[found])
        of_objects[split.triplets.object[found] < 0] = 1
        return np.minimum(
            iou(detections.human_box[rows].astype(np.float64), humans[found]), of_objects
        )

    keys = detections.image * classes + label
    best, most = best_match(keys, split.triplets.image * classes + split.classes, overlap)
    return Matches(
        split, label, detections.image, np.where(most >= MATCH_IOU, best, -1), label >= 0
    )


def _official(boxes: np.ndarray) -> np.ndarray:
    """The official V-COCO script computes in float32, on inclusive boxes."""
    return to_inclusive(boxes).astype(np.float32)


def match_roles(split: Split, detections: ScoredTriplets) -> tuple[Matches, Matches]:
    """V-COCO, in scenarios 1 and 2: the nearest person decides, however far they are."""
    boxed, links, actions = split.instances, split.triplets, len(split.vocabulary.actions)
    people, boxes = np.flatnonzero(boxed.category == split.person), _official(boxed.box)
    # Neighbouring rows are mostly about one person, who is then matched once.
    new = np.logical_or.reduce([starts(c) for c in (detections.image, *detections.human_box.T)])
    humans, run = _official(detections.human_box[new]), new.cumsum() - 1
    nearest, most = best_match(
        detections.image[new],
        boxed.image[people],
        lambda rows, found: iou(humans[rows], boxes[people[found]], pad=1),
    )
    person = np.append(people, -1)[nearest][run]
    triplet_of = np.full((len(boxed) + 1) * actions, -1, np.int32)
    triplet_of[links.human * actions + links.action] = np.arange(len(links))
    target = np.where(most[run] >= MATCH_IOU, triplet_of[person * actions + detections.action], -1)

    rows = np.flatnonzero((target >= 0) & ~split.vocabulary.agent[detections.action])
    role, given = links.object[target[rows]], detections.object_box[rows]
    placed = (role >= 0) & (iou(_official(given), boxes[role], pad=1) >= MATCH_IOU)
    strict, lenient = target.copy(), target.copy()
    strict[rows[~(placed | ((role < 0) & np.isnan(given[:, 0])))]] = -1
    lenient[rows[~(placed | (role < 0))]] = -1
    counts = np.append(boxed.labelled, True)[person]
    shared = split, detections.action, detections.image
    return Matches(*shared, strict, counts), Matches(*shared, lenient, counts)


def match(split: Split, detections: ScoredTriplets) -> Matches:
    """By the rules of the headline score."""
    return (
        match_pairs(split, detections)
        if split.vocabulary.by_object
        else match_roles(split, detections)[0]
    )
