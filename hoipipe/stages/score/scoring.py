"""Running a trained head on a shard's images. Importing it imports torch."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from hoipipe.cache.artifact import StoredFile
from hoipipe.cache.tensor_file import TensorFile
from hoipipe.data.arrays import Record
from hoipipe.data.translation import translate_known
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.heads.collation import collate
from hoipipe.models.heads.head import Head, build_head
from hoipipe.models.heads.inputs import Example, GroundTruth, Pairs, Sample, candidate_pairs
from hoipipe.models.heads.labelling import label_pairs
from hoipipe.settings.head_settings import HeadSettings
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.cached_corpus import CachedCorpus
from hoipipe.stages.graph.task import Results, ShardInputs
from hoipipe.stages.score.score_records import SCORES, scores_record
from hoipipe.stages.train.model_file import read_card

SMALLEST = 1e-30  # keeps a candidate's score above 0, which stands for a deleted one
PAIRS_AT_ONCE = 1024


@lru_cache(maxsize=1)
def load_head(model: StoredFile, settings: HeadSettings, device: str) -> Head:
    """The head in a model's file, ready to score. A process keeps the last one."""
    path = model.verified()
    card = read_card(path)
    head = build_head(settings, card.vocabulary, card.inputs)
    tensors = TensorFile.open(path).tensors()
    head.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
    return head.to(device).eval()


@torch.inference_mode()
def score_image(head: Head, sample: Sample, pairs: Pairs, device: str) -> Record:
    """An image's record. It is scored by itself, so that no other image can change its rounding."""
    parts = {
        name: [np.zeros(0, np.float32)] for name in ("interactiveness", *head.settings.streams)
    }
    at_once = max(len(pairs), 1) if head.sees_rivals else PAIRS_AT_ONCE
    for start in range(0, len(pairs), at_once):
        some = pairs[start : start + at_once]
        scores = head.score(collate([Example(sample, some)]).to(device))
        for name, tensor in scores.items():
            values = tensor.cpu().numpy()
            if values.ndim == 2:
                values = values[some.allowed]
            if not np.isfinite(values).all():
                raise HoipipeError("the model gives scores that are not finite; train it again")
            parts[name].append(values.clip(SMALLEST))
    joined = {name: np.concatenate(values) for name, values in parts.items()}
    return scores_record(sample.instances, pairs, joined)


def _labelled_pairs(
    pairs: Pairs, sample: Sample, truth: GroundTruth, vocabulary: Vocabulary
) -> Pairs:
    """The pairs that match a labelled one, whatever its action."""
    any_action = replace(pairs, allowed=np.ones_like(pairs.allowed))
    labels = label_pairs(any_action, sample.instances, truth, vocabulary).labels
    assert labels is not None
    return pairs[np.flatnonzero(labels.any(1))]


def score_shard(model: StoredFile, settings: Settings, shard: ShardInputs) -> Results:
    """The record of each of the shard's images."""
    head = load_head(model, settings.head, shard.device)
    vocabulary = head.vocabulary
    labelled_only = settings.score.pairs == "annotated"
    split = translate_known(shard.split, vocabulary) if labelled_only else shard.split
    corpus = CachedCorpus(shard.reader, settings.needs, split, vocabulary, np.arange(len(shard)))
    sizes = corpus.input_sizes()
    if sizes != head.inputs:
        raise HoipipeError(f"{model.path} was trained on {head.inputs}, not on {sizes}")
    admitted = head.admitted.cpu().numpy()
    for row in range(len(shard)):
        sample = corpus.sample(row)
        pairs = candidate_pairs(sample.instances, admitted)
        if labelled_only:
            pairs = _labelled_pairs(pairs, sample, corpus.truth(row), vocabulary)
        yield row, {SCORES: score_image(head, sample, pairs, shard.device)}
