"""A run: a model on a set of images, computed through the cache, and scored if the images have labels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hoipipe.cache.artifact import DamagedError
from hoipipe.data.benchmarks import HICODET
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.metrics.diagnosis import CategorisedBoxes
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.pipeline.evaluation import Evaluation, ScoredSplit
from hoipipe.pipeline.execution.build import Build, check_unusable_images
from hoipipe.pipeline.execution.executor import Executor
from hoipipe.pipeline.input_checks import check_image_ids, check_inputs, objects_never_named
from hoipipe.pipeline.model_checks import (
    check_objects,
    check_scorable,
    check_trained_with,
    classes_to_ask,
    unknown_classes,
)
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.settings.run_settings import Settings
from hoipipe.stages.evaluate import MetricsNode
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import Node, Step, reader_for
from hoipipe.stages.graph.sources import AnnotationSource
from hoipipe.stages.model import Model
from hoipipe.stages.perception import PERCEPTION_STAGES, Perception
from hoipipe.stages.select import SELECTION
from hoipipe.stages.stage_graph import StageGraph

T = TypeVar("T")
MOST_REPAIRS = 50
ASKED = "The model was given this dataset's classes as phrases."
log = logging.getLogger(__name__)


@dataclass
class Run:
    """A finished `model` applied to the test split, or the photographs, of `data`.

    It plans what a stage needs, checks the inputs, has the `executor` compute what the cache lacks, and
    reads the result. A `TrainingRun` does the same with a model that it trains, so its `model` is None.
    """

    data: ChosenSplits
    settings: Settings
    executor: Executor
    model: Model | None = None
    skip_bad: bool = False  # whether to go on without the images that cannot be used
    download: bool = True  # if not, a network that is not on this machine is only reported
    job: tuple[int, int] = (0, 1)  # limits the stages that work image by image to slice i of n
    _checked: set[object] = field(default_factory=set, init=False)
    _built: set[str] = field(default_factory=set, init=False)  # the stages that are done

    @property
    def cache(self) -> Path:
        return self.executor.cache

    @cached_property
    def _applied_model(self) -> Model:
        """The model as it is run. One that reads phrases gets the labels' classes if it lacks any."""
        model = self.model
        assert model
        if not (self.settings.head.reads_phrases and self.data.has_labels):
            return model
        asked = classes_to_ask(model.vocabulary, model.admitted, self.scored.truth)
        return model.with_vocabulary(asked) if asked else model

    @property
    def vocabulary(self) -> Vocabulary:
        """The actions and categories that the head is run with."""
        return self._applied_model.vocabulary

    @cached_property
    def perception(self) -> Perception:
        """The nodes that make the head's inputs."""
        return Perception.of(
            cache=self.cache,
            settings=self.settings,
            objects=self.vocabulary.objects,
            splits=self.data.split_names,
            download=self.download,
            label_files=self.data.custom_label_files,
        )

    def _graph_to_predictions(self) -> StageGraph:
        return StageGraph.of_model(self.perception, self._applied_model)

    @cached_property
    def graph(self) -> StageGraph:
        """Every node of the run."""
        graph = self._graph_to_predictions()
        if not self.data.has_labels:
            return graph
        return replace(graph, metrics=MetricsNode(graph.predictions, self.images, self.protocol))

    def _for_this_run(self, images: ImageSet, labels: Split) -> ImageSet:
        """Return `images` with these labels, and with this run's handling of unusable files."""
        return replace(
            images.relabelled(labels),
            skip_bad=self.skip_bad,
            detected_extents=self.perception.boxes.source.extents,
        )

    @cached_property
    def test(self) -> ImageSet:
        """The test split's images, or the photographs. Raises if there is no such split."""
        return self._for_this_run(self.data.test, self.data.test.labels)

    @property
    def images(self) -> ImageSet:
        """The images that the model is applied to."""
        return self.test

    @property
    def _needs_files(self) -> bool:
        """Whether an image can be predicted on only if it has a file, as a photograph's size needs."""
        return self.perception.needs_pixels or self.data.is_photos

    @property
    def predicted(self) -> Subset:
        """The subset of `images` that gets predictions."""
        return self.images.usable(self._needs_files)

    @property
    def scored(self) -> ScoredSplit:
        """The labels of `images`, in the same order."""
        return self.data.scored_test

    @property
    def protocol(self) -> Protocol:
        """The evaluation protocol. On HICO-DET, it sets apart the model's unseen classes."""
        on_hicodet = self.scored.truth.benchmark == HICODET
        return self.scored.protocol(self.settings.train.zero_shot if on_hicodet else "none")

    def image_sets(self, stage: str) -> list[ImageSet]:
        """Return the sets of images that a stage reads."""
        return [self.test]

    def _slice(self, rows: np.ndarray) -> np.ndarray:
        index, count = self.job
        return np.array_split(rows, count)[index]

    def _job_images(self, sets: Sequence[ImageSet], needs_pixels: bool) -> list[Subset]:
        """Return the usable images in this job's slice of each set."""
        subsets = []
        for images in sets:
            rows = self._slice(np.arange(len(images)))
            if len(rows) == len(images):
                subsets.append(images.usable(needs_pixels))
            elif len(rows):
                subsets.append(images.take(rows).usable(needs_pixels))
        return subsets

    def _wanted(self, stage: str) -> dict[Node, list[Subset]]:
        """Return a stage's final nodes, each with the images that it must hold."""
        if stage in PERCEPTION_STAGES:
            nodes = self.perception.up_to(stage)
            needs_pixels = any(node.needs_pixels for node in nodes)
            return dict.fromkeys(nodes, self._job_images(self.image_sets(stage), needs_pixels))
        images = self._job_images([self.images], self._needs_files)
        graph = self.graph
        if stage == "score":
            return {graph.scores: images}
        if stage == "regroup":
            return {graph.predictions: images}
        assert graph.metrics
        return {graph.metrics: []}

    def plan(self, stage: str) -> list[Step]:
        """List the steps that a stage and those before it need. Nothing is computed."""
        return self.graph.plan(self._wanted(stage))

    def _check_model(self) -> None:
        """Refuse a model that does not fit the run, or that has learned from the scored images."""
        assert self.model
        if self.data.has_labels:
            check_scorable(self._applied_model, self.test, self.scored.truth)
            check_objects(self.model, self.perception)
        check_trained_with(self.model, self.perception)

    def check(self, stage: str) -> None:
        """Raise for inputs or settings with which a stage would fail or mislead. No check runs twice."""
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
        """Build a stage's plan up to the head's inputs, and return the `Build` of the rest.

        A dataset's unusable images fail the run only after that work, so that it is kept. Unusable
        photographs are left to the caller, which first writes the others' results.
        """
        self.check(stage)
        steps = self.plan(stage)
        first = [step for step in steps if step.node.stage in PERCEPTION_STAGES]
        sets = [] if self.data.is_photos else [subset.images for subset in first[0].subsets]
        needs_pixels = any(step.node.needs_pixels for step in first)
        if not needs_pixels:
            _mention_unknown_sizes(sets)
        build = Build(self.executor, steps)
        build.begin(PERCEPTION_STAGES)
        if needs_pixels:
            check_unusable_images(sets)
        return build

    def build(self, stage: str) -> None:
        """Compute whatever the cache lacks of a stage and of those before it."""
        if stage not in self._built:
            self.build_inputs(stage).finish()
            self._built.add(stage)

    def _forget(self) -> None:
        """Drop what was worked out from the cache, after a damaged file was withdrawn from it."""
        vars(self).pop("graph", None)
        self._built.clear()

    def repairing(self, work: Callable[[], T]) -> T:
        """Call `work`, and call it again whenever it meets a damaged cache file.

        Such a file is withdrawn as it is found, so the next attempt rebuilds it.
        """
        for _ in range(MOST_REPAIRS):
            try:
                return work()
            except DamagedError as error:
                log.warning("%s; rebuilding it", error)
                self._forget()
        return work()

    def predictions(self) -> ScoredTriplets:
        """Return the predictions, numbered as the labels are."""
        if "evaluate" not in self._built:
            self.build("regroup")
        return self.graph.predictions.read(self.predicted, self.scored.truth.vocabulary)

    @property
    def annotations_given(self) -> list[str]:
        """The kinds of ground truth, such as `boxes`, that the head is given for the scored images."""
        given = [
            setting.removeprefix("detect.")
            for setting, source in self.perception.sources.items()
            if isinstance(source, AnnotationSource)
        ]
        return [*given, "pairs"] if self.settings.score.pairs == "annotated" else given

    @cached_property
    def near_identical(self) -> list[int]:
        """The rows of the scored images that are near-duplicates of an image that the model learned."""
        return self._applied_model.learned.near_identical(self.test)

    @property
    def copies_left_out(self) -> int:
        """The number of copies of test images that were kept out of training."""
        return 0

    def _notes_on_model(self) -> list[str]:
        notes = self.scored.notes()
        model = self._applied_model
        if unknown := unknown_classes(model.vocabulary, model.admitted, self.scored.truth):
            notes.append(
                f"The model does not know these classes, which score 0: {listing(unknown)}."
            )
        return [*notes, ASKED] if model.asked else notes

    def notes(self) -> list[str]:
        """Return a sentence for each thing that makes the scores higher or lower than they seem."""
        notes = []
        if given := self.annotations_given:
            notes.append(f"The head was given the test images' annotated {listing(given)}.")
        if skipped := len(self.images) - len(self.predicted):
            notes.append(f"{skipped} images were skipped; their labels count as missed.")
        if unnamed := objects_never_named(self.perception, self.images):
            notes.append(f"The boxes have no name for {listing(unnamed)}; those count as missed.")
        if self.near_identical:
            names = self.images.labels.images.name[self.near_identical]
            notes.append(
                f"Near-identical to an image that the model learned from: "
                f"{counted(len(names), 'test image')} ({listing(names, 3)}). If they are frames of "
                "one clip, the score is too high; keep each clip in one split."
            )
        return notes + self._notes_on_model()

    def evaluate(self) -> dict[str, Any]:
        """Return what `evaluate --json` prints: the scores, their notes, and the settings as fitted."""
        self.build("evaluate")
        assert self.graph.metrics
        scores = self.graph.metrics.read()
        return scores | {
            "boxes": _describe_boxes(self.annotations_given),
            "annotations": self.annotations_given,
            "copies_left_out": self.copies_left_out,
            "near_identical": len(self.near_identical),
            "notes": scores["notes"] + self.notes(),
            "settings": self.settings.flat() | self.graph.predictions.settings(),
        }

    def evaluation(self) -> Evaluation:
        """Return the scores, predictions and proposals that a diagnosis or a report needs."""
        scores = self.evaluate()
        truth = self.scored.truth
        predicted = self.predicted
        reader = reader_for([self.perception.selection], predicted)
        proposals = []
        for place, row in enumerate(predicted.rows):
            selection = reader.read(SELECTION, place)
            category = truth.vocabulary.object_positions(selection["category"])
            proposals.append(
                CategorisedBoxes(np.full(len(category), row), category, selection["box"])
            )
        rare = self.protocol.rare_classes()
        boxes = CategorisedBoxes.concatenate(proposals)
        return Evaluation(truth, self.predictions(), scores, rare, boxes)


def _describe_boxes(annotations: Sequence[str]) -> str:
    """Describe the scored boxes, given the kinds of ground truth that the head had."""
    if "boxes" in annotations:
        return "annotated pairs" if "pairs" in annotations else "annotated"
    if annotations:
        return f"detected, with annotated {' and '.join(annotations)}"
    return "detected"


def _mention_unknown_sizes(sets: Sequence[ImageSet]) -> None:
    for images in sets:
        if count := np.count_nonzero(images.known_sizes[:, 0] == 0):
            log.info(
                "%d images of %s have no readable file and no labelled size; each is taken to "
                "be just large enough for its boxes",
                count,
                images.labels.name,
            )
