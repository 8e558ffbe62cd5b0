"""Which labelled triplets an image's instances and pairs stand for."""

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.inputs import GroundTruth, Pairs, SelectedInstances

PAIRS_AT_ONCE = 8192


def match_instances(
    instances: SelectedInstances, truth: GroundTruth, vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Which instances could be each triplet's person (N, T), and its object (N + 1, T).

    The last row is "no object". Categories count only where the evaluation checks them.
    """
    as_human = (iou_matrix(instances.box, truth.human_box) >= MATCH_IOU) & instances.person[:, None]
    as_object = iou_matrix(instances.box, truth.object_box) >= MATCH_IOU
    as_object &= vocabulary.same_object(instances.category[:, None], truth.category)
    return as_human, np.concatenate([as_object, truth.category[None] < 0])


def label_pairs(
    pairs: Pairs, instances: SelectedInstances, truth: GroundTruth, vocabulary: Vocabulary
) -> Pairs:
    """A pair takes the actions of every triplet that it matches.

    Nothing is learned from a person whom the evaluation would ignore.
    """
    as_human, as_object = match_instances(instances, truth, vocabulary)
    labels = np.zeros_like(pairs.allowed)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        some = slice(start, start + PAIRS_AT_ONCE)
        pair, triplet = np.nonzero(as_human[pairs.human[some]] & as_object[pairs.object[some]])
        labels[start + pair, truth.action[triplet]] = True
    allowed = pairs.allowed
    if not truth.labelled.all():
        overlap = iou_matrix(instances.box, truth.people)
        known = truth.labelled[overlap.argmax(1)] | (overlap.max(1) == 0)
        allowed = allowed & known[pairs.human, None]
    return Pairs(pairs.human, pairs.object, allowed, labels & allowed)
