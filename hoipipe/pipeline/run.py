"""One configuration of the pipeline. Each stage's method first builds what it lacks upstream."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hoipipe.cache.artifact import Artifact, DamagedError, Stored
from hoipipe.cache.model_file import ModelFile
from hoipipe.cache.reader import Reader
from hoipipe.data.detections import Detections, resolve
from hoipipe.data.table import Table
from hoipipe.data.zero_shot import seen_labels
from hoipipe.errors import HoipipeError
from hoipipe.metrics.protocols import class_groups
from hoipipe.pipeline.build import build, readable, settle_bad_images
from hoipipe.pipeline.data import Data
from hoipipe.pipeline.graph import Graph
from hoipipe.pipeline.runner import Runner
from hoipipe.settings import Settings
from hoipipe.stages import evaluate, regroup, score, train
from hoipipe.stages.imageset import ImageSet
from hoipipe.stages.step import Node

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


def finished(artifact: Artifact) -> Stored:
    if not (stored := artifact.single()):
        raise DamagedError(f"{artifact.folder} has lost its file")
    return stored


@dataclass
class Run:
    """`share` (i, n) limits the stages that work image by image to the i-th of n slices."""

    data: Data
    settings: Settings
    cache: Path
    runner: Runner
    skip_bad: bool = False
    share: tuple[int, int] = (0, 1)
    download: bool = True

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.cache, self.settings, self.download)

    @cached_property
    def training(self) -> ImageSet:
        return ImageSet(self.cache, self.data.training, True, self.skip_bad)

    @cached_property
    def test(self) -> ImageSet:
        return ImageSet(self.cache, self.data.test, False, self.skip_bad)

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
    def reader(nodes: Sequence[Node], images: ImageSet, rows: np.ndarray) -> Reader:
        return Reader(readable(nodes, images, rows))

    def perceive(self, stage: str) -> None:
        """Detect, parts or extract, on both splits."""
        sets = self._shares(self.both)
        self._build(self.graph.upto(stage), sets)

    def check(self) -> None:
        """Refuse what would only fail after hours of other work."""
        settings, labels = self.settings, self.data.training
        if self.data.has_test:
            train.refuse_overlap(labels, self.data.test)
        if settings.score.pairs == "annotated" and settings.detect.boxes != "annotations":
            raise HoipipeError("score.pairs=annotated needs detect.boxes=annotations")
        if settings.regroup.prior == "paper" and labels.vocabulary.by_object:
            raise HoipipeError("regroup.prior=paper is a list of V-COCO's classes; use `labels`")
        train.check_training(settings, labels)

    def model_artifact(self) -> Artifact:
        return train.model_artifact(
            self.cache, self.settings, self.graph.head_inputs, self.training
        )

    def training_task(self, also: Sequence[ImageSet] = ()) -> train.Training | None:
        """Build the head's inputs, on the images of `also` too. None if the model is there."""
        self.check()
        self._build(self.graph.upto("extract"), [self.training, *also])
        if (artifact := self.model_artifact()).single():
            return None
        good = self.training.good
        places = readable(self.graph.head_inputs, self.training, good)
        return train.Training(artifact, self.settings, self.training.split.take(good), places)

    def train(self, also: Sequence[ImageSet] = ()) -> Stored:
        if task := self.training_task(also):
            for _, result in self.runner.map([task], 1, accelerated=True):
                if isinstance(result, HoipipeError):
                    raise result
        return finished(self.model_artifact())

    def held_out(self, model: Stored) -> ImageSet:
        names = set(ModelFile.open(model.path).about["held_out"])
        return self.training.part(
            np.flatnonzero([name in names for name in self.training.labels.images.name])
        )

    def scores_node(self, model: Stored) -> Node:
        return score.scores_node(self.cache, self.settings, model, self.graph.head_inputs)

    def score(self) -> tuple[Stored, Node, list[ImageSet]]:
        """The model, the node of its scores, and the test images that this job covers."""
        test = self._shares([self.test])
        model = self.train(test)
        scores = self.scores_node(model)
        build(self.runner, [scores], [*self._shares([self.held_out(model)]), *test])
        return model, scores, test

    def fit_artifact(self, scores: Node) -> Artifact:
        return regroup.fit_artifact(self.cache, self.settings.regroup, scores, self.training)

    def fitted(self, model: Stored, scores: Node) -> regroup.Fitted:
        if not (artifact := self.fit_artifact(scores)).single():
            held, hidden = self.held_out(model), self.settings.train.zero_shot
            build(self.runner, [scores], [held])
            labels = seen_labels(self.training.labels.take(self.training.good), hidden)
            reader = self.reader([scores], held, held.good)
            fitted = regroup.fit(
                self.settings.regroup, labels, seen_labels(held.labels, hidden), reader
            )
            regroup.store_fit(artifact, fitted, labels.vocabulary)
        return regroup.Fitted.from_json(finished(artifact).read_json())

    def predictions_node(self, model: Stored, scores: Node) -> Node:
        vocabulary = self.data.training.vocabulary
        return regroup.predictions_node(self.cache, self.fitted(model, scores), vocabulary, scores)

    def regroup(self) -> Node:
        model, scores, test = self.score()
        predictions = self.predictions_node(model, scores)
        build(self.runner, [predictions], test)
        return predictions

    def table(self, predictions: Node) -> Table:
        found = regroup.collect(
            self.reader([predictions], self.test, self.test.good), self.test.good
        )
        return found.table(self.test.labels.images.name, self.data.training.vocabulary)

    def detections(self, predictions: Node) -> Detections:
        """Numbered as the labels of `data.for_scoring` are."""
        return resolve(self.table(predictions), self.data.for_scoring[0])

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        return class_groups(*self.data.for_scoring, self.settings.train.zero_shot)

    def metrics_artifact(self, predictions: Node) -> Artifact:
        return evaluate.metrics_artifact(
            self.cache, predictions, self.test, self.data.for_scoring[0], self.groups
        )

    def evaluate(self) -> dict[str, Any]:
        predictions, truth, settings = self.regroup(), self.data.for_scoring[0], self.settings
        artifact = self.metrics_artifact(predictions)
        result = evaluate.cached_scores(
            artifact, truth, self.groups, lambda: self.detections(predictions)
        )
        boxes = "annotated" if settings.detect.boxes == "annotations" else "detected"
        boxes = "annotated pairs" if settings.score.pairs == "annotated" else boxes
        if skipped := len(self.test.bad):
            result["notes"].append(f"{skipped} images were skipped; their labels count as missed.")
        return result | {
            "boxes": boxes,
            "settings": settings.flat() | predictions.artifact.settings,
        }
