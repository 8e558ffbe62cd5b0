"""Which pairs go on to the costly layers. Their number grows only with an image's instances."""

import math

import numpy as np
import torch
from torch import Tensor

from hoipipe.models.heads.batch import Batch, Census
from hoipipe.models.heads.context.attention import PADDED_AT_ONCE
from hoipipe.models.transfers import upload

SPARE_PAIRS = 12  # beyond those per instance, so that a simple scene loses none


def best_pairs(batch: Batch, logits: Tensor, per_instance: int) -> tuple[Tensor, list[int]]:
    """The rows of each image's pairs with the highest `logits` (P,), in order, and each image's count.

    The "no object" candidates come before all others. The device is not waited for.
    """
    counts = np.array(batch.pair_counts)
    kept = np.minimum(counts, SPARE_PAIRS + per_instance * np.array(batch.instance_counts))
    order = (
        logits.detach().masked_fill(batch.alone, torch.inf).argsort(descending=True, stable=True)
    )
    order = order[batch.image[batch.human[order]].argsort(stable=True)]
    firsts = counts.cumsum() - counts
    ranks = np.concatenate([np.arange(count) for count in kept]) + firsts.repeat(kept)
    return order[upload(ranks, order.device)].sort().values, kept.tolist()


def census_after_screening(batch: Batch) -> Census | None:
    """The whole batch's, where counting anew would wait for a GPU and the padding does no harm."""
    census = batch.census
    largest = max(math.prod(census.by_person), math.prod(census.by_object))
    return census if batch.box.is_cuda and largest <= PADDED_AT_ONCE else None
