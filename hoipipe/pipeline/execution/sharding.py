"""Cutting a stage's images into shards."""

from collections.abc import Sequence
from math import ceil

import numpy as np

LARGEST, SMALLEST = 1 / 4, 1 / 64  # of one worker's share of the images


def cut(sets: Sequence[np.ndarray], workers: int, fewest: int, most: int) -> list[list[np.ndarray]]:
    """Each set's rows, in shards that shrink as the work runs out, so that workers end together.

    No shard has over `most` rows, and only the last of a set has under `fewest`.
    """
    left = sum(map(len, sets))
    largest, smallest = (left / workers * share for share in (LARGEST, SMALLEST))
    plan: list[list[np.ndarray]] = []
    for rows in sets:
        plan.append([])
        start = 0
        while start < len(rows):
            wanted = np.clip(left / workers / 2, smallest, largest) if workers > 1 else largest
            shard = rows[start : start + min(max(ceil(wanted), fewest), most)]
            plan[-1].append(shard)
            start, left = start + len(shard), left - len(shard)
    return plan
