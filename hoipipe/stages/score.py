"""The score stage: per image, each factor of the final score for every person, object and action.

A record's streams are (people · (instances + 1), actions), and reshape by `shape`. The last object
is "no object". 0 marks what is no candidate: a self-pair, or a verb that the object does not admit.
"""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.cache.model_file import ModelFile
from hoipipe.cache.shard_formats import Record
from hoipipe.data.translation import translate_known
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.devices import prepare_process
from hoipipe.models.heads.inputs import Example, ImageInputs, InputSizes, Pairs, candidate_pairs
from hoipipe.models.heads.labelling import label_pairs
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.cached_corpus import CachedCorpus
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, node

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
        InputSizes(**file.about["inputs"]),
    )
    head.load_state_dict({name: torch.tensor(values) for name, values in file.tensors().items()})
    return head.to(device).eval()


def score_image(head: "Head", sample: ImageInputs, pairs: Pairs, device: str) -> Record:
    """An image is scored by itself, so that no other image can change its rounding."""
    import torch

    from hoipipe.models.heads.collation import collate

    instances, actions = sample.instances, len(head.vocabulary.actions)
    people, columns = int(instances.person.sum()), len(instances) + 1
    record: Record = {
        name: np.zeros((people * columns, actions), np.float32) for name in head.streams
    }
    record["interactiveness"] = np.zeros(people * columns, np.float32)
    size = max(len(pairs), 1) if head.sees_rivals else PAIRS_AT_ONCE
    for some in (pairs[start : start + size] for start in range(0, len(pairs), size)):
        with torch.inference_mode():
            found = head.score(collate([Example(sample, some)]).to(device))
        rows = some.human * columns + some.object % columns
        for name, tensor in found.items():
            values = tensor.cpu().numpy()
            values.clip(SMALLEST, out=values)
            if not np.isfinite(values).all():
                raise HoipipeError("the model gives scores that are not finite; train it again")
            if values.ndim == 2:
                values *= some.allowed
            record[name][rows] = values
    described = {"instance": instances.id, "box": instances.box, "category": instances.category}
    return (
        record | described | {"detection": instances.score, "shape": np.array([[people, columns]])}
    )


@dataclass(frozen=True)
class Scoring(Work):
    model: StoredFile
    vocabulary: Vocabulary
    labelled_only: bool
    accelerated = True
    shard_sizes = (256, 1024)

    def run(self, shard: ShardTask) -> Results:
        head, vocabulary = load_head(self.model, prepare_process(shard.device)), self.vocabulary
        split = translate_known(shard.split, vocabulary) if self.labelled_only else shard.split
        samples = CachedCorpus(shard.reader, split, vocabulary, np.arange(len(shard)))
        if (found := samples.inputs()) != head.inputs:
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
    work = Scoring(model, file.vocabulary, labelled_only)
    facets = ("size", "triplets") if labelled_only else ("size",)
    keys, notes = {"model": model.checksum}, {"vocabulary": asdict(work.vocabulary)}
    used, head = settings.score.pick(), settings.train.head
    return node(cache, "scores.h5", work, used, inputs, facets, keys, notes, head)
