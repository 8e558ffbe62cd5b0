"""Running a trained head on a shard's images. Importing this module imports torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hoipipe.data.arrays import Record
from hoipipe.data.translation import translate_known
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import Head
from hoipipe.models.heads.inputs import (
    Example,
    GroundTruth,
    Pairs,
    Sample,
    candidate_pairs,
    label_pairs,
)
from hoipipe.models.heads.packed_batch import to_device
from hoipipe.models.runtime.tensors import gpu_arithmetic
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.corpus import CachedCorpus
from hoipipe.stages.graph.task import Results, ShardInputs
from hoipipe.stages.score.records import SCORES, scores_record, without_low_scores

SMALLEST = 1e-30  # keeps a candidate's score above 0, which stands for a deleted one
PAIRS_AT_ONCE = 1024
SCORING_BATCHES = {"cpu": 1, "cuda": 32}  # on a CPU, no other image may change an image's rounding


def _scores(head: Head, examples: Sequence[Example], device: str) -> list[Record]:
    """Score one batch. Return per example `interactiveness` (P,), and each stream where allowed."""
    batch = to_device(collate(examples), device)
    with gpu_arithmetic(device):
        scores: Any = head.score(batch)
    shapes = {"interactiveness": batch.alone.shape}
    shapes |= dict.fromkeys(head.settings.streams, batch.allowed.shape)
    records: list[Record] = [{} for _ in examples]
    for name, shape in shapes.items():
        tensor: Any = scores.get(name) if isinstance(scores, dict) else scores
        head.require_shape("score", f"a dict with {name!r}", tensor, shape)
        by_image = np.split(tensor.float().cpu().numpy(), np.cumsum(batch.pair_counts)[:-1])
        for record, example, values in zip(records, examples, by_image, strict=True):
            if values.ndim == 2:
                values = values[example.pairs.allowed]
            if not np.isfinite(values).all():
                raise HoipipeError("the model gives scores that are not finite; train it again")
            if ((values < 0) | (values > 1)).any():
                raise HoipipeError(f"{type(head).__name__}.score must give {name!r} from 0 to 1")
            record[name] = values.clip(SMALLEST)
    return records


def score_image(head: Head, sample: Sample, pairs: Pairs, device: str) -> Record:
    """Score one image alone, so that no other can change its rounding, and return its record."""
    names = ("interactiveness", *head.settings.streams)
    chunks = [dict.fromkeys(names, np.zeros(0, np.float32))]
    at_once = max(len(pairs), 1) if head.sees_rivals else PAIRS_AT_ONCE
    with torch.no_grad():
        for start in range(0, len(pairs), at_once):
            chunks += _scores(head, [Example(sample, pairs[start : start + at_once])], device)
    joined = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
    return scores_record(sample.instances, pairs, joined)


@torch.no_grad()
def score_together(head: Head, examples: Sequence[Example], device: str) -> list[Record]:
    """Return a few images' records, batching the small ones. It equals `score_image` up to rounding.

    Candidates below the head's `least_score` are dropped.
    """
    most_pairs = PAIRS_AT_ONCE // 4 if device == "cpu" else PAIRS_AT_ONCE
    small = [row for row, example in enumerate(examples) if 0 < len(example.pairs) <= most_pairs]
    batched = _scores(head, [examples[row] for row in small], device) if small else []
    scores = dict(zip(small, batched, strict=True))
    records = (
        scores_record(example.sample.instances, example.pairs, scores[row])
        if row in scores
        else score_image(head, example.sample, example.pairs, device)
        for row, example in enumerate(examples)
    )
    return [
        without_low_scores(record, head.settings.streams, head.least_score) for record in records
    ]


def _labelled_pairs(
    pairs: Pairs, sample: Sample, truth: GroundTruth, vocabulary: Vocabulary
) -> Pairs:
    """Return the pairs that match a labelled pair, whatever its action."""
    any_action = replace(pairs, allowed=np.ones_like(pairs.allowed))
    labels = label_pairs(any_action, sample.instances, truth, vocabulary).labels
    assert labels is not None
    return pairs[np.flatnonzero(labels.any(1))]


def score_shard(head: Head, settings: Settings, shard: ShardInputs) -> Results:
    """Yield the score record of each of the shard's images."""
    vocabulary = head.vocabulary
    labelled_only = settings.score.pairs == "annotated"
    split = translate_known(shard.split, vocabulary) if labelled_only else shard.split
    corpus = CachedCorpus(shard.reader, settings.needs, split, vocabulary, np.arange(len(shard)))
    sizes = replace(corpus.input_sizes(), text=head.inputs.text, close_ups=head.inputs.close_ups)
    from_geometry = settings.head.works_without_pixels and not settings.needs.feature_sets
    if sizes != head.inputs and not from_geometry:
        raise HoipipeError(f"the model was trained on {head.inputs}, not on {sizes}")
    admitted = head.admitted.cpu().numpy()
    paired = head.paired().cpu().numpy()

    def example(row: int) -> Example:
        sample = corpus.sample(row)
        pairs = candidate_pairs(sample.instances, admitted, paired)
        if labelled_only:
            pairs = _labelled_pairs(pairs, sample, corpus.truth(row), vocabulary)
        return Example(sample, pairs)

    size = shard.batch_size or SCORING_BATCHES[shard.device]
    for first in range(0, len(shard), size):
        rows = range(first, min(first + size, len(shard)))
        records = score_together(head, [example(row) for row in rows], shard.device)
        for row, record in zip(rows, records, strict=True):
            yield row, {SCORES: record}
