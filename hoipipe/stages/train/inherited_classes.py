"""The classes that a fine-tuned model keeps from its starting model, though its labels lack them.

Labels of "ride horse" alone say nothing of motorcycles. So "ride motorcycle" is still scored, and takes
no part in the loss.
"""

import numpy as np

from hoipipe.data.translation import vocabulary_of
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.stages.train.model_file import ModelFile


def with_inherited_classes(labelled: Vocabulary, start: ModelFile) -> Vocabulary:
    """The vocabulary in which each verb that `start` knows too has all the objects that it had there."""
    known = start.card.vocabulary
    if known.has_same_names(labelled):
        return labelled
    admitted = start.tensors()["admitted"][:-1]
    own_rows = labelled.object_positions(known.objects)
    names = [
        labelled.objects[row] if row >= 0 else name
        for name, row in zip(known.objects, own_rows, strict=True)
    ]
    inherited = [
        (*action, names[category])
        for action, row in zip(labelled.actions, known.join_actions(labelled), strict=True)
        if row >= 0
        for category in np.flatnonzero(admitted[:, row])
    ]
    return vocabulary_of([*labelled.triples, *inherited])


def inherited_combinations(vocabulary: Vocabulary, labelled: Vocabulary) -> np.ndarray:
    """A mask (objects + 1, actions) of what `vocabulary` adds to `labelled`, whose actions it has."""
    rows = np.append(labelled.object_positions(vocabulary.objects), len(labelled.objects))
    is_new_object = rows[:, None] < 0
    return np.asarray(is_new_object | (vocabulary.declared & ~labelled.declared[rows]))
