"""The model as a node of the graph: one that the run trains, or a finished one that it is given."""

import logging
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import StoredFile, manifest_of
from hoipipe.cache.file_formats import read_checked_json
from hoipipe.cache.keys import digest
from hoipipe.data.formats.detections.detection_files import is_results_file
from hoipipe.data.split import Split
from hoipipe.data.translation import seen_labels
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.models.perception.weights.hub import TEXT_MODEL
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.settings.own_parts import HEAD
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import FileNode, Node, locations
from hoipipe.stages.graph.own_code import OwnCode, own_checksums, own_key
from hoipipe.stages.input_nodes import InputNodes
from hoipipe.stages.train.further_sets import FurtherSet
from hoipipe.stages.train.model_file import ModelFile
from hoipipe.stages.train.model_spec import (
    FurtherSpec,
    Measure,
    ModelSpec,
    StartingModel,
    checkpoints_of,
)
from hoipipe.stages.train.training_log import log_path
from hoipipe.stages.train.training_set import TrainingSet
from hoipipe.stages.train.training_task import TrainingTask
from hoipipe.versions import version_of

log = logging.getLogger(__name__)


class ModelNode(FileNode, ABC):
    """A head's weights. `stored_file` has them, and their checksum is in the keys of all that follows."""

    stage = "train"
    kind = "models"
    suffix = ".safetensors"

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary:
        """The actions and categories that the head knows."""

    def outside_files(self) -> dict[Path, str]:
        """Its file with its checksum, if that lies outside the cache and so could not be rebuilt."""
        return {}


class GivenModelNode(ModelNode):
    """A finished model's file."""

    def __init__(self, cache: Path, file: ModelFile) -> None:
        super().__init__(cache)
        self.file = file

    @property
    def stored(self) -> bool:
        """It is not in the cache."""
        return False

    @property
    def vocabulary(self) -> Vocabulary:
        """Its card's."""
        return self.file.card.vocabulary

    def stored_file(self) -> StoredFile:
        """The file that was given."""
        return StoredFile(self.file.path, self.file.checksum)

    def outside_files(self) -> dict[Path, str]:
        """The file that was given."""
        return {self.file.path: self.file.checksum}


class TrainedModelNode(ModelNode):
    """The model that a run trains on its training set. `measure` scores it after each epoch."""

    def __init__(
        self, run: Settings, head_inputs: InputNodes, training_set: TrainingSet, measure: Measure
    ) -> None:
        super().__init__(training_set.images.cache, head_inputs.nodes)
        self.run = run
        self.head_inputs = head_inputs
        self.training_set = training_set
        self.measure = measure

    @property
    def vocabulary(self) -> Vocabulary:
        """The training labels'."""
        return self.training_set.images.labels.vocabulary

    @property
    def accelerated(self) -> bool:
        """Training gains from a GPU."""
        return True

    def _has_same_backbone(self, start: ModelFile) -> bool:
        if start.card.backbone is not None:
            return start.card.backbone == self.head_inputs.backbone
        # A model in a cache of 0.1.0 does not say, but its manifest has the key of its features.
        manifest = read_checked_json(manifest_of(start.path)) or {}
        keys = {node.name: node.artifact.key for node in self.head_inputs.nodes}
        return bool(manifest.get("inputs", {}).get("maps") == keys.get("maps"))

    def _starting_model(self) -> StartingModel | None:
        start = self.training_set.start
        if not start:
            return None
        sizes = start.card.inputs.more_features  # in the order of the layers that read them
        more_backbones = [start.card.more_backbones[features.name] for features in sizes]
        same_more_backbones = more_backbones == list(self.head_inputs.more_backbones.values())
        # Another dataset's verbs and objects may be the very ones that must stay unseen.
        by_name = self.run.train.zero_shot == "none"
        return StartingModel(start, self._has_same_backbone(start), same_more_backbones, by_name)

    def settings(self) -> dict[str, Any]:
        """`train.*` and the head's own. Those that name a model or a head count by its content."""
        settings = self.run.train.keyed()
        del settings["train.init"]
        if own := self.run.own.get(HEAD):
            settings |= {HEAD: own.plugin.name} | own.pick()
        else:
            settings |= self.run.head.keyed()
        if self.head_inputs.text_model:
            del settings[TEXT_MODEL]
        return settings

    def inputs(self) -> dict[str, str]:
        """The training images with their labels, the starting model, and code that only some run."""
        images = self.training_set.images
        rows = self.training_set.kept.rows
        records = [node.image_keys(images)[rows] for node in self.head_inputs.nodes]
        labels = images.label_fingerprints
        inputs = {
            "images": digest(records, images.size_fingerprints[rows]),
            "labels": digest(labels.triplets[rows], labels.name[rows], asdict(self.vocabulary)),
        }
        sets = self.training_set.sets
        if self.run.train.holdout and sets.max(initial=-1) + 1 < len(sets):
            inputs["groups"] = digest(self.training_set.is_held_out)
        if start := self._starting_model():
            inputs["train.init"] = digest(start.file.checksum, start.same_backbone)
            if start.by_name and not start.file.card.vocabulary.has_same_names(self.vocabulary):
                inputs["renumbering"] = str(version_of("renumbering"))
        if self.run.train.epochs is None and not self.run.train.steps:
            inputs["schedule"] = str(version_of("schedule"))
        if own := self.run.own.get(HEAD):
            inputs[HEAD] = own_key(self.cache, own)
        if text_model := self.head_inputs.text_model:
            inputs[TEXT_MODEL] = digest(version_of("phrases"), text_model.checksums)
        if further := self.training_set.further:
            inputs["data"] = digest(version_of("further"), [dataset.key() for dataset in further])
        return inputs

    def code(self) -> str:
        """The shipped head that it is, or is a subclass of."""
        return self.run.head.prefix

    def notes(self) -> dict[str, Any]:
        """The split and the results files, by which it is described. No key has their names."""
        sources = self.run.detect.pick("boxes", "masks", "keypoints")
        files = {setting: value for setting, value in sources.items() if is_results_file(value)}
        return {"trained_on": self.training_set.images.labels.name, "results_files": files}

    def demands(self) -> dict[Node, list[Subset]]:
        """The head's inputs, for every usable training image."""
        further = [dataset.kept for dataset in self.training_set.further if dataset.settings.pixels]
        return {node: [self.training_set.usable, *further] for node in self.head_inputs.nodes}

    def checkpoint(self) -> StoredFile | None:
        """The last that its training saved."""
        return checkpoints_of(self.artifact).single()

    def _phrases(self, split: Split) -> EmbeddedVocabulary | None:
        if text_model := self.head_inputs.text_model:
            return EmbeddedVocabulary.of(text_model.embed, split.vocabulary, split.observed)
        return None

    def _further_spec(self, further: FurtherSet) -> FurtherSpec:
        if further.note:
            log.info(further.note)
        nodes = self.head_inputs.nodes if further.settings.pixels else []
        split = further.kept.sized
        inputs = locations(nodes, further.kept)
        return FurtherSpec(further.name, further.settings, split, inputs, self._phrases(split))

    def task(self) -> TrainingTask:
        """Trains it, or goes on from its checkpoint."""
        training_set = self.training_set
        if training_set.copies:
            log.info(training_set.copies_note)
        log.info("each epoch's losses and held-out mAP go to %s", log_path(self.artifact))
        own = self.run.own.get(HEAD)
        split = seen_labels(training_set.kept.sized, self.run.train.zero_shot)
        text_model = self.head_inputs.text_model
        spec = ModelSpec(
            artifact=self.artifact,
            settings=self.run,
            split=split,
            inputs=locations(self.head_inputs.nodes, training_set.kept),
            is_held_out=training_set.is_held_out,
            hidden=training_set.hidden,
            phrases=self._phrases(split),
            further=[self._further_spec(further) for further in training_set.further],
            start=self._starting_model(),
            measure=self.measure,
            files=own_checksums(self.cache, own) if own else {},
            learned=training_set.learned().for_card(),
            backbone=self.head_inputs.backbone,
            more_backbones=self.head_inputs.more_backbones,
            text_model=text_model.checksums if text_model else [],
            own={HEAD: OwnCode.of(self.cache, own)} if own else {},
        )
        return TrainingTask(spec)
