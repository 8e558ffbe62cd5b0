"""From an image's annotations to labelled, sampled pairs."""

from dataclasses import replace

import numpy as np

from hoipipe.data.boxes import MATCH_IOU, iou_matrix
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.heads.sample import Entities, Pairs, Truth
from hoipipe.settings.stages import Train

ANNOTATED_SHARE = 0.3  # how often an annotated box replaces its detection, where only one may stay
PAIRS_AT_ONCE = 8192


def matches(entities: Entities, truth: Truth, by_object: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which entities could be each triplet's person (N, T), and its object (N + 1, T).

    The last row is "no object". Categories count only where the evaluation checks them.
    """
    as_human = (iou_matrix(entities.box, truth.human_box) >= MATCH_IOU) & entities.person[:, None]
    as_object = iou_matrix(entities.box, truth.object_box) >= MATCH_IOU
    if by_object:
        as_object &= entities.category[:, None] == truth.category
    return as_human, np.concatenate([as_object, truth.category[None] < 0])


def label(pairs: Pairs, entities: Entities, truth: Truth, by_object: bool) -> Pairs:
    """A pair takes the actions of every triplet that it matches.

    Nothing is learned from a person whom the evaluation would ignore.
    """
    as_human, as_object = matches(entities, truth, by_object)
    labels = np.zeros_like(pairs.allowed)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        some = slice(start, start + PAIRS_AT_ONCE)
        pair, triplet = np.nonzero(as_human[pairs.human[some]] & as_object[pairs.object[some]])
        labels[start + pair, truth.action[triplet]] = True
    allowed = pairs.allowed
    if not truth.labelled.all():
        overlap = iou_matrix(entities.box, truth.people)
        known = truth.labelled[overlap.argmax(1)] | (overlap.max(1) == 0)
        allowed = allowed & known[pairs.human, None]
    return Pairs(pairs.human, pairs.object, allowed, labels & allowed)


def training_entities(
    entities: Entities, truth: Truth, rules: Train, distinct: bool, random: np.random.Generator
) -> Entities:
    """With `distinct`, an instance keeps its annotated box or its detection, never both."""
    keep = np.ones(len(entities), bool)
    if not rules.background:
        keep &= (iou_matrix(entities.box, truth.boxes) >= MATCH_IOU).any(1)
    if entities.annotated.any():
        # Zero-shot training hides labels, and with them the boxes that only they had.
        labelled = np.concatenate([truth.human_box, truth.object_box])
        keep &= ~entities.annotated | (iou_matrix(entities.box, labelled) >= MATCH_IOU).any(1)
    if distinct and entities.annotated.any():
        same = iou_matrix(entities.box, entities.box) * (
            entities.category[:, None] == entities.category
        )
        same *= ~entities.annotated
        for row in np.flatnonzero(entities.annotated & keep & (same.max(1) >= MATCH_IOU)):
            keep[same[row].argmax() if random.random() < ANNOTATED_SHARE else row] = False
    return entities if keep.all() else entities[keep]


def sample_pairs(
    pairs: Pairs, rules: Train, vocabulary: Vocabulary, random: np.random.Generator
) -> Pairs:
    """Positives and negatives in their ratio. "No object" candidates, one a person, all stay."""
    assert pairs.labels is not None
    useful = pairs.allowed.any(1)
    positive = (pairs.labels & ~vocabulary.agent).any(1)
    real = useful & (pairs.object >= 0)
    positives = random.permutation(np.flatnonzero(real & positive))[: rules.positives or None]
    negatives = random.permutation(np.flatnonzero(real & ~positive))
    if rules.negatives:
        negatives = negatives[: rules.negatives * max(len(positives), 1)]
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


def admitted(vocabulary: Vocabulary, observed: np.ndarray, rules: Train) -> np.ndarray:
    """(objects + 1, actions): what a head scores. `observed` is what its training labels hold."""
    mask = vocabulary.declared | observed
    if not rules.compatibility:
        mask[:-1] = True
        mask[-1] |= not vocabulary.by_object
    mask[:-1, vocabulary.agent] = False
    mask[-1] &= np.where(vocabulary.agent, rules.agents, rules.no_object)
    return mask


def without(pairs: Pairs, entities: Entities, hidden: np.ndarray) -> Pairs:
    """Take the combinations in `hidden` (objects + 1, actions) out of the loss."""
    category = np.append(entities.category, -1)[pairs.object]
    return replace(pairs, allowed=pairs.allowed & ~hidden[category])
