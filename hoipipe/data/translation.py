"""Making vocabularies, and renumbering labels from one vocabulary to another by their names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hoipipe.data.arrays import positions
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split, concatenate
from hoipipe.data.vocabulary import PERSON, Vocabulary, normalise_name

Triple = tuple[str, str, str]  # verb, role, and the object or ""


def vocabulary_of(classes: Iterable[Triple]) -> Vocabulary:
    """Sorted names. Of several spellings of one name, the first in sorted order stands."""
    triples = sorted(set(classes))
    verbs: dict[str, str] = {}
    names = {PERSON: PERSON}
    for verb, _, name in triples:
        verbs.setdefault(normalise_name(verb), verb)
        names.setdefault(normalise_name(name), name)
    triples = sorted(
        {(verbs[normalise_name(v)], role, names[normalise_name(n)]) for v, role, n in triples}
    )
    actions = sorted({(verb, role) for verb, role, _ in triples})
    objects = sorted(name for name in names.values() if name)
    combinations = zip(
        positions((triple[:2] for triple in triples), actions).tolist(),
        positions((triple[2] for triple in triples), objects).tolist(),
        strict=True,
    )
    return Vocabulary(tuple(actions), tuple(objects), tuple(combinations), by_object=True)


def shared_vocabulary(vocabularies: Iterable[Vocabulary]) -> Vocabulary:
    return vocabulary_of(
        (*known.actions[action], known.objects[category] if category >= 0 else "")
        for known in vocabularies
        for action, category in known.combinations
    )


def translate(split: Split, vocabulary: Vocabulary) -> Split:
    """The same labels, numbered by another vocabulary. Names that it lacks become -1."""
    category = vocabulary.object_positions(split.vocabulary.objects)[split.instances.category]
    action = vocabulary.action_positions(split.vocabulary.actions)[split.triplets.action]
    return replace(
        split,
        vocabulary=vocabulary,
        instances=replace(split.instances, category=category),
        triplets=replace(split.triplets, action=action),
    )


def translate_known(split: Split, vocabulary: Vocabulary) -> Split:
    """The triplets whose names `vocabulary` holds, numbered by it."""
    named = translate(split, vocabulary)
    known = (named.triplets.action >= 0) & (
        (named.object_categories >= 0) | (named.triplets.object < 0)
    )
    return replace(named, triplets=named.triplets[known])


def merge_splits(splits: Sequence[Split]) -> Split:
    vocabulary = shared_vocabulary(split.vocabulary for split in splits)
    return concatenate([translate(split, vocabulary) for split in splits])


def translate_triplets(
    triplets: ScoredTriplets, source: Vocabulary, target: Vocabulary
) -> ScoredTriplets:
    """Triplets that `source` numbers, numbered by `target`, which has every name of `source`."""
    categories = np.array([*target.object_positions(source.objects), -1])  # "no object" stays
    actions = target.action_positions(source.actions)
    return replace(
        triplets, action=actions[triplets.action], category=categories[triplets.category]
    )
