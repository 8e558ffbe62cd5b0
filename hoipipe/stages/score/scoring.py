"""Running a trained head on images, and the node of its scores."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.cache.model_file import ModelFile
from hoipipe.data.arrays import Record
from hoipipe.data.translation import translate_known
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.devices import prepare_process
from hoipipe.models.heads.inputs import Example, ImageInputs, InputSizes, Pairs, candidate_pairs
from hoipipe.models.heads.labelling import label_pairs
from hoipipe.settings.head_settings import HeadNeeds
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, node
from hoipipe.stages.score.score_records import FORMAT, scores_record

if TYPE_CHECKING:
    from hoipipe.models.heads.head import Head

SMALLEST = 1e-30  # keeps a candidate's score above 0
PAIRS_AT_ONCE = 1024


@lru_cache(maxsize=1)
def load_head(model: StoredFile, device: str) -> "Head":
    import torch

    from hoipipe.models.heads.head import build_head

    file = ModelFile.open(model.verified())
    head = build_head(
        Settings.of(file.about["settings"]).head,
        file.vocabulary,
        InputSizes(**file.about["inputs"] | {"more_features": ()}),
    )
    head.load_state_dict({name: torch.tensor(values) for name, values in file.tensors().items()})
    return head.to(device).eval()


def score_image(head: "Head", sample: ImageInputs, pairs: Pairs, device: str) -> Record:
    """An image's record. It is scored by itself, so that no other image can change its rounding."""
    import torch

    from hoipipe.models.heads.collation import collate

    parts = {
        name: [np.zeros(0, np.float32)] for name in ("interactiveness", *head.settings.streams)
    }
    at_once = max(len(pairs), 1) if head.sees_rivals else PAIRS_AT_ONCE
    for start in range(0, len(pairs), at_once):
        some = pairs[start : start + at_once]
        with torch.inference_mode():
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


@dataclass(frozen=True)
class Scoring(Work):
    model: StoredFile
    vocabulary: Vocabulary
    labelled_only: bool
    needs: HeadNeeds
    accelerated = True
    shard_sizes = (256, 1024)

    def run(self, shard: ShardTask) -> Results:
        prepare_process(shard.device)
        from hoipipe.stages.graph.cached_corpus import CachedCorpus

        head, vocabulary = load_head(self.model, shard.device), self.vocabulary
        split = translate_known(shard.split, vocabulary) if self.labelled_only else shard.split
        samples = CachedCorpus(shard.reader, self.needs, split, vocabulary, np.arange(len(shard)))
        if (found := samples.input_sizes()) != head.inputs:
            raise HoipipeError(f"{self.model.path} was trained on {head.inputs}, not on {found}")
        admitted = head.admitted.cpu().numpy()
        for row in range(len(shard)):
            sample = samples.sample(row)
            pairs = candidate_pairs(sample.instances, admitted)
            if self.labelled_only:
                anything = replace(pairs, allowed=np.ones_like(pairs.allowed))
                labels = label_pairs(
                    anything, sample.instances, samples.truth(row), vocabulary
                ).labels
                pairs = pairs[np.any(labels, 1)]
            yield row, {"scores": score_image(head, sample, pairs, shard.device)}


def scores_node(cache: Path, settings: Settings, model: StoredFile, inputs: list[Node]) -> Node:
    labelled_only, file = settings.score.pairs == "annotated", ModelFile.open(model.path)
    work = Scoring(model, file.vocabulary, labelled_only, settings.needs)
    facets = ("size", "triplets") if labelled_only else ("size",)
    keys, notes = {"model": model.checksum}, {"vocabulary": asdict(work.vocabulary)}
    used, head = settings.score.pick(), settings.train.head
    made = node(cache, "scores.h5", work, used, inputs, facets, keys, notes, head)
    return replace(made, artifact=replace(made.artifact, format=FORMAT))
