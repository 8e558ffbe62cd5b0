"""A run that trains its own model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hoipipe.cache.artifact import StoredFile
from hoipipe.data.translation import seen_labels, translate
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.regrouping import check_prior
from hoipipe.models.training.sampling import admitted
from hoipipe.pipeline.chosen_splits import HOLDOUT, ChosenSplits
from hoipipe.pipeline.runs.caveats import ASKED, Caveats
from hoipipe.pipeline.runs.run import Run, classes_to_ask
from hoipipe.pipeline.runs.stage_graph import PERCEPTION_STAGES, StageGraph
from hoipipe.pipeline.scored_split import ScoredSplit, set_aside_notes
from hoipipe.settings.head_settings import HEADS
from hoipipe.settings.stage_settings import DataSettings
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.phrases.asked_verbs import AskedVerbs
from hoipipe.stages.regroup.fitting import free_settings
from hoipipe.stages.train.further_sets import FurtherSet
from hoipipe.stages.train.inherited_classes import with_inherited_classes
from hoipipe.stages.train.model_file import ModelFile
from hoipipe.stages.train.training_set import TrainingSet


class TrainingRun(Run):
    """Trains on the training splits, and scores the test split or the held-out images."""

    @cached_property
    def _start(self) -> ModelFile | None:
        init = self.settings.train.init
        return ModelFile.open(init, self.cache, "train.init") if init else None

    @cached_property
    def _labelled(self) -> Vocabulary:
        """The classes that are learned from the training labels."""
        labels = self.data.training.labels
        if labels.benchmark.published or self.settings.train.compatibility:
            return labels.vocabulary
        return labels.vocabulary.with_every_combination()

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        """The head's. A benchmark's classes are fixed."""
        if self._start and not self.data.training.labels.benchmark.published:
            return with_inherited_classes(self._labelled, self._start)
        return self._labelled

    @property
    def objects(self) -> Sequence[str]:
        """The training labels', and those that it inherits."""
        return self._vocabulary.objects

    @cached_property
    def training(self) -> ImageSet:
        """The training split's images. Their vocabulary is the head's."""
        labels = self.data.training.labels
        if self._vocabulary is not labels.vocabulary:
            labels = translate(labels, self._vocabulary)
        return self._for_this_run(self.data.training, labels)

    def _further_set(self, name: str, settings: DataSettings) -> FurtherSet:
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
        if settings.pixels:
            images = self._for_this_run(images, images.labels)
        test = self.test if self.data.has_test else None
        return FurtherSet.of(
            name, settings, images, self.perception.head_inputs, self.training, test
        )

    @cached_property
    def further(self) -> list[FurtherSet]:
        """The further datasets that it trains on."""
        return [self._further_set(*named) for named in self.settings.more_data]

    @cached_property
    def training_set(self) -> TrainingSet:
        """The training images as the head may use them."""
        return TrainingSet(
            images=self.training,
            test=self.test if self.data.has_test else None,
            settings=self.settings.train,
            needs_pixels=self.perception.head_inputs.needs_pixels,
            start=self._start,
            labelled=self._labelled,
            further=self.further,
        )

    @cached_property
    def held_out(self) -> ImageSet:
        """The held-out images as a set of their own. Each has the keys that it has among the others."""
        rows = self.training_set.held_out.rows
        if not len(rows):
            raise HoipipeError(
                f"no image of {self.training.labels.name} is held out. That needs train.holdout above "
                "0, and images that the model of train.init has not learned from."
            )
        images = self.training.part(rows)
        return images.relabelled(replace(images.labels, name=HOLDOUT, set_aside={}))

    @property
    def scored_images(self) -> ImageSet:
        """The test images, or with `--split holdout` the held-out ones."""
        return self.held_out if self.data.scores_holdout else self.test

    @cached_property
    def scored(self) -> ScoredSplit:
        """Their labels. The held-out images have none of the classes that training must never see."""
        if not self.data.scores_holdout:
            return self.data.scored_test
        truth = translate(self.held_out.labels, self.data.training.labels.vocabulary)
        truth = seen_labels(truth, self.settings.train.zero_shot)
        training = None if truth.benchmark.published else self.data.training.labels
        advice = "Which images are held out depends on train.holdout and train.init."
        return ScoredSplit(truth, training, advice)

    def image_sets(self, stage: str) -> list[ImageSet]:
        """The training images, and the test images if they are to be scored."""
        lacks_test = stage in PERCEPTION_STAGES and not self.data.has_test
        further = [further.images for further in self.further if further.settings.pixels]
        if stage == "train" or lacks_test or self.data.scores_holdout:
            return [self.training, *further]
        return [self.training, *further, self.test]

    def check(self, stage: str) -> None:
        """The further datasets too, before any network is run for them."""
        if "further" not in self._checked:
            for further in self.further:
                further.check()
            self._checked.add("further")
        super().check(stage)

    @cached_property
    def _asked(self) -> AskedVerbs | None:
        """The test split's classes, if a text head lacks one. A finished model is asked alike."""
        scores_test = self.data.has_test and not self.data.scores_holdout
        if not (scores_test and self.perception.head_inputs.text_model):
            return None
        known = self._vocabulary
        scored = admitted(known, self.training.labels.observed, self.settings.train)
        asked = classes_to_ask(known, scored, self.scored.truth)
        return AskedVerbs.of(asked, known, scored) if asked else None

    def _graph(self) -> StageGraph:
        return StageGraph.for_training(self.perception, self.training_set, self._asked)

    def _check_model(self) -> None:
        check_prior(self.settings.regroup, self.training.labels.vocabulary)
        start = self._start
        head = self.settings.head.prefix
        theirs = start.card.head_prefix if start else head
        if theirs != head and {theirs, head} <= HEADS.keys():
            raise HoipipeError(
                f"train.init={self.settings.train.init} has the {theirs} head, of which nothing fits "
                f"the {head} head; pass --recipe {theirs}"
            )
        text_model = self.perception.head_inputs.text_model
        if start and text_model and start.card.text_model not in ([], text_model.checksums):
            raise HoipipeError(
                f"train.init={self.settings.train.init} read its phrases through other weights than "
                f"those of text.model={text_model.name}; change one of the two"
            )
        self.training_set.check()

    def train(self) -> StoredFile:
        """The trained model's file."""
        self.build("train")
        return self.graph.model.stored_file()

    @property
    def caveats(self) -> Caveats:
        """With all that was left out of training, and the test images that look like those in it."""
        training_set = self.training_set
        notes = [training_set.copies_note] if training_set.copies else []
        notes += set_aside_notes(self.training.labels)
        for further in self.further:
            notes += [further.note] if further.note else []
            notes += set_aside_notes(replace(further.images.labels, name=f"data.{further.name}"))
        near_identical = [] if self.data.scores_holdout else training_set.near_identical
        notes += self.scored.notes()
        notes += [ASKED] if self._asked else []
        fitted = [f"regroup.{name}" for name in free_settings(self.settings.regroup)]
        if fitted and self.data.scores_holdout:
            notes.append(f"These were fitted on the same held-out images: {listing(fitted)}.")
        return Caveats(
            self.perception, self.predicted, notes, len(training_set.copies), near_identical
        )
