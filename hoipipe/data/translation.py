"""Building vocabularies, renumbering labels between them by name, and hiding zero-shot classes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hoipipe.data.arrays import positions, take_or
from hoipipe.data.benchmarks import HICODET, hico_unseen
from hoipipe.data.split import ScoredTriplets, Split, concatenate
from hoipipe.data.vocabulary import PERSON, Vocabulary, normalise_name
from hoipipe.errors import HoipipeError

Triple = tuple[str, str, str]  # verb, role, and the object or ""


def vocabulary_of(classes: Iterable[Triple]) -> Vocabulary:
    """Build the vocabulary that has these classes, with its names sorted.

    Of several spellings of one name, the first in sorted order is kept.
    """
    given = sorted(set(classes))
    verb_spelling: dict[str, str] = {}
    object_spelling = {PERSON: PERSON}
    for verb, _, name in given:
        verb_spelling.setdefault(normalise_name(verb), verb)
        object_spelling.setdefault(normalise_name(name), name)
    triples = sorted(
        {
            (verb_spelling[normalise_name(verb)], role, object_spelling[normalise_name(name)])
            for verb, role, name in given
        }
    )
    actions = sorted({(verb, role) for verb, role, _ in triples})
    objects = sorted(name for name in object_spelling.values() if name)
    class_actions = positions(((verb, role) for verb, role, _ in triples), actions)
    class_objects = positions((name for _, _, name in triples), objects)
    combinations = zip(class_actions.tolist(), class_objects.tolist(), strict=True)
    return Vocabulary(tuple(actions), tuple(objects), tuple(combinations), by_object=True)


def shared_vocabulary(vocabularies: Iterable[Vocabulary]) -> Vocabulary:
    """Return the union of these vocabularies' combinations, as one vocabulary."""
    return vocabulary_of(triple for known in vocabularies for triple in known.triples)


def translate(split: Split, vocabulary: Vocabulary, across_roles: bool = False) -> Split:
    """Renumber a split's labels by another vocabulary. Names that it lacks become -1.

    With `across_roles`, a verb may match under another role, as in `Vocabulary.join_actions`.
    """
    category = vocabulary.object_positions(split.vocabulary.objects)[split.instances.category]
    if across_roles:
        actions = vocabulary.join_actions(split.vocabulary)
    else:
        actions = vocabulary.action_positions(split.vocabulary.actions)
    return replace(
        split,
        vocabulary=vocabulary,
        instances=replace(split.instances, category=category),
        triplets=replace(split.triplets, action=actions[split.triplets.action]),
    )


def translate_known(split: Split, vocabulary: Vocabulary, across_roles: bool = False) -> Split:
    """Renumber as `translate` does, and drop the triplets whose names `vocabulary` lacks."""
    translated = translate(split, vocabulary, across_roles)
    triplets = translated.triplets
    known_action = triplets.action >= 0
    known_object = (translated.object_categories >= 0) | (triplets.object < 0)
    return replace(translated, triplets=triplets[known_action & known_object])


def without_labels_of(split: Split, rows: np.ndarray) -> Split:
    """Drop from a custom split the labels of the images at `rows`, and classes that only they have."""
    is_kept = ~np.isin(split.instances.image, rows)
    if is_kept.all():
        return split
    new_row = np.cumsum(is_kept) - 1
    kept = split.triplets[is_kept[split.triplets.human]]
    triplets = replace(
        kept, human=new_row[kept.human], object=take_or(new_row, kept.object, absent=-1)
    )
    split = replace(split, instances=split.instances[is_kept], triplets=triplets)
    triples = split.vocabulary.triples
    return translate(split, vocabulary_of(triples[number] for number in np.unique(split.classes)))


def merge_splits(splits: Sequence[Split]) -> Split:
    """Join splits that have different vocabularies into one, under their shared vocabulary."""
    vocabulary = shared_vocabulary(split.vocabulary for split in splits)
    return concatenate([translate(split, vocabulary) for split in splits])


def translate_triplets(
    triplets: ScoredTriplets, source: Vocabulary, target: Vocabulary
) -> ScoredTriplets:
    """Renumber predictions from the vocabulary `source` to `target`, dropping those that it lacks."""
    action = positions(range(len(source.actions)), source.join_actions(target))[triplets.action]
    category = take_or(target.object_positions(source.objects), triplets.category, absent=-1)
    known = action >= 0
    if target.by_object:
        known &= (category >= 0) | (triplets.category < 0)
    translated = replace(triplets, action=action, category=category)
    return translated if known.all() else translated[known]


def unseen_classes(split: Split, name: str) -> np.ndarray:
    """Return a mask (classes,) of the classes that the zero-shot split `name` hides, if not `none`."""
    if name == "none":
        return np.zeros(len(split.vocabulary.class_names), bool)
    if split.benchmark != HICODET:
        raise HoipipeError(f"train.zero_shot={name} is a split of HICO-DET; use --dataset hicodet")
    return hico_unseen(name)


def hidden_combinations(split: Split, name: str) -> np.ndarray:
    """Return the unseen classes as a mask (objects + 1, actions). The last row is "no object"."""
    return take_or(unseen_classes(split, name), split.vocabulary.class_table, absent=False)


def seen_labels(split: Split, name: str) -> Split:
    """Return the split without the triplets of its unseen classes."""
    unseen = unseen_classes(split, name)[split.classes]
    return replace(split, triplets=split.triplets[~unseen])
