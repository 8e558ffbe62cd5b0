"""Simulated detections from labelled boxes: scored and jittered, with misses and false positives.

They let labels with no pixels teach a head what a detector's boxes are like. Small objects suffer most.
The constants roughly follow DETR on V-COCO's training photographs, but lose fewer labelled pairs.
"""

import numpy as np

from hoipipe.data.arrays import sigmoid
from hoipipe.data.boxes import area, clip, group_overlaps
from hoipipe.models.heads.inputs import SelectedInstances

MOST_BOXES = 30
NMS = 0.6
SMALL = 0.04  # a box's side as a share of its image's, below which it is often missed
NEAR_MISSES = 0.4  # false boxes on part of a true one, per true box
STRAYS = 2.5  # objects that have nothing to do with the labels, per image
FAMILIAR = 0.5  # the share of those that are of a category which the image has


def _moved(
    boxes: np.ndarray, spread: np.ndarray | float, random: np.random.Generator
) -> np.ndarray:
    """Shift and stretch boxes (N, 4) at random, by about `spread` (N, 1) of their sides."""
    sides = boxes[:, 2:] - boxes[:, :2]
    shift, stretch = random.normal(size=(2, len(boxes), 2)) * spread
    centres = boxes[:, :2] + sides * (0.5 + 0.6 * shift)
    halves = sides * np.exp(stretch) / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def _strays(people: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw random boxes (count, 4) around these people, mostly smaller than they are."""
    hosts = people[random.integers(len(people), size=count)]
    side = np.sqrt(area(hosts).clip(1))[:, None]
    centres = (hosts[:, :2] + hosts[:, 2:]) / 2 + 0.8 * side * random.normal(size=(count, 2))
    log_sides = random.normal(-1.2, 0.7, (count, 1)) + random.normal(0, 0.3, (count, 2))
    halves = side * np.exp(log_sides) / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def simulate_detections(
    labelled: SelectedInstances, size: tuple[int, int], categories: int, random: np.random.Generator
) -> SelectedInstances:
    """Simulate detections, people first, from an image's labelled boxes. `categories` is a count."""
    if not labelled.person.any():
        return labelled
    side = np.sqrt(area(labelled.box).clip(1) / np.prod(size))
    logit = random.normal(4.5 + 1.1 * np.log(side / 0.25) + labelled.person, 1.6)
    score = sigmoid(logit)
    spread = 0.025 + 0.15 * (1 - score) + 0.004 / side.clip(0.02)
    missed = random.random(len(labelled)) < (0.4 * np.exp(-side / SMALL) + 0.02) * (
        1 - 0.6 * labelled.person
    )
    found = np.flatnonzero(~missed)

    copied = random.integers(len(labelled), size=random.poisson(NEAR_MISSES * len(labelled)))
    strays = random.poisson(STRAYS)
    box = np.concatenate(
        [
            _moved(labelled.box[found], spread[found, None], random),
            _moved(labelled.box[copied], 0.55, random),
            _strays(labelled.box[labelled.person], strays, random),
        ]
    )
    box = clip(box, *size).astype(np.float32)
    false_logits = [random.normal(0, 1.9, len(copied)), random.normal(-0.6, 2, strays)]
    score = np.concatenate([score[found], *map(sigmoid, false_logits)]).astype(np.float32)
    familiar = random.choice(labelled.category, strays)
    is_familiar = (random.random(strays) < FAMILIAR) & (
        familiar != labelled.category[labelled.person][0]
    )
    stray_categories = np.where(is_familiar, familiar, random.integers(categories, size=strays))
    category = np.concatenate(
        [labelled.category[found], labelled.category[copied], stray_categories]
    )
    person = category == labelled.category[labelled.person][0]

    rows = np.argsort(-score, kind="stable")
    rows = rows[(box[rows, 2:] > box[rows, :2]).all(1)][:MOST_BOXES]
    rows = rows[group_overlaps(box[rows], category[rows], NMS) == np.arange(len(rows))]
    rows = rows[np.argsort(~person[rows], kind="stable")]
    return SelectedInstances(
        id=np.arange(len(rows)),
        box=box[rows],
        score=score[rows],
        category=category[rows],
        person=person[rows],
        annotated=np.zeros(len(rows), bool),
    )
