"""One configuration of the pipeline. Each stage's method first builds what it lacks upstream."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hoipipe.cache.artifact import Artifact, DamagedError, Stored
from hoipipe.cache.model_file import ModelFile
from hoipipe.cache.reader import Reader
from hoipipe.data.custom import translate
from hoipipe.data.detections import Detections, resolve
from hoipipe.data.table import Table
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.data.zero_shot import seen_labels
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.metrics.protocols import class_groups
from hoipipe.models.regrouping import check_prior
from hoipipe.pipeline import checks
from hoipipe.pipeline.build import build, readable, settle_bad_images
from hoipipe.pipeline.data import Data
from hoipipe.pipeline.graph import Graph
from hoipipe.pipeline.runner import Runner
from hoipipe.settings import Settings
from hoipipe.stages import evaluate, leaks, regroup, score, train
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
    _checked: list[ImageSet] = field(default_factory=list, init=False)

    @cached_property
    def graph(self) -> Graph:
        objects = self.data.training.vocabulary.objects
        return Graph(self.cache, self.settings, self.download, objects, self.data.split_names)

    @cached_property
    def training(self) -> ImageSet:
        labels = self.data.training
        if labels.protocol == "custom" and not self.settings.train.compatibility:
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
    def reader(nodes: Sequence[Node], images: ImageSet, rows: np.ndarray) -> Reader:
        return Reader(readable(nodes, images, rows))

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
    def start(self) -> train.StartingModel | None:
        if not (name := self.settings.train.init):
            return None
        maps = self.graph.extract.get("maps")
        return train.StartingModel.open(self.cache, name, self.graph.backbone_weights, maps)

    @cached_property
    def copies(self) -> dict[int, int]:
        """The training images that are copies of test images, each with that image's row."""
        return leaks.copies_of(self.test, self.training) if self.data.has_test else {}

    @property
    def learnable(self) -> np.ndarray:
        """The rows of the training images that are usable, and no copies of test images."""
        for node in self.graph.head_inputs:
            self.training.items(node)  # finds the unusable images, if the head needs pixels
        return np.setdiff1d(self.training.good, list(self.copies), assume_unique=True)

    def check_leaks(self) -> None:
        """Refuse training that would learn from the test data."""
        if self.start:
            leaks.check_zero_shot(self.start.file, self.settings.train.zero_shot)
        if not self.data.has_test:
            return
        leaks.refuse_shared_names(self.data.training, self.data.test)
        if self.start:
            leaks.check_starting_model(self.start.file, self.test)
        if len(self.copies) == len(self.training):
            raise HoipipeError(
                f"every image of {self.data.training.name} is a copy of one in {self.data.test.name}, "
                "so nothing is left to train on; change --train-split or --split."
            )

    def check(self, scored: bool) -> None:
        """Refuse a training that would fail or mislead. `scored` checks the test inputs too."""
        settings = self.settings
        if settings.score.pairs == "annotated" and settings.detect.boxes != "annotations":
            raise HoipipeError("score.pairs=annotated needs detect.boxes=annotations")
        check_prior(settings.regroup, self.vocabulary)
        train.check_training(settings, self.training.labels)
        self.check_leaks()
        self.check_inputs([self.training, self.test] if scored else [self.training])

    def model_artifact(self) -> Artifact:
        inputs = self.graph.head_inputs
        return train.model_artifact(
            self.settings, inputs, self.training, self.learnable, self.start
        )

    def provenance(self, rows: np.ndarray) -> dict[str, Any]:
        """What a model's description says of its features, and of the images that it learned from."""
        learned = leaks.Learned.of_images(self.training, rows)
        if self.start:
            learned |= leaks.Learned.from_json(self.start.file.about)
        return learned.to_json() | {"backbone": self.graph.backbone_weights}

    def _held_out_mask(self, rows: np.ndarray) -> np.ndarray:
        known = None
        if self.start:
            learned = leaks.Learned.from_json(self.start.file.about)
            known = (learned.among(self.training) | learned.maybe_among(self.training))[rows]
        return train.hold_out(
            self.training.labels.images.name[rows], self.settings.train.holdout, known
        )

    def training_task(self, also: Sequence[ImageSet] | None = None) -> train.Training | None:
        """Build the head's inputs, on the test images of `also` too. None if the model is there."""
        self.check(scored=also is not None)
        self._build(self.graph.upto("extract"), [self.training, *(also or ())])
        if (artifact := self.model_artifact()).single():
            return None
        if self.copies:
            log.info(self._copies_note())
        rows = self.learnable
        held = self._held_out_mask(rows)
        return train.Training(
            artifact=artifact,
            settings=self.settings,
            split=self.training.split.take(rows),
            places=readable(self.graph.head_inputs, self.training, rows),
            held=held,
            start=self.start,
            provenance=self.provenance(rows[~held]),
        )

    def train(self, also: Sequence[ImageSet] | None = None) -> Stored:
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
        return regroup.fit_artifact(self.settings.regroup, scores, self.training, self.learnable)

    def fitted(self, model: Stored, scores: Node) -> regroup.Fitted:
        if not (artifact := self.fit_artifact(scores)).single():
            held, hidden = self.held_out(model), self.settings.train.zero_shot
            build(self.runner, [scores], [held])
            labels = seen_labels(self.training.labels.take(self.learnable), hidden)
            reader = self.reader([scores], held, held.good)
            fitted = regroup.fit(
                self.settings.regroup, labels, seen_labels(held.labels, hidden), reader
            )
            regroup.store_fit(artifact, fitted)
        return regroup.Fitted.from_json(finished(artifact).read_json(), self.vocabulary)

    def predictions_node(self, model: Stored, scores: Node) -> Node:
        return regroup.predictions_node(self.cache, self.fitted(model, scores), scores)

    def regroup(self) -> Node:
        model, scores, test = self.score()
        predictions = self.predictions_node(model, scores)
        build(self.runner, [predictions], test)
        return predictions

    def table(self, predictions: Node) -> Table:
        found = regroup.collect(
            self.reader([predictions], self.test, self.test.good), self.test.good
        )
        return found.table(self.test.labels.images.name, self.vocabulary)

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

    def _copies_note(self) -> str:
        names = self.data.training.images.name[sorted(self.copies)]
        return (
            f"Left out of training, as copies of test images: {counted(len(names), 'image')} "
            f"({listing(names, 3)})."
        )

    def notes(self) -> list[str]:
        """What a reader of the scores must know of this run's data."""
        notes = []
        if annotations := self.graph.annotations:
            notes.append(f"The head was given the test images' annotated {listing(annotations)}.")
        if self.copies:
            notes.append(self._copies_note())
        if skipped := len(self.test.bad):
            notes.append(f"{skipped} images were skipped; their labels count as missed.")
        if unnamed := checks.objects_never_named(self.graph, self.test):
            notes.append(f"The boxes have no name for {listing(unnamed)}; those count as missed.")
        truth, training = self.data.for_scoring
        if training and len(untrained := np.setdiff1d(truth.classes, training.classes)):
            names = listing(truth.vocabulary.class_names[number] for number in untrained)
            notes.append(f"These classes have no label in {training.name}: {names}.")
        return notes

    def _boxes(self) -> str:
        """Which boxes the scores were made with. Detected ones may come with other annotations."""
        annotations = self.graph.annotations
        if "boxes" in annotations:
            return "annotated pairs" if "pairs" in annotations else "annotated"
        return (
            f"detected, with annotated {' and '.join(annotations)}" if annotations else "detected"
        )

    def evaluate(self) -> dict[str, Any]:
        predictions, truth = self.regroup(), self.data.for_scoring[0]
        artifact = self.metrics_artifact(predictions)
        result = evaluate.cached_scores(
            artifact, truth, self.groups, lambda: self.detections(predictions)
        )
        return result | {
            "boxes": self._boxes(),
            "annotations": self.graph.annotations,
            "copies_left_out": len(self.copies),
            "notes": result["notes"] + self.notes(),
            "settings": self.settings.flat() | predictions.artifact.settings,
        }
