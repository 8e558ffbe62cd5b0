"""Which labelled triplets an image's instances and pairs stand for."""

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.inputs import GroundTruth, Pairs, SelectedInstances

PAIRS_AT_ONCE = 8192


def match_instances(
    instances: SelectedInstances, truth: GroundTruth, vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Which instances match the person (N, T), and the object (N + 1, T), of each of T triplets.

    The last row is "no object". Categories count only where the evaluation checks them.
    """
    as_human = iou_matrix(instances.box, truth.human_box) >= MATCH_IOU
    as_human &= instances.person[:, None]
    as_object = iou_matrix(instances.box, truth.object_box) >= MATCH_IOU
    as_object &= vocabulary.same_object(instances.category[:, None], truth.category)
    has_no_object = truth.category[None] < 0
    return as_human, np.concatenate([as_object, has_no_object])


def label_pairs(
    pairs: Pairs, instances: SelectedInstances, truth: GroundTruth, vocabulary: Vocabulary
) -> Pairs:
    """The pairs with their labels (P, A): each takes the actions of every triplet that it matches.

    Nothing is learned from a person whom the evaluation would ignore, so their pairs allow no action.
    """
    as_human, as_object = match_instances(instances, truth, vocabulary)
    labels = np.zeros_like(pairs.allowed)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        rows = slice(start, start + PAIRS_AT_ONCE)
        pair, triplet = np.nonzero(as_human[pairs.human[rows]] & as_object[pairs.object[rows]])
        labels[start + pair, truth.action[triplet]] = True
    allowed = pairs.allowed
    if not truth.labelled.all():
        overlap = iou_matrix(instances.box, truth.people)
        is_background = overlap.max(1) == 0
        actions_known = truth.labelled[overlap.argmax(1)] | is_background
        allowed = allowed & actions_known[pairs.human, None]
    return Pairs(human=pairs.human, object=pairs.object, allowed=allowed, labels=labels & allowed)
