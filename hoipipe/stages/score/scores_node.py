"""The scores as a node of the graph."""

from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from hoipipe.settings.own_parts import HEAD
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.graph.own_code import own_checksums, own_key
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.input_nodes import InputNodes
from hoipipe.stages.phrases.asked_verbs import AskedVerbs
from hoipipe.stages.score.score_records import SCORES, SCORES_FORMAT
from hoipipe.stages.score.stored_head import StoredHead
from hoipipe.stages.train.model_node import ModelNode


def _score(stored: StoredHead, shard: ShardInputs) -> Results:
    head = shard.open(stored)
    from hoipipe.stages.score.scoring import score_shard  # torch, now that it is set up

    return score_shard(head, stored.settings, shard)


class ScoresNode(ImageNode):
    """A model's scores for every candidate triplet of an image, before they are fused.

    A text head may be `asked` for other verbs than its own.
    """

    stage = "score"
    kind = SCORES
    suffix = ".h5"
    format = SCORES_FORMAT

    def __init__(
        self,
        run: Settings,
        head_inputs: InputNodes,
        model: ModelNode,
        asked: AskedVerbs | None = None,
    ) -> None:
        super().__init__(model.cache, [*head_inputs.nodes, model])
        self.run = run
        self.model = model
        self.asked = asked
        self.vocabulary = asked.vocabulary if asked else model.vocabulary
        self.text_model = head_inputs.text_model

    @property
    def accelerated(self) -> bool:
        """A head gains from a GPU."""
        return True

    @property
    def shard_sizes(self) -> tuple[int, int]:
        """An image takes milliseconds."""
        return 256, 1024

    @cached_property
    def _own_code(self) -> str:
        own = self.run.own.get(HEAD)
        return own_key(self.cache, own) if own else ""

    @cached_property
    def _asked_buffers(self) -> dict[str, np.ndarray]:
        asked = self.asked
        return asked.buffers(self.text_model.embed) if asked and self.text_model else {}

    @cached_property
    def head(self) -> StoredHead:
        """What it runs, once the model is there."""
        model = self.model
        return StoredHead(
            model.stored_file(), self.run, self._own_code, self.asked, self._asked_buffers
        )

    def check_before(self) -> None:
        """Embed any verbs that are asked for, so that a bad one stops the run before its networks."""
        self._asked_buffers  # noqa: B018

    def settings(self) -> dict[str, Any]:
        """Which pairs are scored, and what a finished text head may be told anew."""
        settings = self.run.score.keyed("pairs")
        return settings | self.run.head.pick("likeness", "pairs") if self.text_model else settings

    def inputs(self) -> dict[str, str]:
        """The model's file, the code of a head that is the user's own, and the verbs asked for."""
        inputs = {"model": self.model.stored_file().checksum}
        if self._own_code:
            inputs[HEAD] = self._own_code
        if self.asked:
            inputs["verbs"] = self.asked.key
        return inputs

    def code(self) -> str:
        """The shipped head that it runs, or a subclass of which."""
        return self.run.head.prefix

    def notes(self) -> dict[str, Any]:
        """The vocabulary that numbers its actions and categories."""
        return {"vocabulary": asdict(self.vocabulary)}

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        """Of the image's size, and of its labels if they choose the pairs."""
        if self.run.score.pairs == "annotated":
            return [images.size_fingerprints, images.label_fingerprints.triplets]
        return [images.size_fingerprints]

    def files(self, subset: Subset) -> dict[Path, str]:
        """A given model's, and those that a user's own head reads."""
        own = self.run.own.get(HEAD)
        return self.model.outside_files() | (own_checksums(self.cache, own) if own else {})

    def computation(self) -> Computation:
        """Runs the head."""
        return partial(_score, self.head)
