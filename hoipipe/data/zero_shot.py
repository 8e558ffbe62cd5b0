"""HICO-DET's zero-shot splits: classes whose labels training never sees."""

from dataclasses import replace

import numpy as np

from hoipipe.data.benchmarks import HICODET
from hoipipe.data.published_lists import hico_unseen
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError


def unseen_classes(split: Split, name: str) -> np.ndarray:
    if name == "none":
        return np.zeros(len(split.vocabulary.class_names), bool)
    if split.benchmark != HICODET:
        raise HoipipeError(f"train.zero_shot={name} is a split of HICO-DET; use --dataset hicodet")
    return hico_unseen(name)


def hidden_combinations(split: Split, name: str) -> np.ndarray:
    """(objects + 1, actions)."""
    return np.append(unseen_classes(split, name), False)[split.vocabulary.class_table]


def seen_labels(split: Split, name: str) -> Split:
    return replace(split, triplets=split.triplets[~unseen_classes(split, name)[split.classes]])
