"""HICO-DET's zero-shot splits: classes whose labels training never sees."""

from dataclasses import replace

import numpy as np

from hoipipe.data.arrays import take_or
from hoipipe.data.benchmarks import HICODET
from hoipipe.data.published_lists import hico_unseen
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError


def unseen_classes(split: Split, name: str) -> np.ndarray:
    """A mask (classes,) of the classes that the zero-shot split `name` hides; `none` hides none."""
    if name == "none":
        return np.zeros(len(split.vocabulary.class_names), bool)
    if split.benchmark != HICODET:
        raise HoipipeError(f"train.zero_shot={name} is a split of HICO-DET; use --dataset hicodet")
    return hico_unseen(name)


def hidden_combinations(split: Split, name: str) -> np.ndarray:
    """The unseen classes as a mask (objects + 1, actions). The last row is "no object"."""
    return take_or(unseen_classes(split, name), split.vocabulary.class_table, absent=False)


def seen_labels(split: Split, name: str) -> Split:
    """The split without the triplets of its unseen classes."""
    unseen = unseen_classes(split, name)[split.classes]
    return replace(split, triplets=split.triplets[~unseen])
