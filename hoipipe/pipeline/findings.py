"""Predictions with their labels, from a file or from a run, for the commands that analyse them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.data.formats.prediction_files import mostly_repeated
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.metrics.diagnosis import Diagnosis, ImageBoxes
from hoipipe.metrics.protocols import protocol_for
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.settings.run_settings import Settings

if TYPE_CHECKING:
    from hoipipe.pipeline.experiment import Experiment


@dataclass(frozen=True)
class Findings:
    truth: Split
    detections: ScoredTriplets
    scores: dict[str, Any]
    proposals: ImageBoxes | None = None

    @classmethod
    def of_file(cls, path: Path, data: ChosenSplits, settings: Settings) -> Self:
        truth, training = data.for_scoring
        protocol = protocol_for(truth, training, settings.train.zero_shot)
        detections = data.read_predictions(path)
        scores = protocol.evaluate(detections)
        scores["boxes"] = f"as in {path.name}"
        if mostly_repeated(detections):
            scores["notes"].append(
                "Half of the rows or more repeat another exactly. As in the official code, each "
                "repeat is a false positive."
            )
        return cls(truth, detections, scores)

    @classmethod
    def of_run(cls, run: "Experiment") -> Self:
        scores, truth, good = run.evaluate(), run.data.for_scoring[0], run.test.good
        reader, parts = run.reader([run.graph.detect["selection"]], run.test, good), []
        for place, row in enumerate(good):
            chosen = reader.read("selection", place)
            category = truth.vocabulary.object_positions(chosen["category"])
            parts.append(ImageBoxes(np.full(len(category), row), category, chosen["box"]))
        return cls(truth, run.detections(run.regroup()), scores, ImageBoxes.concatenate(parts))

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis.of(self.truth, self.detections, self.proposals)
