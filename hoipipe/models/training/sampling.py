"""Sampling the instances and pairs of an image that a training step learns from."""

from dataclasses import replace

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.inputs import (
    GroundTruth,
    Pairs,
    SelectedInstances,
    candidate_pairs,
    label_pairs,
)
from hoipipe.settings.stage_settings import TrainSettings

ANNOTATED_SHARE = 0.3  # how often an annotated box replaces its detection, where only one may stay


def _matches_any(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask (N,) of the `boxes` (N, 4) that overlap one of `others` by `MATCH_IOU` or more."""
    return np.asarray((iou_matrix(boxes, others) >= MATCH_IOU).any(1))


def training_instances(
    instances: SelectedInstances,
    truth: GroundTruth,
    settings: TrainSettings,
    distinct: bool,
    random: np.random.Generator,
) -> SelectedInstances:
    """Return the instances of an image that a training step uses.

    With `distinct`, an instance keeps its annotated box or its detection, never both.
    """
    keep = np.ones(len(instances), bool)
    if not settings.background:
        keep &= _matches_any(instances.box, truth.boxes)
    if instances.annotated.any():
        # Zero-shot training hides labels, and with them the boxes that only they had.
        in_triplets = np.concatenate([truth.human_box, truth.object_box])
        keep &= ~instances.annotated | _matches_any(instances.box, in_triplets)
    if distinct and instances.annotated.any():
        same_category = instances.category[:, None] == instances.category
        # (N, N): each instance's IoU with the detections of its category.
        overlap = iou_matrix(instances.box, instances.box) * same_category
        overlap *= ~instances.annotated
        also_detected = instances.annotated & keep & (overlap.max(1) >= MATCH_IOU)
        for annotated in np.flatnonzero(also_detected):
            detected = overlap[annotated].argmax()
            dropped = detected if random.random() < ANNOTATED_SHARE else annotated
            keep[dropped] = False
    return instances if keep.all() else instances[keep]


def sample_pairs(
    pairs: Pairs, settings: TrainSettings, vocabulary: Vocabulary, random: np.random.Generator
) -> Pairs:
    """Sample an image's labelled pairs, as `train.positives` and `train.negatives` say.

    The "no object" candidates, one per person, all stay.
    """
    assert pairs.labels is not None
    learnable = pairs.allowed.any(1)
    is_positive = (pairs.labels & ~vocabulary.agent).any(1)
    with_object = learnable & (pairs.object >= 0)
    positives = random.permutation(np.flatnonzero(with_object & is_positive))
    if settings.positives:
        positives = positives[: settings.positives]
    negatives = random.permutation(np.flatnonzero(with_object & ~is_positive))
    if settings.negatives:
        negatives = negatives[: settings.negatives * max(len(positives), 1)]
    no_object = np.flatnonzero(learnable & ~with_object)
    return pairs[np.sort(np.concatenate([positives, negatives, no_object]))]


def thinned(pairs: Pairs, most: int, random: np.random.Generator) -> Pairs:
    """Return at most `most` pairs: all the pairs of as many random people as fit.

    Of the person whose pairs fit only in part, the positive ones are kept first.
    """
    if len(pairs) <= most:
        return pairs
    assert pairs.labels is not None
    persons_turn = random.permutation(pairs.human.max() + 1)[pairs.human]
    is_negative = ~pairs.labels.any(1)
    order = np.lexsort((is_negative, persons_turn))
    return pairs[np.sort(order[:most])]


def admitted(vocabulary: Vocabulary, observed: np.ndarray, settings: TrainSettings) -> np.ndarray:
    """Return a mask (objects + 1, A) of the (category, action) combinations that a head scores.

    The last row is "no object". `observed`, of the same shape, marks the combinations that occur in the
    training labels.
    """
    mask = vocabulary.declared | observed
    if not settings.compatibility:
        mask[:-1] = True
        mask[-1] |= vocabulary.class_table[-1] >= 0
    mask[:-1, vocabulary.agent] = False  # an agent action scores the person alone
    mask[-1] &= np.where(vocabulary.agent, settings.agents, settings.no_object)
    return mask


def labelled_pairs(
    instances: SelectedInstances,
    truth: GroundTruth,
    admitted: np.ndarray,
    hidden: np.ndarray,
    vocabulary: Vocabulary,
) -> Pairs:
    """Return an image's candidate pairs with their labels. `hidden` combinations stay out of the loss."""
    pairs = candidate_pairs(instances, admitted)
    category = instances.object_categories(pairs.object)
    pairs = replace(pairs, allowed=pairs.allowed & ~hidden[category])
    return label_pairs(pairs, instances, truth, vocabulary)
