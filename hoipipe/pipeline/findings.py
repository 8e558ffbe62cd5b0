"""Predictions with their labels, from a file or from a run, for the commands that analyse them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.data.formats.prediction_files import mostly_repeated
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.metrics.diagnosis import CategorisedBoxes, Diagnosis
from hoipipe.metrics.protocols import protocol_for
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.settings.run_settings import Settings

if TYPE_CHECKING:
    from hoipipe.pipeline.experiment import Experiment


@dataclass(frozen=True)
class Findings:
    """Predictions, the labels that they are scored against, and those scores.

    `proposals` are the boxes that the head was given, if they are known.
    """

    truth: Split
    predictions: ScoredTriplets
    scores: dict[str, Any]
    proposals: CategorisedBoxes | None = None

    @classmethod
    def of_file(cls, path: Path, data: ChosenSplits, settings: Settings) -> Self:
        """Of anyone's predictions."""
        protocol = protocol_for(*data.for_scoring, settings.train.zero_shot)
        predictions = data.read_predictions(path)
        scores = protocol.evaluate(predictions)
        scores["boxes"] = f"as in {path.name}"
        if mostly_repeated(predictions):
            scores["notes"].append(
                "Half of the rows or more repeat another exactly. As in the official code, each "
                "repeat is a false positive."
            )
        return cls(protocol.split, predictions, scores)

    @classmethod
    def of_experiment(cls, experiment: "Experiment") -> Self:
        """Of the pipeline's own, which are built first."""
        from hoipipe.stages.graph.node import reader_for

        scores = experiment.evaluate()
        truth = experiment.data.for_scoring[0]
        scored = experiment.usable_test
        reader = reader_for(experiment.perception.up_to("detect"), scored)
        proposals = []
        for place, row in enumerate(scored.rows):
            selection = reader.read("selection", place)
            category = truth.vocabulary.object_positions(selection["category"])
            proposals.append(
                CategorisedBoxes(np.full(len(category), row), category, selection["box"])
            )
        return cls(truth, experiment.predictions(), scores, CategorisedBoxes.concatenate(proposals))

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """Why each wrong prediction is wrong, and each missed label missed."""
        return Diagnosis.of(self.truth, self.predictions, self.proposals)
