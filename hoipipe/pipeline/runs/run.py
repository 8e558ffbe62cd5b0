"""A run on a dataset: what is the same whether it trains its model or is given one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.pipeline.execution.build import Build, repairing, settle_unusable_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.runs.caveats import Caveats
from hoipipe.pipeline.runs.image_ids import check_image_ids
from hoipipe.pipeline.runs.input_checks import check_inputs
from hoipipe.pipeline.runs.stage_graph import PERCEPTION_STAGES, Perception, StageGraph
from hoipipe.pipeline.scored_split import ScoredSplit
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import Node
from hoipipe.stages.graph.planning import Step

T = TypeVar("T")
log = logging.getLogger(__name__)


def unknown_classes(known: Vocabulary, admitted: np.ndarray, truth: Split) -> list[str]:
    """The labelled classes that a model cannot name, if it `admitted` these of the vocabulary `known`."""
    ours = truth.vocabulary
    action = known.join_actions(ours)[truth.triplets.action]
    can_name = action >= 0
    if ours.by_object:
        has_object = truth.object_categories >= 0
        category = known.object_positions(ours.objects)[truth.object_categories]
        can_name &= ~has_object | (category >= 0)
        can_name &= admitted[np.where(has_object, category, -1), action]
    return [ours.class_names[number] for number in np.unique(truth.classes[~can_name])]


def classes_to_ask(known: Vocabulary, admitted: np.ndarray, truth: Split) -> Vocabulary | None:
    """What such a model is asked for if it reads text: the labels' classes, unless it has them all.

    It keeps its own objects, so that a pair is scored in the same company whatever is asked.
    """
    if not unknown_classes(known, admitted, truth):
        return None
    asked = truth.vocabulary
    others = np.flatnonzero(asked.object_positions(known.objects) < 0)
    return replace(asked, objects=(*asked.objects, *(known.objects[row] for row in others)))


@dataclass
class Run(ABC):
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
    _checked: set[object] = field(default_factory=set, init=False)
    _built: set[str] = field(default_factory=set, init=False)  # stages

    @property
    @abstractmethod
    def objects(self) -> Sequence[str]:
        """The categories that its head knows."""

    @abstractmethod
    def image_sets(self, stage: str) -> list[ImageSet]:
        """The splits whose images a stage reads."""

    @property
    @abstractmethod
    def caveats(self) -> Caveats:
        """What a reader of its scores must know of its data."""

    @abstractmethod
    def _graph(self) -> StageGraph:
        """Its graph up to the predictions."""

    @abstractmethod
    def _check_model(self) -> None:
        """Refuse a model that cannot be made or used, or that would know the test images."""

    @property
    def cache(self) -> Path:
        """Where its artifacts live."""
        return self.executor.cache

    @cached_property
    def perception(self) -> Perception:
        """Its graph up to the head's inputs."""
        splits = self.data.split_names
        return Perception.of(
            self.cache,
            self.settings,
            self.objects,
            splits,
            self.download,
            self.data.own_label_files,
        )

    def _for_this_run(self, images: ImageSet, labels: Split) -> ImageSet:
        """A split's images with these labels, and with the run's handling of those that are missing."""
        return replace(
            images.relabelled(labels),
            skip_bad=self.skip_bad,
            detected_extents=self.perception.boxes.source.extents,
        )

    @cached_property
    def test(self) -> ImageSet:
        """The test split's images. Raises if there is no such split."""
        return self._for_this_run(self.data.test, self.data.test.labels)

    @property
    def scored_images(self) -> ImageSet:
        """The images that are scored."""
        return self.test

    @property
    def scored(self) -> ScoredSplit:
        """Their labels, in the same order."""
        return self.data.scored_test

    @property
    def protocol(self) -> Protocol:
        """The rules by which they are scored."""
        return self.scored.protocol(self.settings.train.zero_shot)

    @property
    def predicted(self) -> Subset:
        """Those of them that get predictions."""
        return self.scored_images.usable(self.perception.head_inputs.needs_pixels)

    @cached_property
    def graph(self) -> StageGraph:
        """Every node of it."""
        if self.data.has_test or self.data.scores_holdout:
            return self._graph().scoring(self.scored_images, self.protocol)
        return self._graph()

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
            needs_pixels = any(node.needs_pixels for node in nodes)
            return dict.fromkeys(nodes, self._own_images(self.image_sets(stage), needs_pixels))
        graph = self.graph
        if stage == "train":
            return {graph.model: []}
        scored = self._own_images([self.scored_images], graph.scores.needs_pixels)
        if stage == "score":
            for_fitting = graph.regrouping.demands().get(graph.scores, [])
            held_out = [Subset(subset.images, self._slice(subset.rows)) for subset in for_fitting]
            if graph.asked_scores:
                return {graph.scores: held_out, graph.asked_scores: scored}
            return {graph.scores: [*held_out, *scored]}
        if stage == "regroup":
            return {graph.predictions: scored}
        assert graph.metrics
        return {graph.metrics: []}

    def plan(self, stage: str) -> list[Step]:
        """All that a stage and those before it need in the cache. Nothing is computed."""
        return self.graph.plan(self._wanted(stage))

    def check(self, stage: str) -> None:
        """Refuse inputs and settings with which a stage would fail or mislead. Each is checked once."""
        sets = self.image_sets(stage)
        settings = self.settings
        if stage not in PERCEPTION_STAGES and "model" not in self._checked:
            if settings.score.pairs == "annotated" and settings.detect.boxes != "annotations":
                raise HoipipeError("score.pairs=annotated needs detect.boxes=annotations")
            self._check_model()
            self._checked.add("model")
        unchecked = [images for images in sets if images not in self._checked]
        for images in unchecked:
            check_inputs(self.perception, images)
        if unchecked:
            check_image_ids(self.perception, sets)
        self._checked.update(unchecked)

    def build_inputs(self, stage: str) -> Build:
        """Build a stage's plan up to the head's inputs, and give what is left of it.

        Unusable images fail it only then, so that the work on the others is kept.
        """
        self.check(stage)
        steps = self.plan(stage)
        first = [step for step in steps if step.node.stage in PERCEPTION_STAGES]
        sets = [subset.images for subset in first[0].subsets]
        needs_pixels = any(step.node.needs_pixels for step in first)
        if not needs_pixels:
            _mention_unknown_sizes(sets)
        build = Build(self.executor, steps)
        build.begin(PERCEPTION_STAGES)
        if needs_pixels:
            settle_unusable_images(sets)
        return build

    def build(self, stage: str) -> None:
        """Compute whatever a stage, and those before it, lack."""
        if stage not in self._built:
            self.repairing(lambda: self.build_inputs(stage).finish())
            self._built.add(stage)

    def _forget(self) -> None:
        """A model that is trained again may round otherwise, and so change the keys after it."""
        vars(self).pop("graph", None)
        self._built.clear()

    def repairing(self, work: Callable[[], T]) -> T:
        """Do `work`, which builds and reads; and again, if it met a damaged file."""
        return repairing(work, self._forget)

    def predictions(self) -> ScoredTriplets:
        """The predictions on the scored images, numbered as their labels are."""
        if "evaluate" not in self._built:
            self.build("regroup")
        return self.graph.predictions.read(self.predicted, self.scored.truth.vocabulary)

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
