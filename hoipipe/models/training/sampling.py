"""Which of an image's instances and pairs a training step learns from."""

from dataclasses import replace

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.inputs import GroundTruth, Pairs, SelectedInstances
from hoipipe.settings.stage_settings import TrainSettings

ANNOTATED_SHARE = 0.3  # how often an annotated box replaces its detection, where only one may stay


def training_instances(
    instances: SelectedInstances,
    truth: GroundTruth,
    settings: TrainSettings,
    distinct: bool,
    random: np.random.Generator,
) -> SelectedInstances:
    """With `distinct`, an instance keeps its annotated box or its detection, never both."""
    keep = np.ones(len(instances), bool)
    if not settings.background:
        keep &= (iou_matrix(instances.box, truth.boxes) >= MATCH_IOU).any(1)
    if instances.annotated.any():
        # Zero-shot training hides labels, and with them the boxes that only they had.
        labelled = np.concatenate([truth.human_box, truth.object_box])
        keep &= ~instances.annotated | (iou_matrix(instances.box, labelled) >= MATCH_IOU).any(1)
    if distinct and instances.annotated.any():
        same = iou_matrix(instances.box, instances.box) * (
            instances.category[:, None] == instances.category
        )
        same *= ~instances.annotated
        for row in np.flatnonzero(instances.annotated & keep & (same.max(1) >= MATCH_IOU)):
            keep[same[row].argmax() if random.random() < ANNOTATED_SHARE else row] = False
    return instances if keep.all() else instances[keep]


def sample_pairs(
    pairs: Pairs, settings: TrainSettings, vocabulary: Vocabulary, random: np.random.Generator
) -> Pairs:
    """Positives and negatives in their ratio. "No object" candidates, one a person, all stay."""
    assert pairs.labels is not None
    useful = pairs.allowed.any(1)
    positive = (pairs.labels & ~vocabulary.agent).any(1)
    real = useful & (pairs.object >= 0)
    positives = random.permutation(np.flatnonzero(real & positive))[: settings.positives or None]
    negatives = random.permutation(np.flatnonzero(real & ~positive))
    if settings.negatives:
        negatives = negatives[: settings.negatives * max(len(positives), 1)]
    return pairs[np.sort(np.concatenate([positives, negatives, np.flatnonzero(useful & ~real)]))]


def thinned(pairs: Pairs, most: int, random: np.random.Generator) -> Pairs:
    """At most `most` pairs: all those of as many people as fit, drawn at random.

    Where not even one person's fit, the positive pairs go first.
    """
    if len(pairs) <= most:
        return pairs
    assert pairs.labels is not None
    turn = random.permutation(pairs.human.max() + 1)[pairs.human]
    order = np.lexsort((~pairs.labels.any(1), turn))
    return pairs[np.sort(order[:most])]


def admitted(vocabulary: Vocabulary, observed: np.ndarray, settings: TrainSettings) -> np.ndarray:
    """(objects + 1, actions): what a head scores. `observed` is what its training labels hold."""
    mask = vocabulary.declared | observed
    if not settings.compatibility:
        mask[:-1] = True
        mask[-1] |= vocabulary.class_table[-1] >= 0
    mask[:-1, vocabulary.agent] = False
    mask[-1] &= np.where(vocabulary.agent, settings.agents, settings.no_object)
    return mask


def without(pairs: Pairs, instances: SelectedInstances, hidden: np.ndarray) -> Pairs:
    """Take the combinations in `hidden` (objects + 1, actions) out of the loss."""
    category = np.append(instances.category, -1)[pairs.object]
    return replace(pairs, allowed=pairs.allowed & ~hidden[category])
