"""Predicted triplets, numbered by a split's images and vocabulary."""

from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import AlignedArrays


@dataclass(frozen=True)
class ScoredTriplets(AlignedArrays):
    image: np.ndarray
    action: np.ndarray
    category: np.ndarray  # -1 where there is no object, or it is not named
    score: np.ndarray
    human_box: np.ndarray
    object_box: np.ndarray  # NaN where there is no object
