"""Scoring, diagnosing and comparing predictions from any source, against a split's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.data.checks.units import check_label_boxes
from hoipipe.data.formats.predictions.prediction_files import GivenPredictions, read_predictions
from hoipipe.data.formats.tables.table_files import IN_MEMORY
from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.errors import HoipipeError, OtherImagesError, counted, listing
from hoipipe.metrics.diagnosis import CategorisedBoxes, Diagnosis
from hoipipe.metrics.intervals import Resampled, movers, summarise
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.settings.run_settings import Settings

OTHER_SPLIT = "Are these for another split? --split chooses it."


def set_aside_notes(labels: Split, name: str) -> list[str]:
    """Return a sentence for each kind of entry that was skipped in a split's label files."""
    return [
        f"Set aside from {name}: {counted(len(cases), 'pair')} with {kind}. "
        "`hoipipe check` lists them."
        for kind, cases in labels.set_aside.items()
    ]


@dataclass(frozen=True)
class ScoredSplit:
    """The labels that predictions are scored against.

    `training` has the training labels, numbered as `truth` is, where those define the classes. `advice`
    ends the error message for predictions of other images.
    """

    truth: Split
    training: Split | None = None
    advice: str = OTHER_SPLIT

    def protocol(self, zero_shot: str) -> Protocol:
        """Return the evaluation protocol for these labels."""
        return protocol_for(self.truth, self.training, zero_shot)

    def notes(self) -> list[str]:
        """Return the caveats that apply to any score on these labels."""
        notes = set_aside_notes(self.truth, self.truth.name)
        if self.training:
            untrained = np.setdiff1d(self.truth.classes, self.training.classes)
            if names := listing(self.truth.vocabulary.class_names[number] for number in untrained):
                notes.append(f"These classes have no label in {self.training.name}: {names}.")
        return notes

    @cached_property
    def _checked_truth(self) -> Split:
        check_label_boxes(self.truth, self.truth.images.size)
        return self.truth

    def read_predictions(
        self, given: object, to_score: bool = True, numbering: str = "auto"
    ) -> GivenPredictions:
        """Read predictions from a `Path` or a table, and number them as `truth` is."""
        try:
            return read_predictions(given, self._checked_truth, to_score, numbering)
        except OtherImagesError as error:
            raise HoipipeError(f"{error}. {self.advice}") from None


@dataclass(frozen=True)
class Evaluation:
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
        """Read and score predictions from a `Path` or from a table in memory."""
        protocol = scored.protocol(settings.train.zero_shot)
        read = scored.read_predictions(given, numbering=settings.score.numbering)
        scores = protocol.evaluate(read.triplets)
        scores["boxes"] = f"as in {given.name if isinstance(given, Path) else IN_MEMORY}"
        scores["format"] = read.form
        scores["notes"] += scored.notes() + read.notes
        return cls(protocol.split, read.triplets, scores, protocol.rare_classes())

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The kind of error of each wrong prediction and each missed label."""
        return Diagnosis.of(self.truth, self.predictions, self.proposals)

    def errors(self) -> dict[str, Any]:
        """Return the diagnosis as `diagnose --json` prints it, with the scores' notes and format."""
        shared = {key: self.scores[key] for key in ("format", "notes") if key in self.scores}
        return self.diagnosis.summary() | shared


def compare_predictions(
    both: Sequence[object], scored: ScoredSplit, settings: Settings, resamples: int
) -> dict[str, Any]:
    """Return B's gain over A, with the classes that moved. `both` are `Path`s or tables."""
    names = [
        f"{letter}: {given}" if isinstance(given, Path) else letter
        for letter, given in zip("AB", both, strict=True)
    ]
    protocol = scored.protocol(settings.train.zero_shot)
    # B is checked before any work.
    files = [scored.read_predictions(given, numbering=settings.score.numbering) for given in both]
    first, second = (Resampled.of(protocol, file.triplets, resamples) for file in files)
    result = summarise(protocol, {names[0]: [first], names[1]: [second]}, baseline=names[0])
    notes = [
        " ".join([f"{letter} is read as {file.form}.", *file.notes])
        for letter, file in zip("AB", files, strict=True)
    ]
    return result | {"moved": movers(scored.truth, first, second), "notes": notes}
