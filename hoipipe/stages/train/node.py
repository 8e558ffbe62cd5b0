"""The train stage as a node of the graph, and the task that trains under a lock and can be stopped."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from hoipipe.cache.artifact import StoredFile, manifest_of
from hoipipe.cache.file_formats import read_checked_json
from hoipipe.cache.keys import digest
from hoipipe.cache.locks import exclusive
from hoipipe.data.files import unchanged
from hoipipe.data.translation import seen_labels
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.models.runtime.devices import prepare_process
from hoipipe.models.runtime.gpus import explain_out_of_memory
from hoipipe.models.runtime.process import undo_stack
from hoipipe.settings.networks import TEXT_MODEL
from hoipipe.settings.plugin_settings import HEAD
from hoipipe.stages.detect import is_results_file
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.networks import plugin_checksums, plugin_key
from hoipipe.stages.graph.node import FileNode, Node, locations
from hoipipe.stages.model import Model
from hoipipe.stages.model_card import PluginRecord
from hoipipe.stages.perception import Perception
from hoipipe.stages.train.spec import DatasetSpec, ModelSpec, StartingModel, checkpoints_of
from hoipipe.stages.train.training_log import log_path
from hoipipe.stages.train.training_set import TrainingImages, TrainingSet
from hoipipe.versions import version_of

ONE_AT_A_TIME = threading.Lock()  # torch's random numbers belong to the process
log = logging.getLogger(__name__)


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM and Ctrl-C set; but only in the main thread, and not under the API."""
    stop = threading.Event()
    handlers = {}
    if threading.current_thread() is threading.main_thread() and not undo_stack():
        for number in (signal.SIGTERM, signal.SIGINT):
            handlers[number] = signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@dataclass
class TrainingTask:
    """The task that trains and stores a model, or resumes it, unless another process has stored it."""

    spec: ModelSpec
    device: str = "cpu"

    def __call__(self) -> None:
        artifact = self.spec.artifact
        waiting = "another job is training this model; waiting for it"
        with ONE_AT_A_TIME, exclusive(artifact.folder, waiting):
            if not artifact.single():
                prepare_process(self.device, self.spec.settings.train.threads)
                # Only now, as it imports torch.
                from hoipipe.stages.train.learning import train_model

                with (
                    _stop_on_signals() as stop,
                    unchanged(self.spec.files),
                    explain_out_of_memory("Free it, or set a smaller train.batch."),
                ):
                    content = train_model(self.spec, self.device, stop)
                artifact.commit(lambda path: path.write_bytes(content))
            self.spec.checkpoints.clear()


class ModelNode(FileNode):
    """The node of the model that a run trains. Its file's checksum is in the keys of all later nodes."""

    stage = "train"
    kind = "models"
    suffix = ".safetensors"

    def __init__(self, perception: Perception, training_set: TrainingSet) -> None:
        super().__init__(perception.cache, perception.head_inputs)
        self.perception = perception
        self.run_settings = perception.settings
        self.training_set = training_set
        self.vocabulary = training_set.first.images.labels.vocabulary

    @property
    def accelerated(self) -> bool:
        return True

    def _has_same_backbone(self, start: Model) -> bool:
        if start.card.backbone is not None:
            return start.card.backbone == self.perception.backbone_checksums
        # A model in a cache of 0.1.0 does not say, but its manifest has the key of its features.
        manifest = read_checked_json(manifest_of(start.path)) or {}
        keys = {node.name: node.artifact.key for node in self.perception.head_inputs}
        return bool(manifest.get("inputs", {}).get("maps") == keys.get("maps"))

    def _starting_model(self) -> StartingModel | None:
        start = self.training_set.start
        if not start:
            return None
        sizes = start.card.inputs.more_features  # in the order of the layers that read them
        more_backbones = [start.card.more_backbones[features.name] for features in sizes]
        same_more_backbones = more_backbones == list(
            self.perception.more_backbone_checksums.values()
        )
        # Another dataset's verbs and objects may be the very ones that must stay unseen.
        by_name = self.run_settings.train.zero_shot == "none"
        return StartingModel(start, self._has_same_backbone(start), same_more_backbones, by_name)

    def settings(self) -> dict[str, Any]:
        """Return `train.*` and the head's settings. Models and code that they name are in `inputs`."""
        settings = self.run_settings.train.keyed()
        del settings["train.init"]
        if plugin := self.run_settings.plugins.get(HEAD):
            settings |= {HEAD: plugin.code.name} | plugin.pick()
        else:
            settings |= self.run_settings.head.keyed()
        if self.perception.text_model:
            del settings[TEXT_MODEL]
        return settings

    def inputs(self) -> dict[str, str]:
        """Hash the training data, the starting model, and versions of code that only some runs use."""
        images = self.training_set.first.images
        rows = self.training_set.first.kept.rows
        records = [node.image_keys(images)[rows] for node in self.perception.head_inputs]
        labels = images.label_fingerprints
        inputs = {
            "images": digest(records, images.size_fingerprints[rows]),
            "labels": digest(labels.triplets[rows], labels.name[rows], asdict(self.vocabulary)),
        }
        groups = self.training_set.groups
        if self.run_settings.train.holdout and groups.max(initial=-1) + 1 < len(groups):
            inputs["groups"] = digest(self.training_set.is_held_out)
        if start := self._starting_model():
            inputs["train.init"] = digest(start.model.checksum, start.same_backbone)
            if start.by_name and not start.model.card.vocabulary.has_same_names(self.vocabulary):
                inputs["renumbering"] = str(version_of("renumbering"))
        if self.run_settings.train.epochs is None and not self.run_settings.train.steps:
            inputs["schedule"] = str(version_of("schedule"))
        if plugin := self.run_settings.plugins.get(HEAD):
            inputs[HEAD] = plugin_key(self.cache, plugin)
        if text_model := self.perception.text_model:
            inputs[TEXT_MODEL] = digest(version_of("phrases"), text_model.checksums)
        if further := self.training_set.datasets[1:]:
            inputs["data"] = digest(version_of("further"), [dataset.key() for dataset in further])
        return inputs

    def code(self) -> str:
        return self.run_settings.head.prefix

    def notes(self) -> dict[str, Any]:
        sources = self.run_settings.detect.pick("boxes", "masks", "keypoints")
        files = {setting: value for setting, value in sources.items() if is_results_file(value)}
        return {"trained_on": self.training_set.first.images.labels.name, "results_files": files}

    def demands(self) -> dict[Node, list[Subset]]:
        first, *further = self.training_set.datasets
        images = [
            first.usable,
            *(dataset.kept for dataset in further if dataset.settings.pixels),
        ]
        return dict.fromkeys(self.perception.head_inputs, images)

    def checkpoint(self) -> StoredFile | None:
        return checkpoints_of(self.artifact).single()

    def _dataset_spec(self, dataset: TrainingImages) -> DatasetSpec:
        split = seen_labels(dataset.kept.sized, self.run_settings.train.zero_shot)
        phrases = None
        if text_model := self.perception.text_model:
            phrases = EmbeddedVocabulary.of(text_model.embed, split.vocabulary, split.observed)
        inputs = locations(dataset.head_inputs, dataset.kept)
        return DatasetSpec(dataset.name, dataset.settings, split, inputs, phrases)

    def task(self) -> TrainingTask:
        training_set = self.training_set
        for dataset in training_set.datasets:
            if dataset.note:
                log.info(dataset.note)
        log.info("each epoch's losses and held-out mAP go to %s", log_path(self.artifact))
        plugin = self.run_settings.plugins.get(HEAD)
        text_model = self.perception.text_model
        spec = ModelSpec(
            artifact=self.artifact,
            settings=self.run_settings,
            datasets=[self._dataset_spec(dataset) for dataset in training_set.datasets],
            is_held_out=training_set.is_held_out,
            unknown=training_set.unknown,
            start=self._starting_model(),
            files=plugin_checksums(self.cache, plugin) if plugin else {},
            learned=training_set.learned().for_card(),
            backbone=self.perception.backbone_checksums,
            more_backbones=self.perception.more_backbone_checksums,
            text_model=text_model.checksums if text_model else [],
            plugins={HEAD: PluginRecord.of(self.cache, plugin)} if plugin else {},
        )
        return TrainingTask(spec)
