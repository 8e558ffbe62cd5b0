"""Cutting a stage's images into shards."""

from collections.abc import Sequence
from math import ceil

import numpy as np

# The bounds of a shard's size, as parts of one worker's share of the images.
LARGEST = 1 / 4
SMALLEST = 1 / 64


def cut(sets: Sequence[np.ndarray], workers: int, fewest: int, most: int) -> list[list[np.ndarray]]:
    """Cut each set's rows into shards that shrink as the work runs out, so that workers end together.

    No shard has over `most` rows, and only the last of a set has under `fewest`.
    """
    remaining = sum(map(len, sets))
    largest = remaining / workers * LARGEST
    smallest = remaining / workers * SMALLEST
    shards_by_set = []
    for rows in sets:
        shards = []
        start = 0
        while start < len(rows):
            if workers > 1:  # half of a worker's share of what remains
                wanted = np.clip(remaining / workers / 2, smallest, largest)
            else:
                wanted = largest
            size = min(max(ceil(wanted), fewest), most)
            shard = rows[start : start + size]
            shards.append(shard)
            start += len(shard)
            remaining -= len(shard)
        shards_by_set.append(shards)
    return shards_by_set
