"""The constants of regrouping as a node of the graph: fitted by the run, or given with a model."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from hoipipe.cache.keys import digest
from hoipipe.data.translation import seen_labels
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import FileNode, Node, reader_for
from hoipipe.stages.graph.task import LocalTask
from hoipipe.stages.regroup.fitting import (
    FittedRegrouping,
    fit_regrouping,
    free_settings,
    settings_in_use,
)
from hoipipe.stages.score.score_records import read_scores
from hoipipe.stages.score.scores_node import ScoresNode
from hoipipe.stages.train.model_card import StoredRegrouping
from hoipipe.stages.train.training_set import TrainingSet


class RegroupingNode(FileNode, ABC):
    """The constants that turn a model's scores into predictions."""

    stage = "regroup"
    kind = "regrouping"
    suffix = ".json"

    @abstractmethod
    def fitted(self) -> FittedRegrouping:
        """Its content, once it is built."""


class GivenRegroupingNode(RegroupingNode):
    """The constants that came with an exported model."""

    def __init__(self, cache: Path, given: FittedRegrouping) -> None:
        super().__init__(cache)
        self.given = given

    @property
    def stored(self) -> bool:
        """It is not in the cache."""
        return False

    def fitted(self) -> FittedRegrouping:
        """Those that were given."""
        return self.given


class FittedRegroupingNode(RegroupingNode):
    """The constants that a run counts on its training labels, and fits on its held-out images."""

    def __init__(
        self, regroup: RegroupSettings, scores: ScoresNode, training_set: TrainingSet
    ) -> None:
        super().__init__(scores.cache, [scores])
        self.regroup = regroup
        self.scores = scores
        self.training_set = training_set

    def settings(self) -> dict[str, Any]:
        """Those that the method reads, with None for `auto`."""
        return self.regroup.keyed(*settings_in_use(self.regroup))

    def inputs(self) -> dict[str, str]:
        """The training labels. The model's checksum, in the scores' key, says which are held out."""
        images = self.training_set.images
        rows = self.training_set.kept.rows
        return {
            "labels": digest(
                images.label_fingerprints.triplets[rows], self.scores.image_keys(images)[rows]
            )
        }

    def demands(self) -> dict[Node, list[Subset]]:
        """The scores of the held-out images."""
        return {self.scores: [self.training_set.held_out]}

    def _fit(self) -> None:
        held_out = self.training_set.held_out
        zero_shot = self.training_set.settings.zero_shot
        records = []
        if free_settings(self.regroup) or self.regroup.calibrate:
            reader = reader_for([self.scores], held_out)
            records = [read_scores(reader, image) for image in range(len(held_out))]
        training = seen_labels(self.training_set.kept.sized, zero_shot)
        fitted = fit_regrouping(
            self.regroup, training, seen_labels(held_out.sized, zero_shot), records
        )
        self.artifact.write_json(
            fitted.to_stored().to_json() | {"classes": fitted.vocabulary.class_names}
        )

    def task(self) -> LocalTask:
        """Fits them."""
        return LocalTask(self._fit)

    def fitted(self) -> FittedRegrouping:
        """Those in its file."""
        stored = StoredRegrouping.model_validate(self.stored_file().read_json())
        return FittedRegrouping.from_stored(stored, self.scores.model.vocabulary)
