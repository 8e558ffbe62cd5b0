"""Predicted triplets, numbered by a split's images and vocabulary."""

from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import AlignedArrays


@dataclass(frozen=True)
class ScoredTriplets(AlignedArrays):
    """Predicted (person, action, object) triplets with their scores, one to a row."""

    image: np.ndarray  # row in the split's images
    action: np.ndarray  # position in the vocabulary's actions
    category: np.ndarray  # -1 where there is no object, or it is not named
    score: np.ndarray
    human_box: np.ndarray  # (N, 4)
    object_box: np.ndarray  # (N, 4), NaN where there is no object
