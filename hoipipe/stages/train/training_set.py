"""The datasets that a head trains on: which of their images it may learn from, and which are held out.

The first is that of `--dataset`. It gives the head its vocabulary, its epochs and its held-out images.
The further datasets of `data.<name>.*` follow, and each step draws some images from each of them.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from operator import or_

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.checks.units import check_label_boxes
from hoipipe.data.translation import (
    hidden_combinations,
    seen_labels,
    vocabulary_of,
    without_labels_of,
)
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, counted, listing
from hoipipe.settings.head_settings import BOXES_ONLY
from hoipipe.settings.stage_settings import DataSettings, TrainSettings
from hoipipe.stages.copies import Pictures, inseparable_sets
from hoipipe.stages.graph.image_set import ImageSet, Subset
from hoipipe.stages.graph.node import ImageNode
from hoipipe.stages.learned_images import LearnedImages, name_hashes
from hoipipe.stages.model import Model
from hoipipe.stages.perception import Perception
from hoipipe.stages.train import leaks

MOST_HELD_OUT = 2000


def hold_out(
    names: np.ndarray, share: float, learned: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return a mask of about this share of the images, chosen by the hashes of their names.

    Images with one number in `groups` stay together. A group is passed over if `learned` marks any of its
    images, or if it would take the held-out ones past half of all.
    """
    wanted = min(math.ceil(share * len(names)), MOST_HELD_OUT, len(names) - 1)
    room = max(wanted, len(names) // 2)
    order = np.argsort(name_hashes(names), kind="stable")
    order = order[~np.isin(groups[order], groups[learned])]
    sizes = np.bincount(groups).tolist()
    chosen = []
    count = 0
    for number in dict.fromkeys(groups[order].tolist()):
        if count >= wanted:
            break
        if count + sizes[number] <= room:
            chosen.append(number)
            count += sizes[number]
    return np.isin(groups, chosen)


def with_inherited_classes(labelled: Vocabulary, start: Model) -> Vocabulary:
    """Return `labelled`, where each verb that `start` knows also has all its objects from `start`.

    Labels of "ride horse" alone say nothing of motorcycles. So a fine-tuned model still scores "ride
    motorcycle", which takes no part in the loss.
    """
    known = start.card.vocabulary
    if known.has_same_names(labelled):
        return labelled
    admitted = start.tensors()["admitted"][:-1]
    object_rows = labelled.object_positions(known.objects)
    names = [
        labelled.objects[row] if row >= 0 else name
        for name, row in zip(known.objects, object_rows, strict=True)
    ]
    inherited = [
        (*action, names[category])
        for action, row in zip(labelled.actions, known.join_actions(labelled), strict=True)
        if row >= 0
        for category in np.flatnonzero(admitted[:, row])
    ]
    return vocabulary_of([*labelled.triples, *inherited])


def inherited_combinations(vocabulary: Vocabulary, labelled: Vocabulary) -> np.ndarray:
    """Return a mask (objects + 1, actions) of what `vocabulary` adds to `labelled`, of equal actions."""
    rows = np.append(labelled.object_positions(vocabulary.objects), len(labelled.objects))
    is_new_object = rows[:, None] < 0
    return np.asarray(is_new_object | (vocabulary.declared & ~labelled.declared[rows]))


@dataclass(frozen=True, eq=False)
class TrainingImages:
    """One dataset's images, less those that must not be learned from. Building it reads no image.

    The images of the `test` split are left out. A further dataset also leaves out the images of the
    `first` dataset, as some of those are held out.
    """

    name: str  # as in `data.<name>`; empty for the first dataset
    settings: DataSettings
    given: ImageSet
    perception: Perception
    test: ImageSet | None
    first: ImageSet | None = None

    @property
    def head_inputs(self) -> list[ImageNode]:
        """The nodes that the head reads for these images: none, if only the labels are learned from."""
        return self.perception.head_inputs if self.settings.pixels else []

    @property
    def needs_pixels(self) -> bool:
        """Whether an image is of no use without its file."""
        return self.settings.pixels and self.perception.needs_pixels

    def _among(self, others: ImageSet) -> np.ndarray:
        return LearnedImages.of(Subset(others, np.arange(len(others)))).among(self.given)

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures.of(self.given)

    @cached_property
    def test_rows(self) -> list[int]:
        """The rows of the images that are also test images.

        The first dataset is refused if it shares a name or a group with the test split, so only copies
        are left to find. A further dataset may share names and groups too.
        """
        if not self.test:
            return []
        if self.first is None:
            return sorted(self.pictures.copies_of(Pictures.of(self.test)))
        groups = set(leaks.shared_groups(self.given.labels, self.test.labels))
        in_test_group = np.array(
            [group in groups for group in self.given.labels.images.group], bool
        )
        return list(np.flatnonzero(self._among(self.test) | in_test_group).tolist())

    @cached_property
    def left_out(self) -> list[int]:
        """The rows of all the images that must not be learned from."""
        in_first = [] if self.first is None else np.flatnonzero(self._among(self.first)).tolist()
        return sorted({*self.test_rows, *in_first})

    @cached_property
    def images(self) -> ImageSet:
        """All the dataset's images, without the classes that only test images' labels have."""
        labels = self.given.labels
        if labels.benchmark.published or self.first is None:  # `ChosenSplits` has seen to the first
            return self.given
        return self.given.relabelled(without_labels_of(labels, np.array(self.test_rows, int)))

    @cached_property
    def usable(self) -> Subset:
        """The images for which the head's inputs can be made."""
        return self.images.usable(self.needs_pixels)

    @cached_property
    def kept(self) -> Subset:
        """The usable images that are not left out."""
        return Subset(
            self.images, np.setdiff1d(self.usable.rows, self.left_out, assume_unique=True)
        )

    @property
    def note(self) -> str:
        """A sentence on the test images that were left out, or the empty string."""
        names = self.given.labels.images.name[self.test_rows]
        if not len(names):
            return ""
        count = counted(len(names), "image")
        if self.name:
            return f"Left out of data.{self.name}, as test images: {count}."
        return f"Left out of training, as copies of test images: {count} ({listing(names, 3)})."

    def key(self) -> str:
        """Return a hash of all that is learned from a further dataset, wherever its folder is."""
        images = self.images
        labels = images.label_fingerprints
        fingerprints = [labels.triplets, labels.boxes, images.size_fingerprints]
        fingerprints += [node.image_keys(images) for node in self.head_inputs]
        return digest(
            self.name,
            self.settings.pick("pixels", "batch", "weight"),
            asdict(images.labels.vocabulary),
            [values[self.kept.rows] for values in fingerprints],
        )

    def check(self) -> None:
        """Raise if the head cannot learn from this further dataset, or its images are missing."""
        labels = self.images.labels
        check_label_boxes(labels, self.images.known_sizes)
        settings = self.perception.settings
        boxes_suffice = settings.needs == BOXES_ONLY or settings.head.works_without_pixels
        if not (self.settings.pixels or boxes_suffice):
            raise HoipipeError(
                f"data.{self.name}.pixels=false gives boxes alone, and the {settings.train.head} "
                "head needs more. Use --recipe text; or train on those labels first, and set train.init."
            )
        if self.needs_pixels and not self.images.skip_bad:
            missing = sum(facts is None for facts in self.images.facts)
            if missing:
                raise HoipipeError(
                    f"data.{self.name}: {missing:,} of the {len(labels):,} images of {labels.name} are "
                    f"missing. Check data.{self.name}.root, or set data.{self.name}.pixels=false to "
                    "learn from its labels alone."
                )
        if not np.isin(labels.triplets.image, self.kept.rows).any():
            raise HoipipeError(
                f"data.{self.name}: {labels.name} has no labelled image that is in neither "
                "--train-split nor --split, so there is nothing to learn from it"
            )


@dataclass(frozen=True)
class TrainingSet:
    """All that a head learns from: its `datasets`, and the model that `train.init` names as its `start`.

    `labelled` is the first dataset's vocabulary without the classes that it inherits from that model.
    """

    datasets: Sequence[TrainingImages]
    settings: TrainSettings
    start: Model | None
    labelled: Vocabulary

    @property
    def first(self) -> TrainingImages:
        """The dataset of `--dataset`."""
        return self.datasets[0]

    @property
    def unknown(self) -> np.ndarray:
        """A mask (objects + 1, actions) of the combinations on which the first dataset says nothing."""
        labels = self.first.images.labels
        unseen = hidden_combinations(labels, self.settings.zero_shot)
        return np.asarray(unseen | inherited_combinations(labels.vocabulary, self.labelled))

    @cached_property
    def groups(self) -> np.ndarray:
        """A group number per image of `first.kept`, shared by copies and by images of one `group`."""
        first = self.first
        leaders = inseparable_sets(first.pictures, first.images.labels.images.group)
        return np.unique(leaders[first.kept.rows], return_inverse=True)[1]

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """A mask of the held-out images in `first.kept`. None is one that the starting model learned."""
        kept = self.first.kept
        known = np.zeros(len(kept.images), bool)
        if self.start:
            learned = LearnedImages.from_card(self.start.card)
            known = learned.among(kept.images) | learned.maybe_among(kept.images)
        return hold_out(kept.names, self.settings.holdout, known[kept.rows], self.groups)

    @property
    def held_out(self) -> Subset:
        """The validation images, on which losses are monitored and constants are fitted."""
        return Subset(self.first.images, self.first.kept.rows[self.is_held_out])

    @property
    def learned_from(self) -> list[Subset]:
        """The images that the head's weights are learned from, for each dataset."""
        first, *further = (dataset.kept for dataset in self.datasets)
        return [Subset(first.images, first.rows[~self.is_held_out]), *further]

    def learned(self) -> LearnedImages:
        """Return every image that the trained model will have learned from, `start`'s included."""
        learned = [LearnedImages.of(subset) for subset in self.learned_from]
        if self.start:
            learned.append(LearnedImages.from_card(self.start.card))
        return reduce(or_, learned)

    def near_identical(self, test: ImageSet) -> list[int]:
        """Return the rows of the test images that look nearly like a training image."""
        thumbnails = [
            thumbnail
            for dataset in self.datasets
            for thumbnail in dataset.pictures.without(dataset.left_out).encoded
        ]
        if self.start:
            thumbnails.append(self.start.card.learned_thumbnails)
        return LearnedImages(thumbnails="".join(thumbnails)).near_identical(test)

    def check(self) -> None:
        """Refuse a training that has nothing to learn, or would learn from the test data."""
        self.check_leaks()
        labels = self.first.images.labels
        if not len(seen_labels(labels, self.settings.zero_shot).triplets):
            raise HoipipeError(f"{labels.name} has no labelled interaction to learn from")

    def check_leaks(self) -> None:
        """Refuse a training that would learn from the test data."""
        first, *further = self.datasets
        zero_shot = self.settings.zero_shot
        if self.start:
            leaks.check_zero_shot(self.start, zero_shot)
        if further and zero_shot != "none":
            raise HoipipeError(
                f"data.{further[0].name} may label the classes that "
                f"train.zero_shot={zero_shot} holds out; leave out one of the two"
            )
        if not first.test:
            return
        leaks.refuse_shared(first.images, first.test)
        if self.start:
            leaks.check_starting_model(self.start, first.test)
        if len(first.test_rows) == len(first.images):
            raise HoipipeError(
                f"every image of {first.images.labels.name} is a copy of one in "
                f"{first.test.labels.name}, so nothing is left to train on; change --train-split or "
                "--split."
            )
