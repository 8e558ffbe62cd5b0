"""The labels that predictions are scored against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoipipe.data.checks.units import check_label_boxes
from hoipipe.data.formats.predictions.prediction_files import GivenPredictions, read_predictions
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, OtherImagesError, counted, listing
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.protocols.protocol import Protocol

OTHER_SPLIT = "Are these for another split? --split chooses it."


def set_aside_notes(labels: Split) -> list[str]:
    """A sentence for each kind of entry that was set aside from a split's files."""
    return [
        f"Set aside from {labels.name}: {counted(len(cases), 'pair')} with {kind}. "
        "`hoipipe check` lists them."
        for kind, cases in labels.set_aside.items()
    ]


@dataclass(frozen=True)
class ScoredSplit:
    """The `truth`, and the `training` labels if they define classes, numbered alike.

    `advice` ends the message for predictions of other images.
    """

    truth: Split
    training: Split | None = None
    advice: str = OTHER_SPLIT

    def protocol(self, zero_shot: str) -> Protocol:
        """The rules by which it is scored."""
        return protocol_for(self.truth, self.training, zero_shot)

    def notes(self) -> list[str]:
        """What a reader of any score on these labels must know of them."""
        notes = set_aside_notes(self.truth)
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
        """The predictions at a `Path` or in a table, numbered as the truth is."""
        try:
            return read_predictions(given, self._checked_truth, to_score, numbering)
        except OtherImagesError as error:
            raise HoipipeError(f"{error}. {self.advice}") from None
