"""One configuration of the pipeline. Each stage's method first builds what it lacks upstream."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hoipipe.cache.artifact import Artifact, DamagedError, StoredFile
from hoipipe.cache.model_file import ModelFile
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.formats.joining import from_table, to_table
from hoipipe.data.formats.triplet_table import TripletTable
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.translation import translate
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.data.zero_shot import seen_labels
from hoipipe.errors import HoipipeError
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.models.regrouping import check_prior
from hoipipe.pipeline import input_checks as checks
from hoipipe.pipeline.caveats import with_caveats
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.pipeline.execution.build import build, readable, settle_bad_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.stage_graph import Graph
from hoipipe.settings.run_settings import Settings
from hoipipe.stages import evaluate
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node
from hoipipe.stages.regroup import predictions as regroup
from hoipipe.stages.score import scoring as score
from hoipipe.stages.train import model_node as train
from hoipipe.stages.train.training_set import TrainingSet

T = TypeVar("T")
MOST_REPAIRS = 50
log = logging.getLogger(__name__)


def repairing(work: Callable[[], T]) -> T:
    """A file that fails its checksum when read is withdrawn, so trying again rebuilds it."""
    for _ in range(MOST_REPAIRS):
        try:
            return work()
        except DamagedError as error:
            log.warning("%s; rebuilding it", error)
    return work()


def finished(artifact: Artifact) -> StoredFile:
    if not (stored := artifact.single()):
        raise DamagedError(f"{artifact.folder} has lost its file")
    return stored


@dataclass
class Experiment:
    """`share` (i, n) limits the stages that work image by image to the i-th of n slices."""

    data: ChosenSplits
    settings: Settings
    cache: Path
    runner: Executor
    skip_bad: bool = False
    share: tuple[int, int] = (0, 1)
    download: bool = True
    _checked: list[ImageSet] = field(default_factory=list, init=False)

    @cached_property
    def graph(self) -> Graph:
        objects = self.data.training.vocabulary.objects
        return Graph(self.cache, self.settings, self.download, objects, self.data.split_names)

    @cached_property
    def training(self) -> ImageSet:
        labels = self.data.training
        if not labels.benchmark.published and not self.settings.train.compatibility:
            labels = translate(labels, labels.vocabulary.with_every_combination())
        return ImageSet(self.cache, labels, True, self.skip_bad, self.graph.extents)

    @cached_property
    def test(self) -> ImageSet:
        return ImageSet(self.cache, self.data.test, False, self.skip_bad, self.graph.extents)

    @property
    def vocabulary(self) -> Vocabulary:
        """The head's."""
        return self.training.labels.vocabulary

    @property
    def both(self) -> list[ImageSet]:
        return [self.training, self.test] if self.data.has_test else [self.training]

    def _shares(self, sets: Sequence[ImageSet]) -> list[ImageSet]:
        index, count = self.share
        if count == 1:
            return list(sets)
        slices = [(images, np.array_split(np.arange(len(images)), count)[index]) for images in sets]
        return [images.part(rows) for images, rows in slices if len(rows)]

    def _build(self, nodes: Sequence[Node], sets: Sequence[ImageSet]) -> None:
        build(self.runner, nodes, sets)
        settle_bad_images(sets)

    @staticmethod
    def reader(nodes: Sequence[Node], images: ImageSet, rows: np.ndarray) -> ShardReader:
        return ShardReader(readable(nodes, images, rows))

    def check_inputs(self, sets: Sequence[ImageSet]) -> None:
        for images in sets:
            if images not in self._checked:
                checks.check_inputs(self.graph, images)
                self._checked.append(images)

    def perceive(self, stage: str) -> None:
        """Detect, parts or extract, on both splits."""
        self.check_inputs(self.both)
        self._build(self.graph.upto(stage), self._shares(self.both))

    @cached_property
    def training_set(self) -> TrainingSet:
        graph, start = self.graph, None
        if name := self.settings.train.init:
            start = train.StartingModel.open(
                self.cache, name, graph.backbone_weights, graph.extract.get("maps")
            )
        test = self.test if self.data.has_test else None
        return TrainingSet(self.training, test, start, graph.head_inputs)

    def check(self, scored: bool) -> None:
        """Refuse a training that would fail or mislead. `scored` checks the test inputs too."""
        settings = self.settings
        if settings.score.pairs == "annotated" and settings.detect.boxes != "annotations":
            raise HoipipeError("score.pairs=annotated needs detect.boxes=annotations")
        check_prior(settings.regroup, self.vocabulary)
        train.check_training(settings, self.training.labels)
        self.training_set.check_leaks(settings.train.zero_shot)
        self.check_inputs([self.training, self.test] if scored else [self.training])

    def model_artifact(self) -> Artifact:
        chosen = self.training_set
        return train.model_artifact(
            self.settings, chosen.inputs, chosen.images, chosen.rows, chosen.start
        )

    def training_task(self, also: Sequence[ImageSet] | None = None) -> train.Training | None:
        """Build the head's inputs, on the test images of `also` too. None if the model is there."""
        self.check(scored=also is not None)
        self._build(self.graph.upto("extract"), [self.training, *(also or ())])
        if (artifact := self.model_artifact()).single():
            return None
        chosen = self.training_set
        if chosen.copies:
            log.info(chosen.copies_note)
        rows, held = chosen.rows, chosen.held_out(self.settings.train.holdout)
        return train.Training(
            artifact=artifact,
            settings=self.settings,
            split=self.training.split.take(rows),
            places=readable(chosen.inputs, self.training, rows),
            held=held,
            start=chosen.start,
            provenance=chosen.learned(held).to_json() | {"backbone": self.graph.backbone_weights},
        )

    def train(self, also: Sequence[ImageSet] | None = None) -> StoredFile:
        if task := self.training_task(also):
            for _, result in self.runner.map([task], 1, accelerated=True):
                if isinstance(result, HoipipeError):
                    raise result
        return finished(self.model_artifact())

    def held_out(self, model: StoredFile) -> ImageSet:
        names = set(ModelFile.open(model.path).about["held_out"])
        return self.training.part(
            np.flatnonzero([name in names for name in self.training.labels.images.name])
        )

    def scores_node(self, model: StoredFile) -> Node:
        return score.scores_node(self.cache, self.settings, model, self.graph.head_inputs)

    def score(self) -> tuple[StoredFile, Node, list[ImageSet]]:
        """The model, the node of its scores, and the test images that this job covers."""
        test = self._shares([self.test])
        model = self.train(test)
        scores = self.scores_node(model)
        build(self.runner, [scores], [*self._shares([self.held_out(model)]), *test])
        return model, scores, test

    def fit_artifact(self, scores: Node) -> Artifact:
        return regroup.fit_artifact(
            self.settings.regroup, scores, self.training, self.training_set.rows
        )

    def fitted(self, model: StoredFile, scores: Node) -> regroup.FittedRegrouping:
        if not (artifact := self.fit_artifact(scores)).single():
            held, hidden = self.held_out(model), self.settings.train.zero_shot
            build(self.runner, [scores], [held])
            labels = seen_labels(self.training.labels.take(self.training_set.rows), hidden)
            reader = self.reader([scores], held, held.good)
            fitted = regroup.fit(
                self.settings.regroup, labels, seen_labels(held.labels, hidden), reader
            )
            regroup.store_fit(artifact, fitted)
        return regroup.FittedRegrouping.from_json(finished(artifact).read_json(), self.vocabulary)

    def predictions_node(self, model: StoredFile, scores: Node) -> Node:
        return regroup.predictions_node(self.cache, self.fitted(model, scores), scores)

    def regroup(self) -> Node:
        model, scores, test = self.score()
        predictions = self.predictions_node(model, scores)
        build(self.runner, [predictions], test)
        return predictions

    def table(self, predictions: Node) -> TripletTable:
        found = regroup.collect(
            self.reader([predictions], self.test, self.test.good), self.test.good
        )
        return to_table(found, self.test.labels.images.name, self.vocabulary)

    def detections(self, predictions: Node) -> ScoredTriplets:
        """Numbered as the labels of `data.for_scoring` are."""
        return from_table(self.table(predictions), self.data.for_scoring[0])

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_for(*self.data.for_scoring, self.settings.train.zero_shot)

    def metrics_artifact(self, predictions: Node) -> Artifact:
        return evaluate.metrics_artifact(self.cache, predictions, self.test, self.protocol)

    def evaluate(self) -> dict[str, Any]:
        predictions = self.regroup()
        artifact = self.metrics_artifact(predictions)
        result = evaluate.cached_scores(
            artifact, self.protocol, lambda: self.detections(predictions)
        )
        settings = self.settings.flat() | predictions.artifact.settings
        return with_caveats(result, self) | {"settings": settings}
