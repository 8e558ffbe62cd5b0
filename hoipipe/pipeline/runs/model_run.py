"""A run that scores a finished model on a dataset, and trains nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hoipipe.data.benchmarks import HICODET
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.pipeline.runs.caveats import ASKED, Caveats
from hoipipe.pipeline.runs.finished_model import FinishedModel
from hoipipe.pipeline.runs.model_checks import check_objects, check_parts
from hoipipe.pipeline.runs.run import Run, classes_to_ask, unknown_classes
from hoipipe.pipeline.runs.stage_graph import StageGraph
from hoipipe.stages.graph.image_set import ImageSet


@dataclass
class ModelRun(Run):
    """Applies a `given` model to the test split. Its classes are joined to the labels' by name."""

    given: FinishedModel = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.data.scores_holdout:
            raise HoipipeError("--split holdout belongs to a run that trains, so not with --model")

    @cached_property
    def model(self) -> FinishedModel:
        """The one that is given. If it reads text and lacks a labelled class, it is asked for all."""
        given = self.given
        if not (given.reads_text and self.data.has_test):
            return given
        asked = classes_to_ask(given.vocabulary, given.admitted, self.scored.truth)
        return given.asking(asked) if asked else given

    @property
    def _unknown_classes(self) -> list[str]:
        return unknown_classes(self.model.vocabulary, self.model.admitted, self.scored.truth)

    @property
    def objects(self) -> Sequence[str]:
        """The model's."""
        return self.model.vocabulary.objects

    @property
    def protocol(self) -> Protocol:
        """On HICO-DET, with the classes that the model never saw apart."""
        on_hicodet = self.scored.truth.benchmark == HICODET
        return self.scored.protocol(self.settings.train.zero_shot if on_hicodet else "none")

    def image_sets(self, stage: str) -> list[ImageSet]:
        """The test images alone."""
        return [self.test]

    def _graph(self) -> StageGraph:
        return self.model.graph(self.perception)

    def _check_model(self) -> None:
        path = self.model.file.path
        labels = self.test.labels
        unknown = self._unknown_classes
        if unknown and len(unknown) == len(np.unique(self.scored.truth.classes)):
            verbs = dict.fromkeys(verb for verb, _ in self.model.vocabulary.actions)
            raise HoipipeError(
                f"{path}: knows no class of {labels.name} ({listing(unknown, 3)}). "
                f"Its verbs are {listing(verbs, 30)}."
            )
        seen = labels.images.name[self.model.learned.among(self.test)]
        if len(seen):
            raise HoipipeError(
                f"{path}: has learned from {counted(len(seen), 'image')} of {labels.name}, such as "
                f"{listing(seen, 3)}, so its score would be too high. Score it on a split without them."
            )
        check_objects(self.given, self.perception)
        check_parts(self.model, self.perception)

    @property
    def caveats(self) -> Caveats:
        """With the classes that the model does not know."""
        notes = self.scored.notes()
        if unknown := self._unknown_classes:
            notes.append(
                f"The model does not know these classes, which score 0: {listing(unknown)}."
            )
        if self.model.asked:
            notes.append(ASKED)
        near_identical = self.model.learned.near_identical(self.test)
        return Caveats(self.perception, self.predicted, notes, near_identical=near_identical)
