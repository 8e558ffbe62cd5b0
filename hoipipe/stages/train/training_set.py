"""Which of a run's training images a head may learn from, and which are held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node
from hoipipe.stages.train import leaks
from hoipipe.stages.train.model_node import StartingModel, hold_out


@dataclass(frozen=True)
class TrainingSet:
    """The training `images`, held against the `test` ones. The head reads the nodes in `inputs`."""

    images: ImageSet
    test: ImageSet | None
    start: StartingModel | None
    inputs: Sequence[Node]

    @cached_property
    def copies(self) -> list[int]:
        """The rows of the images that are copies of test images."""
        return sorted(leaks.copies_of(self.test, self.images)) if self.test else []

    @property
    def copies_note(self) -> str:
        names = self.images.labels.images.name[self.copies]
        return (
            f"Left out of training, as copies of test images: {counted(len(names), 'image')} "
            f"({listing(names, 3)})."
        )

    @property
    def rows(self) -> np.ndarray:
        """The rows of the images that are usable, and no copies of test images."""
        for node in self.inputs:
            self.images.items(node)  # finds the unusable images, if the head needs pixels
        return np.setdiff1d(self.images.good, self.copies, assume_unique=True)

    def check_leaks(self, zero_shot: str) -> None:
        """Refuse a training that would learn from the test data."""
        if self.start:
            leaks.check_zero_shot(self.start.file, zero_shot)
        if not self.test:
            return
        leaks.refuse_shared_names(self.images.labels, self.test.labels)
        if self.start:
            leaks.check_starting_model(self.start.file, self.test)
        if len(self.copies) == len(self.images):
            raise HoipipeError(
                f"every image of {self.images.labels.name} is a copy of one in "
                f"{self.test.labels.name}, so nothing is left to train on; change --train-split or "
                "--split."
            )

    def held_out(self, share: float) -> np.ndarray:
        """A mask over `rows`. What the starting model has learned from is not held out."""
        rows, known = self.rows, None
        if self.start:
            learned = leaks.LearnedImages.from_json(self.start.file.about)
            known = (learned.among(self.images) | learned.maybe_among(self.images))[rows]
        return hold_out(self.images.labels.images.name[rows], share, known)

    def learned(self, held_out: np.ndarray) -> leaks.LearnedImages:
        """All that a model has learned from, if it was trained with this mask over `rows`."""
        learned = leaks.LearnedImages.of_images(self.images, self.rows[~held_out])
        if self.start:
            learned |= leaks.LearnedImages.from_json(self.start.file.about)
        return learned
