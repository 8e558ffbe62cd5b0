"""Predictions with their labels, from a file or from a run, for the commands that analyse them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoipipe.data.formats.tables.table_files import IN_MEMORY
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.metrics.diagnosis import CategorisedBoxes, Diagnosis
from hoipipe.pipeline.scored_split import ScoredSplit
from hoipipe.settings.run_settings import Settings

if TYPE_CHECKING:
    from hoipipe.pipeline.runs.run import Run


@dataclass(frozen=True)
class Findings:
    """Predictions, the labels that they are scored against, and those scores.

    `rare` masks the rare classes, if the protocol has such. `proposals` are the boxes that the head was
    given, if they are known.
    """

    truth: Split
    predictions: ScoredTriplets
    scores: dict[str, Any]
    rare: np.ndarray | None
    proposals: CategorisedBoxes | None = None

    @classmethod
    def of_table(cls, given: object, scored: ScoredSplit, settings: Settings) -> Self:
        """Of anyone's predictions, at a `Path` or in memory."""
        protocol = scored.protocol(settings.train.zero_shot)
        read = scored.read_predictions(given, numbering=settings.score.numbering)
        scores = protocol.evaluate(read.triplets)
        scores["boxes"] = f"as in {given.name if isinstance(given, Path) else IN_MEMORY}"
        scores["format"] = read.form
        scores["notes"] += scored.notes() + read.notes
        return cls(protocol.split, read.triplets, scores, protocol.rare_classes())

    @classmethod
    def of_run(cls, run: "Run") -> Self:
        """Of the pipeline's own, which are built first."""
        from hoipipe.stages.graph.node import reader_for

        scores = run.evaluate()
        truth = run.scored.truth
        scored = run.predicted
        reader = reader_for(run.perception.up_to("detect"), scored)
        proposals = []
        for place, row in enumerate(scored.rows):
            selection = reader.read("selection", place)
            category = truth.vocabulary.object_positions(selection["category"])
            proposals.append(
                CategorisedBoxes(np.full(len(category), row), category, selection["box"])
            )
        rare = run.scored.protocol(run.settings.train.zero_shot).rare_classes()
        return cls(truth, run.predictions(), scores, rare, CategorisedBoxes.concatenate(proposals))

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """Why each wrong prediction is wrong, and each missed label missed."""
        return Diagnosis.of(self.truth, self.predictions, self.proposals)

    def errors(self) -> dict[str, Any]:
        """The diagnosis as `diagnose --json` prints it, with the scores' notes and format."""
        shared = {key: self.scores[key] for key in ("format", "notes") if key in self.scores}
        return self.diagnosis.summary() | shared
