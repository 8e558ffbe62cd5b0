"""Triplets by name, as users get them, and the numbers of their people."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.vocabulary import NO_INTERACTION, Vocabulary, normalise_name

Box = tuple[float, float, float, float]


class Triplet(NamedTuple):
    """One interaction in one photograph.

    Boxes are x1, y1, x2, y2 in pixels of the upright image. Not every action has an object.
    """

    image: str
    verb: str
    role: str
    object: str | None
    score: float
    human_box: Box
    object_box: Box | None


def name_triplets(
    predictions: ScoredTriplets, images: Sequence[str] | np.ndarray, vocabulary: Vocabulary
) -> list[Triplet]:
    """Predictions on the images with these names."""
    triplets = []
    for row in range(len(predictions)):
        verb, role = vocabulary.actions[predictions.action[row]]
        category = predictions.category[row]
        triplets.append(
            Triplet(
                image=images[predictions.image[row]],
                verb=verb,
                role=role,
                object=vocabulary.objects[category] if category >= 0 else None,
                score=float(predictions.score[row]),
                human_box=tuple(predictions.human_box[row].tolist()),
                object_box=tuple(predictions.object_box[row].tolist()) if category >= 0 else None,
            )
        )
    return triplets


def worth_saying(triplets: Sequence[Triplet], vocabulary: Vocabulary) -> list[Triplet]:
    """One image's triplets, given best first, without those that tell a reader nothing.

    A person's verb with no object is kept once, and not at all if they also do it with an object.
    A verb such as "hold" or "look" says nothing without its object, nor does HICO-DET's "no interaction".
    """
    said = {(triplet.human_box, triplet.verb) for triplet in triplets if triplet.object}
    kept = []
    for triplet in triplets:
        if normalise_name(triplet.verb) == normalise_name(NO_INTERACTION):
            continue
        statement = (triplet.human_box, triplet.verb)
        says_nothing_alone = triplet.verb in vocabulary.transitive_verbs or statement in said
        if triplet.object or not says_nothing_alone:
            said.add(statement)
            kept.append(triplet)
    return kept


def number_people(boxes: Iterable[Box]) -> dict[Box, int]:
    """Each person's number, from 1, in the order in which their boxes first come."""
    return {box: number for number, box in enumerate(dict.fromkeys(boxes), 1)}
