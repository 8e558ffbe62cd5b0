"""The score stage: a head's scores for every candidate triplet, as a node. No torch is imported here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.cache.file_formats import TensorFile
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.models.runtime.process import loaded_once
from hoipipe.settings.plugin_settings import HEAD
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.networks import plugin_checksums, plugin_key
from hoipipe.stages.graph.node import FileNode, ImageNode
from hoipipe.stages.graph.task import Computation, Results, ShardInputs
from hoipipe.stages.model_card import read_card
from hoipipe.stages.perception import Perception
from hoipipe.stages.phrases import AskedVerbs
from hoipipe.stages.score.records import SCORES, SCORES_FORMAT

if TYPE_CHECKING:
    from hoipipe.models.heads.head import Head


@dataclass(frozen=True, eq=False)
class StoredHead:
    """The head in a model's `file`, before it is loaded. `code` is a plug-in head's hash, or empty."""

    file: StoredFile
    settings: Settings
    code: str
    asked: AskedVerbs | None = None
    buffers: Mapping[str, np.ndarray] = field(default_factory=dict)  # those of `asked`

    def _load(self, device: str) -> "Head":
        import torch

        from hoipipe.models.heads.head import build_head

        path = self.file.verified()
        card = read_card(path)
        vocabulary = self.asked.vocabulary if self.asked else card.vocabulary
        head = build_head(
            self.settings.head, vocabulary, card.inputs, self.settings.plugins.get(HEAD)
        )
        tensors = TensorFile.open(path).tensors()
        if self.asked:
            tensors = self.asked.over(tensors, self.buffers)
        try:
            head.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
        except RuntimeError as error:
            raise HoipipeError(f"{path}: its weights do not fit the head. {error}") from error
        return head.to(device).eval()

    def open(self, device: str) -> "Head":
        """Return the head, ready to score. A process loads it once."""
        prepare_process(device)
        key = self.file, repr(self.settings.head), self.code, self.asked and self.asked.key, device
        return loaded_once(key, partial(self._load, device))


def _score(stored: StoredHead, shard: ShardInputs) -> Results:
    head = shard.open(stored)
    from hoipipe.stages.score.scoring import score_shard  # torch, now that it is set up

    return score_shard(head, stored.settings, shard)


class ScoresNode(ImageNode):
    """The node of a model's scores for every candidate triplet of an image, before they are fused.

    `model` is a finished model's file, or the node that trains one. `trained_vocabulary` is that model's.
    A head that reads phrases may be `asked` for other verbs.
    """

    stage = "score"
    kind = SCORES
    suffix = ".h5"
    format = SCORES_FORMAT

    def __init__(
        self,
        perception: Perception,
        model: StoredFile | FileNode,
        trained_vocabulary: Vocabulary,
        asked: AskedVerbs | None = None,
    ) -> None:
        trained_here = [model] if isinstance(model, FileNode) else []
        super().__init__(perception.cache, [*perception.head_inputs, *trained_here])
        self.run_settings = perception.settings
        self.text_model = perception.text_model
        self.model = model
        self.trained_vocabulary = trained_vocabulary
        self.asked = asked
        self.vocabulary = asked.vocabulary if asked else trained_vocabulary
        self._asked_buffers: dict[str, np.ndarray] = {}

    @property
    def model_file(self) -> StoredFile:
        """The model's file. A model that this run trains must be built first."""
        return self.model.stored_file() if isinstance(self.model, FileNode) else self.model

    @property
    def accelerated(self) -> bool:
        return True

    @property
    def shard_sizes(self) -> tuple[int, int]:
        return 256, 1024  # an image takes only milliseconds

    @cached_property
    def _plugin_key(self) -> str:
        plugin = self.run_settings.plugins.get(HEAD)
        return plugin_key(self.cache, plugin) if plugin else ""

    def _embed_asked_verbs(self) -> dict[str, np.ndarray]:
        if self.asked and self.text_model and not self._asked_buffers:
            self._asked_buffers = self.asked.buffers(self.text_model.embed)
        return self._asked_buffers

    @cached_property
    def head(self) -> StoredHead:
        """The head that the node runs, once the model's file exists."""
        buffers = self._embed_asked_verbs()
        return StoredHead(self.model_file, self.run_settings, self._plugin_key, self.asked, buffers)

    def check_before(self) -> None:
        """Embed any verbs that are asked for, so that a bad one stops the run before any network runs."""
        self._embed_asked_verbs()

    def settings(self) -> dict[str, Any]:
        head = self.run_settings.head
        of_head = head.pick(*head.scoring_settings) if head.scoring_settings else {}
        return self.run_settings.score.keyed("pairs") | of_head

    def inputs(self) -> dict[str, str]:
        inputs = {"model": self.model_file.checksum}
        if self._plugin_key:
            inputs[HEAD] = self._plugin_key
        if self.asked:
            inputs["verbs"] = self.asked.key
        return inputs

    def code(self) -> str:
        return self.run_settings.head.prefix

    def notes(self) -> dict[str, Any]:
        return {"vocabulary": asdict(self.vocabulary)}

    def fingerprints(self, images: ImageSet) -> list[np.ndarray]:
        if self.run_settings.score.pairs == "annotated":
            return [images.size_fingerprints, images.label_fingerprints.triplets]
        return [images.size_fingerprints]

    def files(self, subset: Subset) -> dict[Path, str]:
        """Return the files outside the cache: a finished model's, and those of a plug-in head."""
        plugin = self.run_settings.plugins.get(HEAD)
        files = plugin_checksums(self.cache, plugin) if plugin else {}
        if isinstance(self.model, StoredFile):
            files[self.model.path] = self.model.checksum
        return files

    def computation(self) -> Computation:
        return partial(_score, self.head)
