"""Which of a run's training images a head may learn from, and which are held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.data.zero_shot import hidden_combinations, seen_labels
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.settings.stage_settings import TrainSettings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.train import leaks
from hoipipe.stages.train.further_sets import FurtherSet
from hoipipe.stages.train.inherited_classes import inherited_combinations
from hoipipe.stages.train.leaks import LearnedImages
from hoipipe.stages.train.model_file import ModelFile

MOST_HELD_OUT = 2000


def hold_out(names: np.ndarray, share: float, learned: np.ndarray | None = None) -> np.ndarray:
    """A mask that depends on the names alone. Images that `learned` marks are not held out."""
    order = np.argsort(leaks.name_hashes(names), kind="stable")
    if learned is not None:
        order = order[~learned[order]]
    count = min(math.ceil(share * len(names)), MOST_HELD_OUT, len(names) - 1)
    return np.isin(np.arange(len(names)), order[:count])


@dataclass(frozen=True)
class TrainingSet:
    """The training `images`, held against the `test` ones, for a head that may need their pixels.

    `start` is the model that `train.init` names. `labelled` is the images' vocabulary without the classes
    that they inherit from it.
    """

    images: ImageSet
    test: ImageSet | None
    settings: TrainSettings
    needs_pixels: bool
    start: ModelFile | None
    labelled: Vocabulary
    further: Sequence[FurtherSet] = ()

    @property
    def hidden(self) -> np.ndarray:
        """A mask (objects + 1, actions) of the combinations about which nothing is learned."""
        labels = self.images.labels
        unseen = hidden_combinations(labels, self.settings.zero_shot)
        return np.asarray(unseen | inherited_combinations(labels.vocabulary, self.labelled))

    @cached_property
    def copies(self) -> list[int]:
        """The rows of the images that are copies of test images."""
        return sorted(leaks.copies_of(self.test, self.images)) if self.test else []

    @property
    def copies_note(self) -> str:
        """A sentence that counts and names those."""
        names = self.images.labels.images.name[self.copies]
        return (
            f"Left out of training, as copies of test images: {counted(len(names), 'image')} "
            f"({listing(names, 3)})."
        )

    @cached_property
    def usable(self) -> Subset:
        """The images that the head's inputs can be made for."""
        return self.images.usable(self.needs_pixels)

    @cached_property
    def kept(self) -> Subset:
        """The usable images that are no copies of test images: those learned from, and those held out."""
        return Subset(self.images, np.setdiff1d(self.usable.rows, self.copies, assume_unique=True))

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """A mask over `kept`. What the starting model has learned from is not held out."""
        known = None
        if self.start:
            learned = LearnedImages.from_card(self.start.card)
            known = (learned.among(self.images) | learned.maybe_among(self.images))[self.kept.rows]
        return hold_out(self.kept.names, self.settings.holdout, known)

    @property
    def held_out(self) -> Subset:
        """The images on which losses are watched and constants are fitted."""
        return Subset(self.images, self.kept.rows[self.is_held_out])

    def learned(self) -> LearnedImages:
        """All that the trained model will have learned from, by further datasets and its start too."""
        learned = LearnedImages.of(Subset(self.images, self.kept.rows[~self.is_held_out]))
        for further in self.further:
            learned |= LearnedImages.of(further.kept)
        if self.start:
            learned |= LearnedImages.from_card(self.start.card)
        return learned

    def check(self) -> None:
        """Refuse a training that has nothing to learn, or would learn from the test data."""
        labels = self.images.labels
        if not len(seen_labels(labels, self.settings.zero_shot).triplets):
            raise HoipipeError(f"{labels.name} has no labelled interaction to learn from")
        self.check_leaks()

    def check_leaks(self) -> None:
        """Refuse a training that would learn from the test data."""
        if self.start:
            leaks.check_zero_shot(self.start, self.settings.zero_shot)
        if self.further and self.settings.zero_shot != "none":
            raise HoipipeError(
                f"data.{self.further[0].name} may label the classes that "
                f"train.zero_shot={self.settings.zero_shot} holds out; leave out one of the two"
            )
        if not self.test:
            return
        leaks.refuse_shared_names(self.images.labels, self.test.labels)
        if self.start:
            leaks.check_starting_model(self.start, self.test)
        if len(self.copies) == len(self.images):
            raise HoipipeError(
                f"every image of {self.images.labels.name} is a copy of one in "
                f"{self.test.labels.name}, so nothing is left to train on; change --train-split or "
                "--split."
            )
