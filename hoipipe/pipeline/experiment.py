"""An experiment: one configuration of the pipeline on one dataset."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hoipipe.cache.artifact import StoredFile
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.data.translation import translate
from hoipipe.errors import HoipipeError
from hoipipe.metrics.protocols import protocol_for
from hoipipe.models.regrouping import check_prior
from hoipipe.pipeline.caveats import Caveats
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.pipeline.execution.build import build, repairing, settle_unusable_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.input_checks import check_inputs
from hoipipe.pipeline.stage_graph import PERCEPTION_STAGES, Perception, StageGraph
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import Node
from hoipipe.stages.graph.planning import Step
from hoipipe.stages.train.training_set import TrainingSet

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass
class Experiment:
    """The stage graph of these settings on these splits, and the means to build it.

    `job` (i, n) limits the stages that work image by image to the i-th of n slices. Without
    `download`, a network that is not here is only reported.
    """

    data: ChosenSplits
    settings: Settings
    executor: Executor
    skip_bad: bool = False
    job: tuple[int, int] = (0, 1)
    download: bool = True
    _checked: set[ImageSet] = field(default_factory=set, init=False)
    _training_checked: bool = field(default=False, init=False)
    _built: set[str] = field(default_factory=set, init=False)  # stages

    @property
    def cache(self) -> Path:
        """Where its artifacts live."""
        return self.executor.cache

    @cached_property
    def perception(self) -> Perception:
        """Its graph up to the head's inputs."""
        objects = self.data.training.vocabulary.objects
        return Perception.of(
            self.cache, self.settings, objects, self.data.split_names, self.download
        )

    def _image_set(self, labels: Split, training: bool) -> ImageSet:
        return ImageSet(
            self.cache, labels, training, self.skip_bad, self.perception.boxes.source.extents
        )

    @cached_property
    def training(self) -> ImageSet:
        """The training split's images. Their vocabulary is the head's."""
        labels = self.data.training
        if not labels.benchmark.published and not self.settings.train.compatibility:
            labels = translate(labels, labels.vocabulary.with_every_combination())
        return self._image_set(labels, training=True)

    @cached_property
    def test(self) -> ImageSet:
        """The test split's images. Raises if there is no such split."""
        return self._image_set(self.data.test, training=False)

    @property
    def image_sets(self) -> list[ImageSet]:
        """The training images, and the test images if there are any."""
        return [self.training, self.test] if self.data.has_test else [self.training]

    @cached_property
    def training_set(self) -> TrainingSet:
        """The training images as the head may use them."""
        test = self.test if self.data.has_test else None
        return TrainingSet(
            self.training, test, self.settings.train, self.perception.head_inputs.needs_pixels
        )

    @property
    def usable_test(self) -> Subset:
        """The test images that get predictions."""
        return self.test.usable(self.perception.head_inputs.needs_pixels)

    @cached_property
    def graph(self) -> StageGraph:
        """Every node of it."""
        protocol = None
        if self.data.has_test:
            protocol = protocol_for(*self.data.for_scoring, self.settings.train.zero_shot)
        return StageGraph.for_training(self.perception, self.training_set, protocol)

    def _slice(self, rows: np.ndarray) -> np.ndarray:
        index, count = self.job
        return np.array_split(rows, count)[index]

    def _own_images(self, sets: Sequence[ImageSet], needs_pixels: bool) -> list[Subset]:
        """The usable images of this job's slice of each set."""
        subsets = []
        for images in sets:
            rows = self._slice(np.arange(len(images)))
            if len(rows) == len(images):
                subsets.append(images.usable(needs_pixels))
            elif len(rows):
                subsets.append(images.part(rows).usable(needs_pixels))
        return subsets

    def _wanted(self, stage: str) -> dict[Node, list[Subset]]:
        """The nodes that a stage ends in, with the images that they must hold."""
        if stage in PERCEPTION_STAGES:
            nodes = self.perception.up_to(stage)
            subsets = self._own_images(self.image_sets, any(node.needs_pixels for node in nodes))
            return dict.fromkeys(nodes, subsets)
        graph = self.graph
        if stage == "train":
            return {graph.model: []}
        test = self._own_images([self.test], graph.scores.needs_pixels)
        if stage == "score":
            held_out = Subset(self.training, self._slice(self.training_set.held_out.rows))
            return {graph.scores: [held_out, *test]}
        if stage == "regroup":
            return {graph.predictions: test}
        assert graph.metrics
        return {graph.metrics: []}

    def plan(self, stage: str) -> list[Step]:
        """All that a stage and those before it need in the cache. Nothing is computed."""
        return self.graph.plan(self._wanted(stage))

    def _check_training(self) -> None:
        if self._training_checked:
            return
        settings = self.settings
        if settings.score.pairs == "annotated" and settings.detect.boxes != "annotations":
            raise HoipipeError("score.pairs=annotated needs detect.boxes=annotations")
        check_prior(settings.regroup, self.training.labels.vocabulary)
        self.training_set.check()
        self._training_checked = True

    def check(self, stage: str) -> None:
        """Refuse inputs and settings with which a stage would fail or mislead. Each is checked once."""
        if stage in PERCEPTION_STAGES:
            sets = self.image_sets
        else:
            sets = [self.training] if stage == "train" else [self.training, self.test]
            self._check_training()
        for images in sets:
            if images not in self._checked:
                check_inputs(self.perception, images)
                self._checked.add(images)

    def build_inputs(self, stage: str) -> list[Step]:
        """Build a stage's plan up to the head's inputs, and give the steps that are left.

        Unusable images fail it only then, so that the work on the others is kept.
        """
        self.check(stage)
        steps = self.plan(stage)
        first = [step for step in steps if step.node.stage in PERCEPTION_STAGES]
        sets = [subset.images for subset in first[0].subsets]
        needs_pixels = any(step.node.needs_pixels for step in first)
        if not needs_pixels:
            _mention_unknown_sizes(sets)
        build(self.executor, first)
        if needs_pixels:
            settle_unusable_images(sets)
        return steps[len(first) :]

    def build(self, stage: str) -> None:
        """Compute whatever a stage, and those before it, lack."""
        if stage not in self._built:
            self.repairing(lambda: build(self.executor, self.build_inputs(stage)))
            self._built.add(stage)

    def _forget(self) -> None:
        """A model that is trained again may round otherwise, and so change the keys after it."""
        vars(self).pop("graph", None)
        self._built.clear()

    def repairing(self, work: Callable[[], T]) -> T:
        """Do `work`, which builds and reads; and again, if it met a damaged file."""
        return repairing(work, self._forget)

    def train(self) -> StoredFile:
        """The trained model's file."""
        self.build("train")
        return self.graph.model.stored_file()

    def predictions(self) -> ScoredTriplets:
        """The test images' predictions, numbered as the labels of `data.for_scoring` are."""
        if "evaluate" not in self._built:
            self.build("regroup")
        return self.graph.predictions.read(self.usable_test, self.data.for_scoring[0].vocabulary)

    @property
    def caveats(self) -> Caveats:
        """What a reader of its scores must know of its data."""
        return Caveats(self.perception, self.training_set, self.usable_test, self.data)

    def evaluate(self) -> dict[str, Any]:
        """What `evaluate --json` prints: the scores, their caveats, and the settings as fitted."""
        self.build("evaluate")
        assert self.graph.metrics
        settings = self.settings.flat() | self.graph.predictions.settings()
        return self.caveats.added_to(self.graph.metrics.read()) | {"settings": settings}


def _mention_unknown_sizes(sets: Sequence[ImageSet]) -> None:
    for images in sets:
        if count := np.count_nonzero(images.known_sizes[:, 0] == 0):
            log.info(
                "%d images of %s have no readable file and no labelled size; each is taken to "
                "be just large enough for its boxes",
                count,
                images.labels.name,
            )
