"""A run that trains its own model."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hoipipe.cache.artifact import StoredFile
from hoipipe.data.translation import seen_labels, translate
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, listing
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.models.regrouping import check_prior
from hoipipe.models.training.sampling import admitted
from hoipipe.pipeline.evaluation import ScoredSplit, set_aside_notes
from hoipipe.pipeline.model_checks import classes_to_ask
from hoipipe.pipeline.run import ASKED, Run
from hoipipe.pipeline.splits import HOLDOUT, ChosenSplits
from hoipipe.settings.head_settings import HEADS
from hoipipe.settings.stage_settings import DataSettings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import Node, Step
from hoipipe.stages.model import Model
from hoipipe.stages.perception import PERCEPTION_STAGES
from hoipipe.stages.phrases import AskedVerbs
from hoipipe.stages.regroup import PredictionsNode, free_settings
from hoipipe.stages.score.node import ScoresNode
from hoipipe.stages.stage_graph import StageGraph
from hoipipe.stages.train.fit_regrouping import RegroupingNode
from hoipipe.stages.train.node import ModelNode
from hoipipe.stages.train.training_set import TrainingImages, TrainingSet, with_inherited_classes


class TrainingRun(Run):
    """A run that trains a head, and scores it on the test split or on the held-out training images."""

    @cached_property
    def _start(self) -> Model | None:
        init = self.settings.train.init
        return Model.open(init, self.cache, "train.init") if init else None

    @cached_property
    def _labelled(self) -> Vocabulary:
        """The classes that are learned from the training labels."""
        labels = self.data.training.labels
        if labels.benchmark.published or self.settings.train.compatibility:
            return labels.vocabulary
        return labels.vocabulary.with_every_combination()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The training labels' classes, with those that a starting model adds to a user's dataset."""
        if self._start and not self.data.training.labels.benchmark.published:
            return with_inherited_classes(self._labelled, self._start)
        return self._labelled

    @cached_property
    def training(self) -> ImageSet:
        """The training split's images, numbered by the head's vocabulary."""
        labels = self.data.training.labels
        if self.vocabulary is not labels.vocabulary:
            labels = translate(labels, self.vocabulary)
        return self._for_this_run(self.data.training, labels)

    def _read_dataset(self, name: str, settings: DataSettings) -> ImageSet:
        """Read the further dataset `data.<name>`. Errors name its settings in place of options."""
        root = Path(settings.root).expanduser() if settings.root else None
        try:
            values = self.settings.labels.changed(box_format=settings.box_format).pick()
            splits = ",".join(settings.split)
            chosen = ChosenSplits.named(
                settings.dataset or name, root, splits, None, self.cache, values
            )
            images = chosen.training_as_given
        except HoipipeError as error:
            message = re.sub(
                r"--(root|dataset)|--train-(split) and --split", rf"data.{name}.\1\2", str(error)
            )
            message = message.replace("labels.box_format", f"data.{name}.box_format")
            raise HoipipeError(f"data.{name}: {message}") from None
        return self._for_this_run(images, images.labels) if settings.pixels else images

    @cached_property
    def training_set(self) -> TrainingSet:
        """The datasets that the head learns from."""
        first = self.training
        test = self.test if self.data.has_test else None
        datasets = [TrainingImages("", DataSettings(), first, self.perception, test)]
        for name, settings in self.settings.further_datasets:
            images = self._read_dataset(name, settings)
            datasets.append(TrainingImages(name, settings, images, self.perception, test, first))
        return TrainingSet(datasets, self.settings.train, self._start, self._labelled)

    @cached_property
    def held_out(self) -> ImageSet:
        """The held-out images as a separate set. Each keeps its cache keys from the training set."""
        rows = self.training_set.held_out.rows
        if not len(rows):
            raise HoipipeError(
                f"no image of {self.training.labels.name} is held out. That needs train.holdout above "
                "0, and images that the model of train.init has not learned from."
            )
        images = self.training.take(rows)
        return images.relabelled(replace(images.labels, name=HOLDOUT, set_aside={}))

    @property
    def images(self) -> ImageSet:
        """The test images, or with `--split holdout` the held-out ones."""
        return self.held_out if self.data.scores_holdout else self.test

    @cached_property
    def scored(self) -> ScoredSplit:
        """The labels of `images`. Held-out ones lack the classes that training must never see."""
        if not self.data.scores_holdout:
            return self.data.scored_test
        truth = translate(self.held_out.labels, self.data.training.labels.vocabulary)
        truth = seen_labels(truth, self.settings.train.zero_shot)
        training = None if truth.benchmark.published else self.data.training.labels
        advice = "Which images are held out depends on train.holdout and train.init."
        return ScoredSplit(truth, training, advice)

    @property
    def protocol(self) -> Protocol:
        return self.scored.protocol(self.settings.train.zero_shot)

    @cached_property
    def _asked(self) -> AskedVerbs | None:
        """The test split's classes as phrases, if the head reads phrases and lacks one of them."""
        scores_test = self.data.has_test and not self.data.scores_holdout
        if not (scores_test and self.settings.head.reads_phrases):
            return None
        known = self.vocabulary
        scored = admitted(known, self.training.labels.observed, self.settings.train)
        asked = classes_to_ask(known, scored, self.scored.truth)
        return AskedVerbs.of(asked, known, scored) if asked else None

    @cached_property
    def model_node(self) -> ModelNode:
        """The node that trains the head."""
        return ModelNode(self.perception, self.training_set)

    @cached_property
    def regrouping_node(self) -> RegroupingNode:
        """The node that fits the regrouping, on the held-out images' scores for the trained verbs."""
        scores = ScoresNode(self.perception, self.model_node, self.vocabulary)
        return RegroupingNode(self.settings.regroup, scores, self.training_set)

    def _graph_to_predictions(self) -> StageGraph:
        regrouping = self.regrouping_node
        training = self.model_node, regrouping.scores, regrouping
        scores = regrouping.scores
        if self._asked:
            scores = ScoresNode(self.perception, self.model_node, self.vocabulary, self._asked)
        return StageGraph(self.perception, PredictionsNode(scores, regrouping), training)

    def _forget(self) -> None:
        # A model that is trained again may round otherwise, and so change the keys after it.
        vars(self).pop("regrouping_node", None)
        super()._forget()

    def image_sets(self, stage: str) -> list[ImageSet]:
        """Return the training images, and the test images if they are to be scored."""
        sets = [dataset.images for dataset in self.training_set.datasets if dataset.settings.pixels]
        lacks_test = stage in PERCEPTION_STAGES and not self.data.has_test
        if stage == "train" or lacks_test or self.data.scores_holdout:
            return sets
        return [*sets, self.test]

    def _wanted(self, stage: str) -> dict[Node, list[Subset]]:
        if stage == "train":
            return {self.model_node: []}
        wanted = super()._wanted(stage)
        if stage == "score":
            held_out = self.training_set.held_out
            of_this_job = Subset(held_out.images, self._slice(held_out.rows))
            wanted.setdefault(self.regrouping_node.scores, []).insert(0, of_this_job)
        return wanted

    def plan_fitting(self) -> list[Step]:
        """List the steps that train the model and fit its regrouping. None reads a test image."""
        return self.graph.plan({self.regrouping_node: []})

    def check(self, stage: str) -> None:
        if "datasets" not in self._checked:
            for dataset in self.training_set.datasets[1:]:
                dataset.check()
            self._checked.add("datasets")
        super().check(stage)

    def _check_model(self) -> None:
        """Raise if training cannot start from `train.init`, or would learn from test data."""
        check_prior(self.settings.regroup, self.training.labels.vocabulary)
        start = self._start
        head = self.settings.head.prefix
        theirs = start.card.head_prefix if start else head
        if theirs != head and {theirs, head} <= HEADS.keys():
            raise HoipipeError(
                f"train.init={self.settings.train.init} has the {theirs} head, of which nothing fits "
                f"the {head} head; pass --recipe {theirs}"
            )
        text_model = self.perception.text_model
        if start and text_model and start.card.text_model not in ([], text_model.checksums):
            raise HoipipeError(
                f"train.init={self.settings.train.init} read its phrases through other weights than "
                f"those of text.model={text_model.network.full_name}; change one of the two"
            )
        self.training_set.check()

    def train(self) -> StoredFile:
        """Train the head unless the cache has it, and return its file."""
        self.build("train")
        return self.model_node.stored_file()

    @cached_property
    def near_identical(self) -> list[int]:
        return [] if self.data.scores_holdout else self.training_set.near_identical(self.test)

    @property
    def copies_left_out(self) -> int:
        return len(self.training_set.first.test_rows)

    def _notes_on_model(self) -> list[str]:
        notes = []
        for dataset in self.training_set.datasets:
            labels = dataset.images.labels
            if dataset.note:
                notes.append(dataset.note)
            notes += set_aside_notes(
                labels, f"data.{dataset.name}" if dataset.name else labels.name
            )
        notes += self.scored.notes()
        if self._asked:
            notes.append(ASKED)
        fitted = [f"regroup.{name}" for name in free_settings(self.settings.regroup)]
        if fitted and self.data.scores_holdout:
            notes.append(f"These were fitted on the same held-out images: {listing(fitted)}.")
        return notes
