"""The scores as a node of the graph."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.models.devices import prepare_process
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.input_nodes import InputNodes
from hoipipe.stages.score.score_records import SCORES, SCORES_FORMAT
from hoipipe.stages.train.model_node import ModelNode


def _score(model: StoredFile, settings: Settings, shard: ShardInputs) -> Results:
    prepare_process(shard.device)
    from hoipipe.stages.score.scoring import score_shard  # torch, now that it is set up

    return score_shard(model, settings, shard)


class ScoresNode(ImageNode):
    """A model's scores for every candidate triplet of an image, before they are fused."""

    stage = "score"
    kind = SCORES
    suffix = ".h5"
    format = SCORES_FORMAT

    def __init__(self, run: Settings, head_inputs: InputNodes, model: ModelNode) -> None:
        super().__init__(model.cache, [*head_inputs.nodes, model])
        self.run = run
        self.model = model

    @property
    def accelerated(self) -> bool:
        """A head gains from a GPU."""
        return True

    @property
    def shard_sizes(self) -> tuple[int, int]:
        """An image takes milliseconds."""
        return 256, 1024

    def settings(self) -> dict[str, Any]:
        """Which pairs are scored."""
        return self.run.score.keyed()

    def inputs(self) -> dict[str, str]:
        """The model's file."""
        return {"model": self.model.stored_file().checksum}

    def code(self) -> str:
        """The head."""
        return self.run.train.head

    def notes(self) -> dict[str, Any]:
        """The vocabulary that numbers its actions and categories."""
        return {"vocabulary": asdict(self.model.vocabulary)}

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Of the image's size, and of its labels if they choose the pairs."""
        if self.run.score.pairs == "annotated":
            return [images.size_fingerprints, images.label_fingerprints.triplets]
        return [images.size_fingerprints]

    def files(self, subset: Subset) -> dict[Path, str]:
        """A given model's."""
        return self.model.outside_files()

    def computation(self) -> Computation:
        """Runs the head."""
        return partial(_score, self.model.stored_file(), self.run)
