"""Which of a run's training images a head may learn from, and which are held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoipipe.data.translation import hidden_combinations, seen_labels
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.settings.stage_settings import TrainSettings
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.train import leaks
from hoipipe.stages.train.copies import Pictures, inseparable_sets
from hoipipe.stages.train.further_sets import FurtherSet
from hoipipe.stages.train.inherited_classes import inherited_combinations
from hoipipe.stages.train.leaks import LearnedImages
from hoipipe.stages.train.model_file import ModelFile

MOST_HELD_OUT = 2000


def hold_out(names: np.ndarray, share: float, learned: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """A mask of about this share of the images, chosen by the hashes of their names.

    Images with one number in `sets` stay together. A set is passed over if `learned` marks any of its
    images, or if it would take the held-out ones past half of all.
    """
    wanted = min(math.ceil(share * len(names)), MOST_HELD_OUT, len(names) - 1)
    room = max(wanted, len(names) // 2)
    order = np.argsort(leaks.name_hashes(names), kind="stable")
    order = order[~np.isin(sets[order], sets[learned])]
    sizes = np.bincount(sets).tolist()
    chosen = []
    count = 0
    for number in dict.fromkeys(sets[order].tolist()):
        if count >= wanted:
            break
        if count + sizes[number] <= room:
            chosen.append(number)
            count += sizes[number]
    return np.isin(sets, chosen)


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
    def _pictures(self) -> Pictures:
        return Pictures.of(self.images)

    @cached_property
    def copies(self) -> list[int]:
        """The rows of the images that are copies of test images."""
        if not self.test:
            return []
        return sorted(self._pictures.copies_of(Pictures.of(self.test)))

    @property
    def copies_note(self) -> str:
        """A sentence that counts and names those."""
        names = self.images.labels.images.name[self.copies]
        return (
            f"Left out of training, as copies of test images: {counted(len(names), 'image')} "
            f"({listing(names, 3)})."
        )

    @cached_property
    def near_identical(self) -> list[int]:
        """The rows of the test images that look nearly like one that the model learns from."""
        if not self.test:
            return []
        thumbnails = [*self._pictures.without(self.copies).encoded]
        for further in self.further:
            left_out = np.flatnonzero(further.is_left_out).tolist()
            thumbnails += Pictures.of(further.images).without(left_out).encoded
        if self.start:
            thumbnails.append(self.start.card.learned_thumbnails)
        no_hashes = np.zeros(0, np.int64)
        learned = LearnedImages(no_hashes, no_hashes, "".join(thumbnails), no_hashes)
        return learned.near_identical(self.test)

    @cached_property
    def usable(self) -> Subset:
        """The images that the head's inputs can be made for."""
        return self.images.usable(self.needs_pixels)

    @cached_property
    def kept(self) -> Subset:
        """The usable images that are no copies of test images: those learned from, and those held out."""
        return Subset(self.images, np.setdiff1d(self.usable.rows, self.copies, assume_unique=True))

    @cached_property
    def sets(self) -> np.ndarray:
        """Over `kept`, a number that copies of one picture share, and so do the images of one group."""
        leaders = inseparable_sets(self._pictures, self.images.labels.images.group)
        return np.unique(leaders[self.kept.rows], return_inverse=True)[1]

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """A mask over `kept`. What the starting model has learned from is not held out."""
        known = np.zeros(len(self.images), bool)
        if self.start:
            learned = LearnedImages.from_card(self.start.card)
            known = learned.among(self.images) | learned.maybe_among(self.images)
        return hold_out(self.kept.names, self.settings.holdout, known[self.kept.rows], self.sets)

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
        self.check_leaks()
        labels = self.images.labels
        if not len(seen_labels(labels, self.settings.zero_shot).triplets):
            raise HoipipeError(f"{labels.name} has no labelled interaction to learn from")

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
        leaks.refuse_shared(self.images, self.test)
        if self.start:
            leaks.check_starting_model(self.start, self.test)
        if len(self.copies) == len(self.images):
            raise HoipipeError(
                f"every image of {self.images.labels.name} is a copy of one in "
                f"{self.test.labels.name}, so nothing is left to train on; change --train-split or "
                "--split."
            )
