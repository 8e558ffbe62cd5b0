"""From images' score records to one table of their candidates."""

from collections.abc import Sequence

import numpy as np

from hoipipe.data.arrays import Record, take_or
from hoipipe.data.split import ScoredTriplets
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.regrouping import ScoredCandidates


def _firsts(counts: Sequence[int]) -> np.ndarray:
    """Where each image's rows begin, when those of all the images are joined."""
    return np.cumsum(counts) - counts


def join_candidates(
    records: Sequence[Record], vocabulary: Vocabulary, streams: Sequence[str]
) -> tuple[ScoredCandidates, ScoredTriplets]:
    """The candidates of these records that form a class, and the same rows as triplets.

    A verb's score is the mean of `streams`, if the head has several. The triplets carry that score
    alone, and their images are positions in `records`.
    """
    joined = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
    image = np.repeat(np.arange(len(records)), [len(record["pair"]) for record in records])
    pair = joined["pair"] + _firsts([len(record["human"]) for record in records])[image]
    first_instance = _firsts([len(record["box"]) for record in records])[image]
    first_person = _firsts([record["human"].max(initial=-1) + 1 for record in records])[image]
    person = joined["human"][pair]
    human = person + first_instance
    target = joined["object"][pair]
    target = np.where(target < 0, -1, target + first_instance)
    action = joined["action"].astype(np.int64)
    category = take_or(joined["category"], target, absent=-1)
    if "verb_score" in joined:
        verb_score = joined["verb_score"].astype(float)
    else:
        verb_score = np.mean([joined[stream] for stream in streams], 0).astype(float)
    interactiveness = np.where(vocabulary.interactive[action], joined["interactiveness"][pair], 1)
    detection = joined["detection"].astype(float)
    candidates = ScoredCandidates(
        human=person + first_person,
        object=target,
        action=action,
        label=vocabulary.class_table[category, action],
        verb_score=verb_score,
        interactiveness=interactiveness.astype(float),
        human_score=detection[human],
        object_score=take_or(detection, target, absent=1),
    )
    triplets = ScoredTriplets(
        image=image,
        action=action,
        category=category,
        score=verb_score,
        human_box=joined["box"][human],
        object_box=take_or(joined["box"], target, absent=np.nan),
    )
    in_a_class = candidates.label >= 0
    if in_a_class.all():
        return candidates, triplets
    return candidates[in_a_class], triplets[in_a_class]
